// @ts-check
// Fetches the page of a job's grid that the URL selects.

import { get, path } from "../api.js";
import { DAY, iso } from "../format.js";
import { query } from "../router.js";

/** A page fits a window of 1280 px, and has 2,000 cells. */
export const RUNS_PER_PAGE = 40;
export const TASKS_PER_PAGE = 50;

/**
 * @typedef {{ state: string, try: number, seconds?: number | null, reason?: string | null }} Result
 * @typedef {Result & { items?: number, items_succeeded?: number }} Cell
 * @typedef {Result & { launch: string, date: string, scheduled_at: string }} Run
 * @typedef {{ task: string, is_removed: boolean, cells: (Cell | null)[] }} Task
 * @typedef {object} Parameters
 * @property {string} from
 * @property {string} to
 * @property {true | null} all_dates
 * @property {string} state
 * @property {string} search
 * @property {number} offset
 * @property {number} task_offset
 * @typedef {object} Grid
 * @property {string} job
 * @property {Parameters} parameters The parameters of the request, which lag behind the URL while the next one is pending.
 * @property {string} team
 * @property {boolean} omits_earlier_runs
 * @property {number} run_count
 * @property {[string, string] | null} dates
 * @property {number} task_count
 * @property {string | null} history_gap
 * @property {Run[]} runs
 * @property {Task[]} tasks
 */

/**
 * @param {string} name The URL parameter with the page number.
 * @param {number} pageSize
 * @returns {number}
 */
const readOffset = (name, pageSize) => pageSize * Math.max(0, Number.parseInt(query(name), 10) - 1 || 0);

/**
 * @param {number} offset
 * @param {number} total
 * @param {number} pageSize
 * @returns {number} `offset`, or the offset of the last page if that is lower.
 */
const clampOffset = (offset, total, pageSize) =>
  Math.min(offset, pageSize * Math.max(0, Math.ceil(total / pageSize) - 1));

/** @returns {Parameters} */
function readParameters() {
  const dayCount = Number.parseInt(query("range"), 10);
  return {
    from: dayCount > 0 ? iso(Date.now() - dayCount * DAY).slice(0, 10) : query("from"),
    to: query("to"),
    all_dates: query("range") === "all" || null,
    state: query("state"),
    search: query("task_search"),
    offset: readOffset("page", RUNS_PER_PAGE),
    task_offset: readOffset("task_page", TASKS_PER_PAGE),
  };
}

/**
 * If the grid has shrunk below the selected page, fetches its last page.
 * @param {string} job
 * @param {Parameters} parameters
 * @returns {Promise<Grid>}
 */
export async function fetchGrid(job, parameters = readParameters()) {
  const grid = await get(path`/jobs/${job}/grid`, { ...parameters, limit: RUNS_PER_PAGE, task_limit: TASKS_PER_PAGE });
  const offset = clampOffset(parameters.offset, grid.run_count, RUNS_PER_PAGE);
  const task_offset = clampOffset(parameters.task_offset, grid.task_count, TASKS_PER_PAGE);
  return offset < parameters.offset || task_offset < parameters.task_offset
    ? fetchGrid(job, { ...parameters, offset, task_offset })
    : { ...grid, job, parameters };
}
