// @ts-check
// Draws a grid as a table, and turns pointer and keyboard events into selections.

import { path } from "../api.js";
import { h } from "../dom.js";
import { duration, number, SECOND, stamp, words } from "../format.js";
import { toneOf } from "../parts.js";
import { go, redraw } from "../router.js";
import { HEADER_INDEX } from "./selection.js";
import { STATE_SYMBOLS } from "./states.js";

/** @import { Cell, Grid, Result, Run, Task } from "./data.js" */
/** @import { GridSelection, Position, Rectangle } from "./selection.js" */

/** @typedef {(position: Position) => Record<string, unknown>} AttributeFactory */

/** The number of narrow columns above which a date fits horizontally. */
const MIN_COLUMNS_FOR_HORIZONTAL_DATE = 4;

/** @type {Position | null} */
let dragStart = null;

/** @type {(result: Result) => string} */
export const formatDuration = ({ seconds }) => (seconds == null ? "" : duration(seconds * SECOND));

/** @type {(cell: Cell) => string} */
export const formatItems = ({ items, items_succeeded }) =>
  items == null ? "" : `${number(items_succeeded)} of ${number(items)} items succeeded`;

/** @type {(run: Run, task?: Task) => string} */
export const buildRunUrl = ({ launch }, task) =>
  path`/runs/${launch}` + (task ? `?${new URLSearchParams({ task: task.task })}` : "");

/** @type {(results: (Result | null)[]) => number} */
const findMaxSeconds = (results) => Math.max(0, ...results.map((result) => result?.seconds ?? 0));

/** @type {(value: number | null | undefined, maximum: number | undefined) => string} */
const formatFillStyle = (value, maximum) => `--fill: ${Math.round((100 * (value ?? 0)) / (maximum || 1))}%`;

/** @type {(position: Position) => string} */
const getCellId = ({ row, column }) => `grid-cell-${row}-${column}`;

/**
 * @param {Rectangle | null} rectangle
 * @returns {AttributeFactory}
 */
function createAttributeFactory(rectangle) {
  /** @type {(index: number, range: [number, number]) => boolean} */
  const isInRange = (index, [first, last]) => first <= index && index <= last;
  return ({ row, column }) => {
    const hasFocus = rectangle?.focus.row === row && rectangle.focus.column === column;
    const isSelected =
      !!rectangle &&
      (row === HEADER_INDEX ? rectangle.hasAllTasks : isInRange(row, rectangle.rows)) &&
      isInRange(column, rectangle.columns);
    const id = hasFocus && getCellId({ row, column });
    return { id, "data-column": column, "aria-selected": isSelected && "true" };
  };
}

/**
 * @param {Cell} cell
 * @param {string} mode
 * @param {number} maxSeconds
 * @returns {{ text: string, style?: string }} The value that the cell shows in `mode`, if any.
 */
function getCellValue(cell, mode, maxSeconds) {
  const { seconds, items, items_succeeded } = cell;
  if (mode === "durations") return { text: formatDuration(cell), style: formatFillStyle(seconds, maxSeconds) };
  if (mode !== "items" || items == null) return { text: "" };
  const text = items === items_succeeded ? number(items) : `${number(items_succeeded)}/${number(items)}`;
  return { text, style: formatFillStyle(items_succeeded, items) };
}

/**
 * @param {Task} task
 * @param {number} row
 * @param {string} mode
 * @param {AttributeFactory} getAttributes
 * @returns {Element}
 */
function renderTaskRow({ task, is_removed, cells }, row, mode, getAttributes) {
  const maxSeconds = findMaxSeconds(cells);
  const renderedCells = cells.map((cell, column) => {
    const attributes = getAttributes({ row, column });
    if (!cell) return h("td", { ...attributes, "aria-label": "not in this run" });
    const { state } = cell;
    const { text, style } = getCellValue(cell, mode, maxSeconds);
    const title = [words(state), formatDuration(cell), formatItems(cell)].filter(Boolean).join(", ");
    const content = text && state === "succeeded" ? text : `${STATE_SYMBOLS[state]} ${text}`.trim();
    const description = { title, "aria-label": title, "data-state": state, ...(text && { style }) };
    return h(`td.grid-state.${toneOf(state)}`, { ...attributes, ...description }, content);
  });
  const name = h("div", { title: task }, is_removed && h("span.faint", "removed: "), task);
  const header = h("th", { scope: "row", ...getAttributes({ row, column: HEADER_INDEX }) }, name);
  return h("tr", { "data-row": row }, header, renderedCells);
}

/**
 * @param {Run[]} runs
 * @returns {Element} A row with one cell for each sequence of runs that share a data date.
 */
function renderDateRow(runs) {
  const starts = [...runs.keys()].filter((index) => runs[index].date !== runs[index - 1]?.date);
  const cells = starts.map((start, index) => {
    const colspan = (starts[index + 1] ?? runs.length) - start;
    const className = colspan < MIN_COLUMNS_FOR_HORIZONTAL_DATE ? "vertical" : "";
    return h("th", { scope: "col", colspan }, h(`span.${className}`, runs[start].date));
  });
  return h("tr.grid-dates", h("th", { scope: "row" }, "Data date"), cells);
}

/**
 * @param {Run[]} runs
 * @param {AttributeFactory} getAttributes
 * @returns {Element}
 */
function renderHeader(runs, getAttributes) {
  const maxSeconds = findMaxSeconds(runs);
  const timeCells = runs.map(({ scheduled_at }, column) => {
    const text = stamp(scheduled_at);
    return h("th", { scope: "col", title: text, "data-column": column }, h("span.vertical", text.slice(5, 16)));
  });
  const runCells = runs.map((run, column) => {
    const title = [`run ${words(run.state)}`, formatDuration(run)].filter(Boolean).join(", ");
    return h(
      `td.${toneOf(run.state)}`,
      { ...getAttributes({ row: HEADER_INDEX, column }), title, "aria-label": title },
      h("div.grid-bar", { style: formatFillStyle(run.seconds, maxSeconds) }),
      h("div.grid-state", { "data-state": run.state }, STATE_SYMBOLS[run.state]),
    );
  });
  const runHeader = h(
    "th",
    { scope: "row", ...getAttributes({ row: HEADER_INDEX, column: HEADER_INDEX }) },
    maxSeconds > 0 && h("div.grid-scale", `Longest: ${duration(maxSeconds * SECOND)}`),
    "Run",
  );
  return h(
    "thead",
    renderDateRow(runs),
    h("tr", { "data-row": HEADER_INDEX }, h("th", { scope: "row" }, "Scheduled"), timeCells),
    h("tr.grid-runs", { "data-row": HEADER_INDEX }, runHeader, runCells),
  );
}

/**
 * @param {Event} event
 * @returns {Position | null}
 */
function findEventPosition({ target }) {
  const cell = /** @type {Element} */ (target).closest("[data-column]");
  const row = cell?.closest("tr")?.dataset.row;
  return cell ? { row: Number(row), column: Number(cell.getAttribute("data-column")) } : null;
}

/**
 * @param {Grid} grid
 * @param {Position | undefined} focus
 * @param {string} key
 * @returns {Position | undefined} The position to which `key` moves the focus. The first move goes to the newest run.
 */
function findKeyTarget({ tasks, runs }, focus, key) {
  const [lastRow, lastColumn] = [tasks.length - 1, runs.length - 1];
  const { row, column } = focus ?? { row: HEADER_INDEX, column: lastColumn };
  const target = {
    ArrowUp: { row: Math.max(HEADER_INDEX, row - 1), column },
    ArrowDown: { row: Math.min(lastRow, row + 1), column },
    ArrowLeft: { row, column: Math.max(HEADER_INDEX, column - 1) },
    ArrowRight: { row, column: Math.min(lastColumn, column + 1) },
    Home: { row, column: 0 },
    End: { row, column: lastColumn },
    PageUp: { row: Math.min(0, lastRow), column },
    PageDown: { row: lastRow, column },
  }[key];
  return target && (focus ? target : { row, column });
}

/**
 * @param {Grid} grid
 * @param {GridSelection} selection
 * @returns {Record<string, unknown>}
 */
function createEventHandlers(grid, selection) {
  return {
    onblur: selection.flushSelection,
    onclick(/** @type {MouseEvent} */ event) {
      const position = findEventPosition(event);
      if (!position) return;
      selection.selectPosition(grid, position, event.shiftKey);
      redraw();
    },
    onpointerdown(/** @type {PointerEvent} */ event) {
      dragStart = findEventPosition(event);
    },
    // A finger pans the grid instead: its events stay on the cell that it touched first.
    onpointermove(/** @type {PointerEvent} */ event) {
      if (event.buttons !== 1) dragStart = null;
      const position = findEventPosition(event);
      if (!dragStart || !position) return;
      const focus = selection.getRectangle(grid)?.focus;
      if ([dragStart, focus].some((other) => other && getCellId(other) === getCellId(position))) return;
      selection.selectPosition(grid, dragStart, event.shiftKey);
      selection.selectPosition(grid, position, true);
      redraw();
    },
    onkeydown(/** @type {KeyboardEvent} */ event) {
      if (event.altKey || event.ctrlKey || event.metaKey) return;
      const focus = selection.getRectangle(grid)?.focus;
      const focusedRun = focus && grid.runs[focus.column];
      if (event.key === "Enter" && focusedRun) {
        selection.flushSelection();
        return go(buildRunUrl(focusedRun, grid.tasks[focus.row]));
      }
      const target = findKeyTarget(grid, focus, event.key);
      if (target) selection.selectPosition(grid, target, event.shiftKey);
      else if (event.key === "Escape") selection.clearSelection();
      else return;
      event.preventDefault();
      redraw();
      if (target) document.getElementById(getCellId(target))?.scrollIntoView({ block: "nearest", inline: "nearest" });
    },
  };
}

/**
 * @param {Grid} grid
 * @param {GridSelection} selection
 * @param {string} mode What the cells show: `durations`, `items`, or by default their states.
 * @returns {Element}
 */
export function renderGridTable(grid, selection, mode) {
  const rectangle = selection.getRectangle(grid);
  const getAttributes = createAttributeFactory(rectangle);
  const attributes = {
    role: "grid",
    tabindex: 0,
    "aria-label": "Tasks by runs",
    "aria-multiselectable": "true",
    "aria-activedescendant": rectangle && getCellId(rectangle.focus),
    ...createEventHandlers(grid, selection),
  };
  const rows = grid.tasks.map((task, row) => renderTaskRow(task, row, mode, getAttributes));
  const table = h("table.grid", attributes, renderHeader(grid.runs, getAttributes), h("tbody", rows));
  return h("div.grid-viewport", { "data-pannable": true }, table);
}
