// @ts-check
// One backfill: its progress, its request and its runs.

import { get, path } from "../api.js";
import { listOutcomes, renderDateRange, renderProgressBar } from "../backfill/progress.js";
import { renderStopButton } from "../backfill/stop-dialog.js";
import { h } from "../dom.js";
import { ago, count, number, prose, time, took } from "../format.js";
import { renderExpiryNote } from "../job/history.js";
import { fetchListPage, renderList, setListFilters } from "../list.js";
import { badge, card, choices, facts, heading, jobLink, link, notice, runLink, tile } from "../parts.js";
import { query, withQuery } from "../router.js";

/**
 * @import { Backfill } from "../backfill/progress.js"
 * @import { Run } from "../job/run-columns.js"
 * @import { Column, ListPage } from "../list.js"
 */

const STATE_LABELS = {
  "": "All",
  queued: "Queued",
  running: "Running",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
  unknown: "Unknown",
};

/**
 * @param {Run[]} runs
 * @returns {(Column<Run> | false)[]}
 */
const listColumns = (runs) => [
  ["Data date", (run) => run.date, "", "scheduled_at"],
  ["Scheduled", (run) => runLink(run.launch, time(run.scheduled_at)), "scheduled"],
  ["State", (run) => [badge(run.state), run.try > 1 && h("span.faint", ` try\u00a0${run.try}`)], "run-state", "state"],
  ["Started", (run) => ago(run.started_at), "secondary", "-started_at"],
  ["Duration", took, "number.secondary", "-duration"],
  runs.some((run) => run.reason) && ["Reason", (run) => prose(run.reason), "wraps.faint.secondary"],
];

/**
 * @param {Backfill} backfill
 * @returns {Element}
 */
function renderNotices({ job, state, pending, unknown }) {
  const unknownLink = link(withQuery({ state: "unknown", page: "" }), count(unknown, "run"));
  return h(
    "div.stack.optional-section",
    state === "paused" &&
      notice("warn", jobLink(job), ` is paused. Resume it to launch the remaining ${count(pending, "time")}.`),
    unknown > 0 && notice("warn", "The outcome of ", unknownLink, " is unknown. Use “Resolve” on each run's page."),
  );
}

/**
 * @param {Backfill} backfill
 * @returns {Element}
 */
function renderProgress(backfill) {
  const { total, succeeded, failed, cancelled } = backfill;
  const outcomes = listOutcomes(backfill).filter(({ label, runCount }) => runCount > 0 || label !== "Unknown");
  const tiles = outcomes.map(({ label, runCount, tone }) => tile(label, runCount, { tone: runCount > 0 ? tone : "" }));
  const summary = h(
    "span.faint",
    `${number(succeeded + failed)} of ${count(total, "time")} finished`,
    cancelled > 0 && `, ${number(cancelled)} cancelled before or after launch`,
  );
  return h(
    "div.stack",
    card(["Progress", summary], h("div.padded", renderProgressBar(backfill))),
    h("div.tiles", tiles),
  );
}

/**
 * @param {Backfill} backfill
 * @returns {Element}
 */
function renderRequest(backfill) {
  const { first_scheduled_at, last_scheduled_at, started_at, started_by, params, upstream_backfill } = backfill;
  const parameters = Object.entries(JSON.parse(params ?? "{}")).map(([name, value]) => h("pre", `${name}=${value}`));
  return card(
    "Details",
    h(
      "div.backfill-details",
      facts({
        "Data dates": renderDateRange(backfill),
        Scheduled: first_scheduled_at && [time(first_scheduled_at), " to ", time(last_scheduled_at)],
        Tasks: backfill.tasks,
        "Downstream of": upstream_backfill && link(`/backfills/${upstream_backfill}`, `Backfill ${upstream_backfill}`),
        "Concurrent runs": number(backfill.parallel),
        Parameters: parameters.length > 0 ? parameters : "The job's defaults",
      }),
      facts({
        Started: time(started_at),
        "Started by": started_by,
        "Stopped by": backfill.cancelled_by,
        Finished: time(backfill.finished_at),
      }),
    ),
  );
}

/**
 * @param {Backfill} backfill
 * @param {ListPage<Run>} page
 * @returns {Element}
 */
function renderRuns({ state, started_at, failed, cancelled }, page) {
  const filter = choices("State", STATE_LABELS, query("state"), (/** @type {string} */ state) =>
    setListFilters({ state }),
  );
  const emptyText = query("state")
    ? "No run matches."
    : `No run is recorded.${state === "succeeded" ? " A job without tasks only publishes its launches." : ""}`;
  return card(
    ["Runs", filter],
    renderList(page, listColumns(page.rows), { noun: "run", emptyText }),
    failed + cancelled > 0 &&
      h("p.list-note", "This list shows each run's latest try. The counts above are of first tries."),
    renderExpiryNote(page, "runs", started_at ?? ""),
  );
}

/**
 * @param {[Backfill, ListPage<Run>]} data
 * @returns {unknown[]}
 */
function renderBackfill([backfill, runs]) {
  const { job, first_date, last_date } = backfill;
  const gridQuery = first_date ? `?from=${first_date}&to=${last_date}` : "";
  return [
    heading(
      [`Backfill ${backfill.backfill}`, badge(backfill.state)],
      h("span.backfill-job", jobLink(job)),
      link(path`/jobs/${job}/grid` + gridQuery, "Grid"),
      link(`/backfills?job=${job}`, "The job's backfills"),
      renderStopButton(backfill),
    ),
    renderNotices(backfill),
    renderProgress(backfill),
    renderRequest(backfill),
    renderRuns(backfill, runs),
  ];
}

/** @param {string} backfillNumber */
export default (backfillNumber) => ({
  title: `Backfill ${backfillNumber}`,
  load: () =>
    Promise.all([
      get(path`/backfills/${backfillNumber}`),
      fetchListPage(path`/backfills/${backfillNumber}/runs`, { state: query("state") }),
    ]),
  view: renderBackfill,
});
