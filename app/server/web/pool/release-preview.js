// @ts-check
// Previews the work that starts when a pool is resumed, or its breaker hold is ended.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { notice } from "../parts.js";

/** @import { Pool } from "./conditions.js" */

/**
 * @param {Pool} pool
 * @returns {boolean}
 */
export const hasBreakerLimit = ({ conditions }) => conditions.some(({ kind }) => ["held", "ramping"].includes(kind));

/**
 * @param {Pool} pool
 * @returns {string}
 */
function describeStarts({ waiting, startable, rate }) {
  if (waiting === 0) return "No attempt is queued.";
  const queue = count(waiting, "queued attempt");
  if (startable === 0) return `The pool's limits leave no slot for the ${queue} now.`;
  return `Up to ${number(startable)} of ${queue} can start ${rate ? `at ${rate}` : "at once"}.`;
}

/**
 * @param {string} name
 * @param {{ keepsPause?: boolean }} options
 * @returns {Promise<unknown>}
 */
export async function previewPoolRelease(name, { keepsPause = false } = {}) {
  /** @type {Pool} */
  const pool = await get(path`/pools/${name}`);
  const { state, in_use, slots, waiting, startable, retries_in_backoff } = pool;
  if (keepsPause && state === "paused") return h("p", "The pool stays paused, so no attempt starts.");
  return [
    h("p", h("b", describeStarts(pool)), waiting > startable && " Others start as slots are released."),
    retries_in_backoff > 0 &&
      h("p", `${count(retries_in_backoff, "retry", "retries")} in backoff will join the queue after the retry delay.`),
    h("p.faint", `${number(in_use)} of ${count(slots, "slot")} in use.`),
    hasBreakerLimit(pool) &&
      notice(
        "warn",
        "The breaker closes for every team, without a ramp. If the resource is still unavailable, the attempts that start will fail and consume their retries.",
      ),
  ];
}
