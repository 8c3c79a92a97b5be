// @ts-check
// The teams and the attempts that currently use or wait for a pool.

import { path } from "../api.js";
import { h } from "../dom.js";
import { ago, count, number, prose, time } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { badge, card, choices, link } from "../parts.js";
import { query } from "../router.js";

/**
 * @import { Column, ListPage } from "../list.js"
 * @import { Pool } from "./conditions.js"
 */

/**
 * @typedef {object} PoolTeam
 * @property {string | null} team Null for the total of the teams that the user cannot read.
 * @property {number} in_use
 * @property {number} waiting
 * @property {number | null} weight
 * @property {number | null} share
 * @property {number | null} retries_left
 * @property {number} retries_deferred
 */

/**
 * @typedef {object} PoolAttempt
 * @property {string} launch
 * @property {string} task
 * @property {string | null} item
 * @property {number} attempt
 * @property {string} state
 * @property {string | null} since
 * @property {number} slots
 * @property {boolean} is_probe
 * @property {number} following_items
 * @property {string | null} worker
 * @property {string | null} reason
 */

const ATTEMPT_PREFIX = "attempts_";
const PAGE_SIZE = 10;
const STATE_LABELS = { "": "All", running: "Running", queued: "Queued", deferred: "Deferred" };

/** @type {(pool: string) => Promise<ListPage<PoolTeam>>} */
export const fetchTeams = (pool) =>
  fetchListPage(path`/pools/${pool}/teams`, {}, { prefix: "teams_", pageSize: PAGE_SIZE });

const getAttemptFilters = () => ({ state: query(`${ATTEMPT_PREFIX}state`), search: query(`${ATTEMPT_PREFIX}search`) });

/** @type {(pool: string) => Promise<ListPage<PoolAttempt>>} */
export const fetchAttempts = (pool) =>
  fetchListPage(path`/pools/${pool}/attempts`, getAttemptFilters(), { prefix: ATTEMPT_PREFIX, pageSize: PAGE_SIZE });

/** @type {Column<PoolTeam>[]} */
const TEAM_COLUMNS = [
  ["Team", ({ team }) => team ?? h("span.faint", "Other teams"), "name", "team"],
  ["Slots", ({ in_use }) => number(in_use), "number", "-in_use"],
  ["Queued", ({ waiting }) => number(waiting), "number", "-waiting"],
  ["Weight", ({ weight, share }) => [weight, share !== null && h("span.faint", ` (${share}%)`)], "number.secondary"],
  ["Retries left", ({ retries_left }) => number(retries_left), "number.secondary"],
  ["Deferred", ({ retries_deferred }) => number(retries_deferred), "number.secondary", "-retries_deferred"],
];

/**
 * @param {ListPage<PoolTeam>} page
 * @returns {Element}
 */
export function renderTeams(page) {
  const hasTotal = page.rows.some(({ team }) => team === null);
  const labels = { noun: hasTotal ? "row" : "team", emptyText: "No team uses or waits for the pool now." };
  return card("Team shares", renderList(page, TEAM_COLUMNS, labels));
}

/**
 * @param {PoolAttempt} attempt
 * @returns {unknown}
 */
function renderAttemptLink({ launch, task, item, attempt, following_items }) {
  const [, job, scheduledAt] = launch.match(/^(.*)@(.*Z)/) ?? [];
  const details = [
    `, ${task}${item === null ? "" : `[${item}]`}`,
    attempt > 1 && `, attempt ${attempt}`,
    following_items > 0 && `, and ${count(following_items, "more item")}`,
  ];
  return [link(path`/runs/${launch}?task=${task}`, job), h("div.faint", time(scheduledAt), details)];
}

/** @type {(pool: string) => Column<PoolAttempt>[]} */
const listAttemptColumns = (pool) => [
  ["Attempt", renderAttemptLink, "name", "launch"],
  ["State", ({ state, is_probe }) => [badge(state), is_probe && h("span.faint", " probe")], "run-state", "state"],
  ["Slots", ({ slots }) => number(slots), "number.secondary", "-slots"],
  ["Since", ({ since }) => ago(since), "secondary", "since"],
  [
    "Worker or reason",
    ({ worker, reason }) => prose(reason?.replace(`pool ${pool}`, "the pool")) ?? worker,
    "wraps.faint.secondary",
  ],
];

/**
 * @param {ListPage<PoolAttempt>} page
 * @returns {{ noun: string, plural?: string }} The unit of the list's total. One row includes the items that follow its attempt.
 */
function describeRows({ total, headers }) {
  const attemptCount = Number(headers.get("x-attempt-count"));
  const attempts = count(attemptCount, "attempt");
  return attemptCount > total ? { noun: `row for ${attempts}`, plural: `rows for ${attempts}` } : { noun: "attempt" };
}

/**
 * @param {Pool} pool
 * @param {ListPage<PoolAttempt>} page
 * @returns {Element}
 */
export function renderAttempts({ pool, in_use, waiting, retries_deferred }, page) {
  const { state, search } = getAttemptFilters();
  const selectState = (/** @type {string} */ state) =>
    setListFilters({ [`${ATTEMPT_PREFIX}state`]: state }, ATTEMPT_PREFIX);
  const controls = h(
    "div.row",
    renderSearchField("Search attempts", { prefix: ATTEMPT_PREFIX, placeholder: "Search by job" }),
    choices("State", STATE_LABELS, state, selectState),
  );
  const subject = in_use + waiting + retries_deferred > 0 ? "attempt of your teams" : "attempt";
  const emptyText = state || search ? "No attempt matches." : `No ${subject} uses or waits for the pool now.`;
  return card(["Attempts", controls], renderList(page, listAttemptColumns(pool), { ...describeRows(page), emptyText }));
}
