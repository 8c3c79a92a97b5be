// @ts-check
// The selected rectangle of a grid. Its corners are stored by name, so that it stays on its runs when a new run shifts the columns.
// The URL parameter `selection` has the format `TASK,RUN,TASK,RUN[,all]`, where RUN is the part of a launch name after `@`.

import { createDebouncer } from "../debounce.js";
import { query, replaceViewParameters } from "../router.js";

/** @import { Grid } from "./data.js" */

/** The row index of the runs, which stands for all tasks, and the column index of the task names, which stands for all runs. */
export const HEADER_INDEX = -1;
/** Safari allows 100 URL changes in 10 s, which a drag or a repeating key would exceed. */
const URL_UPDATE_DELAY_MILLISECONDS = 200;
const ALL_RUNS_SUFFIX = "all";

/**
 * @typedef {{ row: number, column: number }} Position
 * @typedef {string[]} Corner The names of a task and a run. A name is empty for a header.
 * @typedef {object} Rectangle
 * @property {Position} focus The corner that the user moved last.
 * @property {[number, number]} rows The first and last index.
 * @property {[number, number]} columns
 * @property {boolean} hasAllTasks True if it includes the tasks that the page does not show.
 * @property {boolean} hasAllRuns True if it includes the runs of all pages.
 */

/** @type {(grid: Grid, position: Position) => Corner} */
const getCorner = ({ tasks, runs }, { row, column }) => [
  tasks[row]?.task ?? "",
  runs[column]?.launch.split("@")[1] ?? "",
];

/**
 * @param {Grid} grid
 * @param {Corner} corner
 * @returns {Position | null} Null if the page does not show the corner.
 */
function findPosition({ job, tasks, runs }, [task, run]) {
  const row = tasks.findIndex((other) => other.task === task);
  const column = runs.findIndex((other) => other.launch === `${job}@${run}`);
  return (task && row < 0) || (run && column < 0) ? null : { row, column };
}

/** @type {(first: number, second: number, count: number) => [number, number]} */
const getIndexRange = (first, second, count) =>
  [first, second].includes(HEADER_INDEX) ? [0, count - 1] : [Math.min(first, second), Math.max(first, second)];

export class GridSelection {
  #urlDebouncer = createDebouncer(URL_UPDATE_DELAY_MILLISECONDS);
  /** The value of `selection` until the URL has it. @type {string | null} */
  #pendingValue = null;

  /** If true, the next selected cell extends the rectangle. This replaces the Shift key on a touch screen. */
  isExtending = false;

  /** Writes a pending change to the URL. Call it before leaving the page, so that Back restores the selection. */
  flushSelection = this.#urlDebouncer.flushCall;

  /**
   * @param {Grid} grid
   * @returns {Rectangle | null} Null if nothing is selected, or if the page does not show both corners.
   */
  getRectangle(grid) {
    const fields = this.#readFields();
    if (fields.length < 4) return null;
    const [anchor, focus] = [fields.slice(0, 2), fields.slice(2, 4)].map((corner) => findPosition(grid, corner));
    if (!anchor || !focus) return null;
    const hasAllRuns = fields[4] === ALL_RUNS_SUFFIX;
    return {
      focus,
      rows: getIndexRange(anchor.row, focus.row, grid.tasks.length),
      columns: getIndexRange(hasAllRuns ? HEADER_INDEX : anchor.column, focus.column, grid.runs.length),
      hasAllTasks: [anchor.row, focus.row].includes(HEADER_INDEX),
      hasAllRuns,
    };
  }

  /**
   * @param {Grid} grid
   * @param {Position} position
   * @param {boolean} keepsAnchor If true, selects the rectangle between the first selected cell and `position`.
   * @returns {void}
   */
  selectPosition(grid, position, keepsAnchor = false) {
    const focus = getCorner(grid, position);
    const anchor =
      (keepsAnchor || this.isExtending) && this.getRectangle(grid) ? this.#readFields().slice(0, 2) : focus;
    this.#writeFields([...anchor, ...focus]);
  }

  /** @returns {void} */
  selectAllRuns() {
    this.#writeFields([...this.#readFields().slice(0, 4), ALL_RUNS_SUFFIX]);
  }

  /** @returns {void} */
  clearSelection() {
    this.#writeFields([]);
  }

  /** @returns {string[]} */
  #readFields() {
    return (this.#pendingValue ?? query("selection")).split(",");
  }

  /** @param {string[]} fields */
  #writeFields(fields) {
    const [selection, { pathname }] = [fields.join(","), location];
    [this.#pendingValue, this.isExtending] = [selection, false];
    this.#urlDebouncer.scheduleCall(() => {
      this.#pendingValue = null;
      if (pathname === location.pathname) replaceViewParameters({ selection });
    });
  }
}
