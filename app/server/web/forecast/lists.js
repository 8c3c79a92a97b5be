// @ts-check
// The coming week's busiest minutes, pools and deadlines at risk.

import { path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, MINUTE, number, SECOND, time } from "../format.js";
import { fetchListPage, renderList, renderSearchField } from "../list.js";
import { buildMinuteUrl, formatMinute, getSelectedMinute } from "../overview/minute.js";
import { card, jobLink, link } from "../parts.js";
import { query, withQuery } from "../router.js";

/** @import { Column, ListPage } from "../list.js" */
/** @import { Section } from "../section.js" */

/** @typedef {{ at: string, launches: number, unspread: number, days: number }} PeakMinute */
/** @typedef {{ pool: string, slots: number, peak: number, queued_minutes: number, longest_wait_seconds: number }} PoolDemand */
/** @typedef {{ job: string, scheduled_at: string, late_by_seconds: number, pool: string | null }} LateRun */

export const [POOL_PREFIX, LATE_PREFIX] = ["pool_", "late_"];
const PAGE_SIZE = 10;
/** The first rows are the ones to act on, and the selected minute is shown below them. */
const PEAK_PAGE_SIZE = 5;

/** @returns {Promise<ListPage<PeakMinute>>} */
export const fetchPeakMinutes = () =>
  fetchListPage("/forecast/week/peaks", {}, { prefix: "peak_", pageSize: PEAK_PAGE_SIZE });

/** @returns {Promise<ListPage<PoolDemand>>} */
export const fetchPoolDemands = () =>
  fetchListPage(
    "/forecast/week/pools",
    { search: query(`${POOL_PREFIX}search`) },
    { prefix: POOL_PREFIX, pageSize: PAGE_SIZE },
  );

/** @returns {Promise<ListPage<LateRun>>} */
export const fetchLateRuns = () =>
  fetchListPage(
    "/forecast/week/deadlines",
    { search: query(`${LATE_PREFIX}search`) },
    { prefix: LATE_PREFIX, pageSize: PAGE_SIZE },
  );

/**
 * @param {string} pool
 * @returns {Element}
 */
const renderPoolLink = (pool) => link(path`/pools/${pool}`, pool);

/**
 * @param {PeakMinute} peak
 * @returns {Element}
 */
function renderMinuteLink(peak) {
  const minute = Date.parse(peak.at);
  const attributes = { href: buildMinuteUrl(minute), "aria-current": minute === getSelectedMinute() && "true" };
  return h("a", attributes, formatMinute(minute));
}

/**
 * @param {PoolDemand} demand
 * @returns {Element}
 */
function renderHeatMapLink({ pool }) {
  const attributes = {
    href: withQuery({ pool }),
    "aria-label": `Heat map of ${pool}`,
    "aria-current": pool === query("pool") && "true",
    onclick: () => scrollTo(0, 0),
  };
  return h("a", attributes, "Heat map");
}

/** @type {Column<PeakMinute>[]} */
const PEAK_COLUMNS = [
  ["Minute", renderMinuteLink, "", "at"],
  ["Occurs on", (peak) => count(peak.days, "day"), "secondary"],
  ["Launches", (peak) => number(peak.launches), "number", "-launches"],
  ["No spread", (peak) => number(peak.unspread), "number", "-unspread"],
];

/** @type {Column<PoolDemand>[]} */
const POOL_COLUMNS = [
  ["Pool", (demand) => renderPoolLink(demand.pool), "name", "pool"],
  ["Peak demand", (demand) => `${number(demand.peak)} of ${number(demand.slots)}`, "number", "-peak"],
  [
    "Queues for",
    (demand) => (demand.queued_minutes ? duration(demand.queued_minutes * MINUTE) : "never"),
    "number.secondary",
    "-queued_minutes",
  ],
  [
    "Longest wait",
    (demand) => (demand.longest_wait_seconds ? duration(demand.longest_wait_seconds * SECOND) : "none"),
    "number.secondary",
    "-longest_wait_seconds",
  ],
  ["Chart", renderHeatMapLink, "number"],
];

/** @type {Column<LateRun>[]} */
const LATE_COLUMNS = [
  ["Job", (run) => jobLink(run.job), "name", "job"],
  ["Scheduled", (run) => time(run.scheduled_at), "secondary", "scheduled_at"],
  ["Queued in", (run) => run.pool && renderPoolLink(run.pool), "name.secondary"],
  ["Late by", (run) => duration(run.late_by_seconds * SECOND), "number", "-late_by_seconds"],
];

/**
 * @param {ListPage<PeakMinute>} page
 * @returns {Element}
 */
export function renderPeakMinutes(page) {
  const note = h("span.faint", "Above the mean, one for each time of day");
  const list = renderList(page, PEAK_COLUMNS, { noun: "minute", emptyText: "No minute is above the mean." });
  return h("div.peak-minutes", card(["Busiest minutes", note], list));
}

/**
 * @param {Section<ListPage<PoolDemand>>} section
 * @returns {Element}
 */
export function renderPoolDemands(section) {
  const emptyText = query(`${POOL_PREFIX}search`) ? "No pool matches the search." : "No scheduled job uses a pool.";
  const list = section.renderContent(
    (page) => renderList(page, POOL_COLUMNS, { noun: "pool", emptyText }),
    "Computing…",
  );
  return h("div.pool-demands", card(["Pools", renderSearchField("Search pools", { prefix: POOL_PREFIX })], list));
}

/**
 * @param {Section<ListPage<LateRun>>} section
 * @returns {Element}
 */
export function renderLateRuns(section) {
  const emptyText = query(`${LATE_PREFIX}search`)
    ? "No job matches the search."
    : "No job is expected to miss its deadline.";
  const list = section.renderContent(
    (page) => renderList(page, LATE_COLUMNS, { noun: "job", emptyText }),
    "Computing…",
  );
  return h(
    "div.late-runs",
    card(["Deadlines at risk", renderSearchField("Search jobs", { prefix: LATE_PREFIX })], list),
  );
}
