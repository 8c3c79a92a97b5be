// @ts-check
// The columns of a list of runs.

import { h } from "../dom.js";
import { ago, prose, time, took } from "../format.js";
import { badge, jobLink, runLink } from "../parts.js";

/**
 * @typedef {object} Run
 * @property {string} launch
 * @property {string} job
 * @property {number} try
 * @property {string} state
 * @property {string} scheduled_at
 * @property {string} date
 * @property {string} queued_at
 * @property {string | null} started_at
 * @property {string | null} finished_at
 * @property {string | null} reason
 */

/**
 * @param {Run} run
 * @returns {unknown} A narrow screen shows the data date here, because it hides that column.
 */
function renderScheduledTime({ launch, scheduled_at, date }) {
  const suffix = launch.match(/Z(\..*)$/)?.[1];
  return [
    runLink(launch, time(scheduled_at), h("span.faint", suffix)),
    h("div.faint.narrow-only", "data date ", h("span.no-wrap", date)),
  ];
}

/**
 * @param {Run} run
 * @returns {unknown}
 */
function renderState(run) {
  return [
    badge(run.state),
    run.try > 1 && h("span.faint", ` try\u00a0${run.try}`),
    run.reason && h("div.run-reason.faint.secondary", prose(run.reason)),
  ];
}

/**
 * @param {{ hasJobColumn: boolean }} options
 * @returns {(import("../list.js").Column<Run> | false)[]}
 */
export function listRunColumns({ hasJobColumn }) {
  return [
    ["Scheduled", renderScheduledTime, "scheduled", "-scheduled_at"],
    ["Data date", (run) => run.date, "secondary"],
    hasJobColumn && ["Job", (run) => jobLink(run.job), "name"],
    ["State", renderState, "run-state"],
    ["Queued", (run) => ago(run.queued_at), "secondary", "queued_at"],
    ["Duration", took, hasJobColumn ? "number.secondary" : "number"],
  ];
}
