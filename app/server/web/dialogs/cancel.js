// @ts-check
// Cancels a run, and then offers to stop the teardowns that a cancel leaves running.

import { ask } from "../actions.js";
import { call, createIdempotencyKey, may, path } from "../api.js";
import { h } from "../dom.js";
import { button } from "../parts.js";

const CANCEL = {
  label: "Cancel",
  verb: "Cancel the run",
  effect: "Its tasks get TERM, and KILL after 10 seconds. If it has teardown tasks, they still run.",
  query: {},
  result: "Cancelling the run",
};

const FORCE_CANCEL = {
  label: "Force cancel",
  verb: "Stop the teardown",
  effect:
    "Running teardown tasks get TERM, and KILL after 10 seconds, and no other starts. The resources that they would have released remain.",
  query: { force: "true" },
  result: "Stopping the teardown",
};

/**
 * @param {{ launch: string, team: string }} run
 * @param {{ remedies: { code: string }[] } | undefined} explanation The response of `/runs/{launch}/why`.
 * @returns {Element | false}
 */
export function renderCancelButton({ launch, team }, explanation) {
  const isTearingDown = explanation?.remedies.some(({ code }) => code === "force_cancel");
  const { label, verb, effect, query, result } = isTearingDown ? FORCE_CANCEL : CANCEL;
  // The dialog's idempotency key is not sent, because it could be that of the cancellation of an earlier try.
  const cancelRun = async () => {
    const headers = { "Idempotency-Key": createIdempotencyKey() };
    await call("POST", path`/runs/${launch}/cancel`, { query, body: {}, headers });
    return result;
  };
  return may("operate", team) && button(label, () => ask(`${label} ${launch}`, verb, h("p.faint", effect), cancelRun));
}
