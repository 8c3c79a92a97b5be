// @ts-check
// The list of failed and missed launches that have neither succeeded since nor been acknowledged.

import { ask } from "../actions.js";
import { may, path, post } from "../api.js";
import { h } from "../dom.js";
import { renderNameFilter } from "../filters.js";
import { ago, count, prose, time } from "../format.js";
import { fetchListPage, renderList } from "../list.js";
import { button, card, heading, jobLink, link, runLink } from "../parts.js";
import { openRerunDialog } from "../rerun-dialog.js";
import { query } from "../router.js";

/**
 * @import { Column, ListPage } from "../list.js"
 */

/**
 * @typedef {object} Failure
 * @property {string} launch The first launch.
 * @property {string} job
 * @property {string} team
 * @property {string} outcome
 * @property {string} scheduled_at
 * @property {string} last_scheduled_at
 * @property {number | null} times
 * @property {string} failed_at
 * @property {string | null} reason
 * @property {string | null} command Null for merged triggered runs.
 * @property {boolean} is_single_run
 */

const FILTER_NAMES = ["job", "team"];

/**
 * @param {Failure} failure
 * @returns {unknown}
 */
function renderTimes({ launch, scheduled_at, last_scheduled_at, times, is_single_run }) {
  if (is_single_run) return runLink(launch, time(scheduled_at));
  const range = scheduled_at !== last_scheduled_at && [" to ", time(last_scheduled_at)];
  return [time(scheduled_at), range, times !== null && times > 1 && ` (${count(times, "launch", "launches")})`];
}

/**
 * @param {Failure} failure
 * @returns {void}
 */
function openAcknowledgeDialog(failure) {
  const { launch, job, last_scheduled_at, is_single_run, command } = failure;
  const content = [
    h("p", "Removes ", renderTimes({ ...failure, is_single_run: false }), " from this list and from its incident."),
    h("p.faint", "This releases no run that waits for it. To release those, rerun, backfill or mark it instead."),
    h("label", h("input", { type: "checkbox", name: "all" }), `All failures of ${job}`),
    h("label.parameter", "Note", h("input", { name: "note", autocomplete: "off", maxlength: 250 })),
  ];

  // The dialog's key could be that of an earlier acknowledgement, whose outcome the server would only repeat.
  /** @type {(values: Record<string, string>) => Promise<string>} */
  const submitAcknowledgement = async ({ all, note }) => {
    const through = is_single_run || !command ? null : last_scheduled_at;
    const { changed } = await post("/acknowledge", { ...(all ? { job } : { launch, through }), note });
    return changed ? `Acknowledged ${count(changed, "failure")} of ${job}` : "The failure was already resolved";
  };
  ask(`Acknowledge a failure of ${job}`, "Acknowledge", content, submitAcknowledgement);
}

/**
 * @param {Failure} failure
 * @returns {Element | false}
 */
function renderActions(failure) {
  const { launch, job, team, is_single_run, command } = failure;
  const openDialog = () => openRerunDialog(`Rerun ${launch}`, { launch }, { selectedStates: ["failed"] });
  return (
    may("operate", team) &&
    h(
      "div.row",
      button("Acknowledge", () => openAcknowledgeDialog(failure)),
      is_single_run ? button("Rerun", openDialog) : command && link(path`/jobs/${job}`, "Backfill"),
    )
  );
}

/** @type {(failure: Failure) => Element} */
const renderOutcome = ({ outcome }) => h(`span.badge.${outcome === "failed" ? "bad" : "warn"}`, outcome);

/** @type {(failure: Failure) => unknown} */
const renderReason = ({ outcome, reason }) => [
  outcome === "merged" && "Some launches in this range may have succeeded. Latest failure: ",
  prose(reason),
];

/**
 * @param {Failure} failure
 * @returns {unknown} A narrow screen shows the other cells here, because it hides their columns.
 */
function renderJob(failure) {
  const summary = h("p.faint", renderTimes(failure), " ", renderOutcome(failure), " ", renderReason(failure));
  return [jobLink(failure.job), h("div.narrow-only", summary, renderActions(failure))];
}

/** @type {Column<Failure>[]} */
const COLUMNS = [
  ["Job", renderJob, "wraps", "job"],
  ["Outcome", renderOutcome, "secondary", "outcome"],
  ["Scheduled", renderTimes, "wraps.secondary", "scheduled_at"],
  ["Reason", renderReason, "wraps.faint.secondary"],
  ["Latest", ({ failed_at }) => ago(failed_at), "number.secondary", "-failed_at"],
  ["Actions", renderActions, "secondary"],
];

/**
 * @param {ListPage<Failure>} page
 * @returns {unknown[]}
 */
function renderFailures(page) {
  const emptyText = FILTER_NAMES.some(query) ? "No failure matches." : "No failed or missed launch is unresolved.";
  return [
    heading("Failures", "Failed and missed launches, until they succeed or are acknowledged"),
    h("div.row", renderNameFilter("Job", "job"), renderNameFilter("Team", "team")),
    card(null, renderList(page, COLUMNS, { noun: "failure", emptyText })),
  ];
}

export default () => ({
  title: "Failures",
  load: () => fetchListPage("/failures", Object.fromEntries(FILTER_NAMES.map((name) => [name, query(name)]))),
  view: renderFailures,
});
