// @ts-check
// Fetches and filters the list of a run's attempts.

import { path } from "../api.js";
import { h } from "../dom.js";
import { number, words } from "../format.js";
import { fetchListPage, renderSearchField, setListFilters } from "../list.js";
import { choices } from "../parts.js";
import { query } from "../router.js";
import { buildAttemptParameters, describeInvalidSelection, getTaskFilter } from "./selection.js";

/** A value of the URL parameter `state` that selects the attempts that a retry or another attempt has replaced. */
const REPLACED = "replaced";
const STATES = ["failed", "unknown", "running", "queued", "not_ready", "skipped", "cancelled", "succeeded", REPLACED];

/**
 * @typedef {import("./selection.js").Attempt} Attempt
 * @typedef {import("../list.js").ListPage<Attempt> & { counts: Record<string, number>, historyGap: string | null }} AttemptPage
 */

/** A rerun's own attempts precede the results that it retained. @type {(left: Attempt, right: Attempt) => number} */
const compareAttempts = (left, right) =>
  right.try - left.try || Date.parse(left.started_at ?? "9999") - Date.parse(right.started_at ?? "9999");

/**
 * @param {string} launch
 * @param {import("./finished-run-cache.js").FinishedRunCache} cache
 * @param {import("./selection.js").AttemptSelector} selector
 * @returns {Promise<{ page: AttemptPage, selection: import("./selection.js").Selection }>}
 */
export async function fetchTimeline(launch, cache, selector) {
  const state = query("state");
  const stateFilter = state === REPLACED ? { replaced: true } : state && { state, replaced: false };
  const { parameters, requestKey } = selector.buildRequest();
  const overrides = describeInvalidSelection() ? { requestKey, attempt: null } : { requestKey };
  const filters = { try: query("try"), task: getTaskFilter(), search: query("search"), ...stateFilter, ...parameters };
  const sendRequest = () => fetchListPage(path`/runs/${launch}/timeline`, filters);
  const page = await cache.fetchValue("timeline", [filters, query("sort"), query("page")], sendRequest);
  const { attempts, state_counts, replaced_count, history_gap, selection } = /** @type {any} */ (page.rows);
  // The default order brings failures to the first page. If there is only one page, a timeline reads better in time order.
  const rows = page.total <= page.pageSize && !query("sort") ? attempts.toSorted(compareAttempts) : attempts;
  const counts = { ...state_counts, [REPLACED]: replaced_count };
  return { page: { ...page, rows, counts, historyGap: history_gap }, selection: { ...selection, ...overrides } };
}

/**
 * @param {Record<string, number>} counts
 * @returns {Element}
 */
function renderStateFilter(counts) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  const states = STATES.filter((state) => counts[state] || state === query("state"));
  const options = states.map((state) => [state, `${number(counts[state] ?? 0)} ${words(state)}`]);
  /** @type {(state: string) => void} */
  const selectState = (state) => setListFilters({ state });
  return choices("State", { "": `All ${number(total)}`, ...Object.fromEntries(options) }, query("state"), selectState);
}

/**
 * @param {import("./selection.js").Selection} selection
 * @returns {Element}
 */
function renderTaskFilter({ task, attempt }) {
  /** @type {(scope: string) => void} */
  const selectScope = (scope) => {
    const selectedParameters = attempt ? buildAttemptParameters(attempt) : { task: scope && `${task}` };
    setListFilters({ ...selectedParameters, scope });
  };
  return choices("Tasks", { "": "All tasks", task: "Selected task" }, getTaskFilter() && "task", selectScope);
}

/**
 * @param {AttemptPage} page
 * @param {import("./selection.js").Selection} selection
 * @param {number} taskCount
 * @returns {Element}
 */
export function renderAttemptFilters(page, selection, taskCount) {
  return h(
    "div.row.attempt-filters",
    renderSearchField("Search tasks and items"),
    renderStateFilter(page.counts),
    taskCount > 1 && selection.task && renderTaskFilter(selection),
  );
}
