// @ts-check
// The progress of a backfill, and its range of dates.

import { h } from "../dom.js";
import { number } from "../format.js";

/**
 * @typedef {object} Backfill
 * @property {number} backfill
 * @property {string} job
 * @property {string} team
 * @property {string} state
 * @property {string | null} first_date
 * @property {string | null} last_date
 * @property {string | null} first_scheduled_at
 * @property {string | null} last_scheduled_at
 * @property {string | null} params A JSON object.
 * @property {number} parallel
 * @property {string | null} tasks
 * @property {number | null} upstream_backfill
 * @property {string | null} started_by
 * @property {string | null} cancelled_by
 * @property {string | null} started_at
 * @property {string | null} finished_at
 * @property {number} total
 * @property {number} pending
 * @property {number} open Includes `unknown`.
 * @property {number} unknown
 * @property {number} succeeded
 * @property {number} failed
 * @property {number} cancelled
 * @property {boolean} is_over
 */

/**
 * @param {Backfill} backfill
 * @returns {{ label: string, runCount: number, tone: string }[]} Disjoint groups that add up to the total.
 */
export function listOutcomes({ succeeded, failed, cancelled, unknown, open, pending }) {
  return [
    { label: "Succeeded", runCount: succeeded, tone: "good" },
    { label: "Failed", runCount: failed, tone: "bad" },
    { label: "Cancelled", runCount: cancelled, tone: "quiet" },
    { label: "Unknown", runCount: unknown, tone: "warn" },
    { label: "Queued or running", runCount: open - unknown, tone: "busy" },
    { label: "Not launched", runCount: pending, tone: "" },
  ];
}

/**
 * @param {Backfill} backfill
 * @returns {Element}
 */
export function renderProgressBar(backfill) {
  const outcomes = listOutcomes(backfill).filter(({ runCount }) => runCount > 0);
  const summary = outcomes.map(({ label, runCount }) => `${number(runCount)} ${label.toLowerCase()}`).join(", ");
  const segments = outcomes.map(({ runCount, tone }) => h(`i.${tone}`, { style: `flex-grow: ${runCount}` }));
  return h("span.backfill-progress", { role: "img", "aria-label": summary, title: summary }, segments);
}

/**
 * @param {Backfill} backfill
 * @returns {unknown} Null for a backfill that version 0.1.0 started.
 */
export function renderDateRange({ first_date, last_date }) {
  return (
    first_date && [h("time.no-wrap", first_date), first_date !== last_date && [" to ", h("time.no-wrap", last_date)]]
  );
}
