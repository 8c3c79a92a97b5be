// @ts-check
// Lists the data dates that a backfill would run, each with its scheduled times.

import { may, path } from "../api.js";
import { h } from "../dom.js";
import { count, isLocal, number, time } from "../format.js";
import { link, notice, runLink, table } from "../parts.js";

/** Two months of dates. A year of hourly runs then has six pages. */
const DATES_PER_PAGE = 62;

/**
 * @typedef {object} BackfillPlan
 * @property {string[]} times
 * @property {string[]} time_dates
 * @property {number} repeated
 * @property {string[]} active_times The excluded times, including those of `unknown_launches`.
 * @property {string[]} unknown_launches
 * @property {MissingUpstream[]} missing_upstreams
 * @property {string[]} tasks
 * @property {DownstreamBackfill[]} downstream
 * @property {string[]} other_teams
 * @property {string} digest
 */

/** @typedef {{ job: string, team: string, waiting_runs: number, first_date: string, last_date: string }} MissingUpstream */
/** @typedef {{ job: string, times: string[], dates: [string, string], is_paused: boolean }} DownstreamBackfill */
/** @typedef {[date: string, times: string[]]} DateGroup */

/**
 * @param {DateGroup} group
 * @returns {unknown}
 */
const renderTimes = ([, times]) => [time(times[0]), times.length > 1 && [" to ", time(times.at(-1))]];

/**
 * @param {number} dateCount
 * @param {number} pageIndex
 * @param {(pageIndex: number) => void} selectPage
 * @returns {Element | false}
 */
function renderDatePager(dateCount, pageIndex, selectPage) {
  const lastIndex = Math.ceil(dateCount / DATES_PER_PAGE) - 1;
  const [first, last] = [pageIndex * DATES_PER_PAGE + 1, Math.min(dateCount, (pageIndex + 1) * DATES_PER_PAGE)];
  const targets = { Previous: Math.max(0, pageIndex - 1), Next: Math.min(lastIndex, pageIndex + 1), Last: lastIndex };
  // `aria-disabled` keeps the focus on a button that reaches the end of the list.
  const buttons = Object.entries(targets).map(([label, target]) =>
    h(
      "button",
      { type: "button", "aria-disabled": `${target === pageIndex}`, onclick: () => selectPage(target) },
      label,
    ),
  );
  const range = h("span.faint", `Dates ${number(first)} to ${number(last)} of ${number(dateCount)}`);
  return lastIndex > 0 && h("div.row.date-pager", range, buttons);
}

/**
 * @param {string[]} launches
 * @returns {number} The number of distinct scheduled times. A backfill's run can repeat the time of another run.
 */
const countScheduledTimes = (launches) => new Set(launches.map((launch) => launch.match(/@.*Z/)?.[0])).size;

/**
 * @param {string[]} launches
 * @returns {Element}
 */
function renderUnknownWarning(launches) {
  return notice(
    "warn",
    `This excludes ${count(countScheduledTimes(launches), "time")} with an unknown outcome, which only a verdict ends. `,
    runLink(launches[0], launches.length > 1 ? "Open the first run" : "Open the run"),
    " and select “Resolve”.",
  );
}

/**
 * @param {MissingUpstream} upstream
 * @returns {Element}
 */
function renderUpstreamWarning({ job, team, waiting_runs, first_date, last_date }) {
  const dates = first_date === last_date ? "for that date" : `from that date to ${last_date}`;
  return notice(
    "warn",
    `${count(waiting_runs, "run")} will wait for `,
    may("read", team) ? link(path`/jobs/${job}`, job) : job,
    `, whose first missing data date is ${first_date}. `,
    `${may("operate", team) ? "Backfill" : `Ask team ${team} to backfill`} that job ${dates}.`,
  );
}

/**
 * @param {DownstreamBackfill[]} backfills
 * @returns {Element[]}
 */
function renderDownstreamBackfills(backfills) {
  /** @type {[string, (backfill: DownstreamBackfill) => unknown, string?][]} */
  const columns = [
    [
      "Downstream job",
      ({ job, is_paused }) => [job, is_paused && h("span.faint", " (waits until it is resumed)")],
      "wraps",
    ],
    ["Data dates", ({ dates }) => [...new Set(dates)].join(" to "), "wraps"],
    ["Runs", ({ times }) => number(times.length), "number"],
  ];
  const region = { tabindex: 0, role: "group", "aria-label": "Downstream jobs", "aria-live": "off" };
  return [
    h("p", "Then ", h("b", count(backfills.length, "downstream job")), ", in dependency order."),
    h("div.backfill-dates", region, table(columns, backfills, "")),
  ];
}

/**
 * @param {BackfillPlan} plan
 * @param {number} pageIndex
 * @param {(pageIndex: number) => void} selectPage
 * @returns {unknown[]}
 */
export function renderBackfillPlan(plan, pageIndex, selectPage) {
  const { times, time_dates, repeated, active_times, unknown_launches, missing_upstreams } = plan;
  const unknownWarning = unknown_launches.length > 0 && renderUnknownWarning(unknown_launches);
  if (times.length === 0) {
    const subject = unknownWarning ? "Every other time" : "Every time";
    return [unknownWarning, notice("warn", `${subject} in this range has succeeded or is in progress.`)];
  }
  const inProgressCount = active_times.length - countScheduledTimes(unknown_launches);
  const groups = [...Map.groupBy(times, (_, index) => time_dates[index])];
  const shownIndex = Math.min(pageIndex, Math.ceil(groups.length / DATES_PER_PAGE) - 1);
  const columns = [
    ["Data date", (/** @type {DateGroup} */ [date]) => date],
    [`Scheduled (${isLocal() ? "local time" : "UTC"})`, renderTimes, "date-range"],
    times.length > groups.length && ["Runs", (/** @type {DateGroup} */ group) => number(group[1].length), "number"],
  ];
  const rows = groups.slice(shownIndex * DATES_PER_PAGE, (shownIndex + 1) * DATES_PER_PAGE);
  // A screen reader announces the totals, and not every row.
  const region = { tabindex: 0, role: "group", "aria-label": "Data dates", "aria-live": "off" };
  return [
    h("p", h("b", `${count(times.length, "run")} for ${count(groups.length, "data date")}`), ", oldest first."),
    missing_upstreams.map(renderUpstreamWarning),
    h("div.backfill-dates", region, table(columns, rows, "")),
    renderDatePager(groups.length, shownIndex, selectPage),
    plan.tasks.length > 0 && h("p", h("b", "Tasks that run: "), plan.tasks.join(", ")),
    plan.downstream.length > 0 && renderDownstreamBackfills(plan.downstream),
    plan.other_teams.map((team) => notice("warn", `Team ${team} has downstream jobs. Ask that team to backfill them.`)),
    repeated > 0 && notice("warn", `This repeats ${count(repeated, "time")} with a succeeded or open run.`),
    unknownWarning,
    inProgressCount > 0 && h("p.faint", `This excludes ${count(inProgressCount, "time")} in progress.`),
  ];
}
