// @ts-check
// The dialog that stops one backfill, and states what happens to its open runs.

import { ask } from "../actions.js";
import { get, may, post } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { button } from "../parts.js";

/** @import { Backfill } from "./progress.js" */

/**
 * @param {Backfill} backfill
 * @param {boolean} keepsOpenRuns
 * @returns {unknown}
 */
function renderEffects({ pending, open, unknown, is_over }, keepsOpenRuns) {
  if (is_over) return h("p", "The backfill has already finished.");
  const openRuns = count(open - unknown, "queued or running run");
  const effects = [
    pending > 0 && `Cancels ${count(pending, "time")} before launch.`,
    open > unknown &&
      (keepsOpenRuns
        ? `Lets ${openRuns} finish.`
        : `Cancels ${openRuns}. Running tasks get TERM, and KILL after 10 seconds.`),
    unknown > 0 && `Leaves ${count(unknown, "run")} with an unknown outcome to be resolved.`,
    "Does not change finished runs, or the job's other backfills.",
  ];
  const items = effects.map((effect) => effect && h("li", effect));
  return h("ul.stop-effects", items);
}

/**
 * @param {number} number
 * @returns {void}
 */
function openStopDialog(number) {
  const route = `/backfills/${number}`;

  /** @type {(values: { keep_open_runs?: string }) => Promise<unknown>} */
  const preview = async ({ keep_open_runs }) => renderEffects(await get(route), Boolean(keep_open_runs));

  /** @type {(values: { keep_open_runs?: string }, idempotencyKey: string) => Promise<string>} */
  const stopBackfill = async ({ keep_open_runs }, idempotencyKey) => {
    await post(`${route}/cancel`, { keep_open_runs: Boolean(keep_open_runs) }, idempotencyKey);
    return `Stopped backfill ${number}`;
  };

  const field = h("label", h("input", { type: "checkbox", name: "keep_open_runs" }), "Let its open runs finish");
  ask(`Stop backfill ${number}`, "Stop the backfill", field, stopBackfill, { preview });
}

/**
 * @param {Backfill} backfill
 * @returns {Element | false}
 */
export function renderStopButton({ backfill, team, pending, open, unknown }) {
  return pending + open > unknown && may("operate", team) && button("Stop", () => openStopDialog(backfill));
}
