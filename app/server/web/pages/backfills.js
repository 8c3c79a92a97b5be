// @ts-check
// The list of running and finished backfills.

import { renderDateRange, renderProgressBar } from "../backfill/progress.js";
import { h } from "../dom.js";
import { renderNameFilter } from "../filters.js";
import { ago, number } from "../format.js";
import { renderExpiryNote } from "../job/history.js";
import { fetchListPage, renderList, setListFilters } from "../list.js";
import { badge, card, choices, heading, jobLink, link } from "../parts.js";
import { query } from "../router.js";

/**
 * @import { Backfill } from "../backfill/progress.js"
 * @import { Column, ListPage } from "../list.js"
 */

const FILTER_NAMES = ["job", "team", "state"];
const STATE_LABELS = {
  "": "All",
  running: "Running",
  paused: "Paused",
  cancelling: "Cancelling",
  unknown: "Unknown",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
};

/**
 * @param {Backfill} backfill
 * @returns {Element}
 */
function renderProgress(backfill) {
  const { succeeded, failed, total } = backfill;
  const failures = failed > 0 && `, ${number(failed)} failed`;
  return h("div.backfill-summary", renderProgressBar(backfill), `${number(succeeded)} of ${number(total)}`, failures);
}

/**
 * @param {Backfill} backfill
 * @returns {unknown} A narrow screen shows the dates and the progress here, because it hides those columns.
 */
function renderJob(backfill) {
  return [jobLink(backfill.job), h("div.faint.narrow-only", renderDateRange(backfill), renderProgress(backfill))];
}

/** @type {Column<Backfill>[]} */
const COLUMNS = [
  ["Backfill", ({ backfill }) => link(`/backfills/${backfill}`, `#${backfill}`), "", "-backfill"],
  ["Job", renderJob, "name", "job"],
  ["State", ({ state }) => badge(state), "", "state"],
  ["Succeeded", renderProgress, "secondary"],
  ["Data dates", renderDateRange, "date-range.secondary", "-first_date"],
  ["Started by", ({ started_by }) => started_by, "name.faint.secondary", "started_by"],
  ["Started", ({ started_at }) => ago(started_at), "number.secondary"],
];

/**
 * @param {ListPage<Backfill>} page
 * @returns {unknown[]}
 */
function renderBackfills(page) {
  const emptyText = FILTER_NAMES.some(query)
    ? "No backfill matches."
    : "There is no backfill. Start one with “Backfill” on a job's page.";
  return [
    heading("Backfills", "Runs for past dates, at lower priority than scheduled runs"),
    h(
      "div.row",
      renderNameFilter("Job", "job"),
      renderNameFilter("Team", "team"),
      choices("State", STATE_LABELS, query("state"), (/** @type {string} */ state) => setListFilters({ state })),
    ),
    card(null, renderList(page, COLUMNS, { noun: "backfill", emptyText }), renderExpiryNote(page, "backfills")),
  ];
}

export default () => ({
  title: "Backfills",
  load: () => fetchListPage("/backfills", Object.fromEntries(FILTER_NAMES.map((name) => [name, query(name)]))),
  view: renderBackfills,
});
