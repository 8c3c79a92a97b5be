// @ts-check
// The panel that describes a grid's selection, and offers its actions.

import { may } from "../api.js";
import { h } from "../dom.js";
import { count, prose, stamp } from "../format.js";
import { badge, button, link } from "../parts.js";
import { openRerunDialog } from "../rerun-dialog.js";
import { redraw } from "../router.js";
import { buildRunUrl, formatDuration, formatItems } from "./table.js";

/** @import { Grid, Run, Task } from "./data.js" */
/** @import { GridSelection, Rectangle } from "./selection.js" */

/**
 * @template Value
 * @param {Value[]} values
 * @param {[number, number]} range
 * @returns {Value[]}
 */
const sliceRange = (values, [first, last]) => values.slice(first, last + 1);

/**
 * @param {Run} run
 * @param {Task | undefined} task If undefined, the run is described.
 * @param {number} column
 * @returns {unknown[]}
 */
function describeCell(run, task, column) {
  const result = task ? task.cells[column] : run;
  const facts = [
    `Data date ${run.date}`,
    `scheduled ${stamp(run.scheduled_at)}`,
    result && run.try > 1 && `try ${result.try}${result.try < run.try ? ` of ${run.try}` : ""}`,
    result && formatDuration(result),
    result && formatItems(result),
  ];
  const runLink = task && result ? link(buildRunUrl(run, task), "Open task") : link(buildRunUrl(run), "Open run");
  return [
    h("div.row", h("strong", task?.task ?? "All tasks"), result ? badge(result.state) : "Not in this run", runLink),
    h(
      "p.faint.grid-facts",
      facts.filter(Boolean).map((fact, index) => [index > 0 && " · ", h("span", fact)]),
    ),
    result?.reason && h("p", prose(result.reason)),
  ];
}

/**
 * @param {Grid} grid
 * @param {Rectangle} rectangle
 * @returns {unknown[]}
 */
function describeSelection(grid, { rows, columns, hasAllTasks, hasAllRuns }) {
  const [tasks, runs] = [sliceRange(grid.tasks, rows), sliceRange(grid.runs, columns)];
  const isDateRange = hasAllRuns && !grid.omits_earlier_runs;
  const runCount = isDateRange ? grid.run_count : runs.length;
  if (runCount === 1 && (hasAllTasks || tasks.length === 1)) {
    return describeCell(runs[0], hasAllTasks ? undefined : tasks[0], columns[0]);
  }
  const dates = (isDateRange && grid.dates) || runs.map((run) => run.date).sort();
  const taskText = tasks.length === 1 ? tasks[0].task : count(tasks.length, "task");
  return [
    h("strong", `${hasAllTasks ? "All tasks" : taskText} in ${count(runCount, "run")}`),
    h("p.faint", dates[0] === dates.at(-1) ? `Data date ${dates[0]}` : `Data dates ${dates[0]} to ${dates.at(-1)}`),
  ];
}

/**
 * @param {Grid} grid
 * @param {Rectangle} rectangle
 * @param {Task[] | undefined} tasks If undefined, whole runs are selected.
 * @returns {void}
 */
function openSelectionRerunDialog(
  { job, runs, dates, parameters, omits_earlier_runs },
  { columns, hasAllRuns },
  tasks,
) {
  const selection = { job, tasks: tasks?.map((task) => task.task) };
  // The recent runs can begin in the middle of a date, so `dates` would select more runs than the grid shows.
  if (hasAllRuns && dates && !omits_earlier_runs) {
    const state = parameters.state || undefined;
    openRerunDialog(`Rerun ${job}`, { ...selection, from: dates[0], to: dates[1], state }, { selectedStates: [state] });
    return;
  }
  const selectedRuns = sliceRange(runs, columns);
  const results = tasks?.flatMap((task) => sliceRange(task.cells, columns)) ?? selectedRuns;
  const launches = selectedRuns.map((run) => run.launch);
  openRerunDialog(
    `Rerun ${job}`,
    { ...selection, launches },
    { selectedStates: results.map((result) => result?.state) },
  );
}

/**
 * @param {Grid} grid
 * @param {GridSelection} selection
 * @returns {Element}
 */
export function renderSelectionDetails(grid, selection) {
  const rectangle = selection.getRectangle(grid);
  if (!rectangle) {
    return h("p.faint.grid-hint", "Select a cell, a run or a task. To select a range, drag, or hold Shift.");
  }

  /** @type {(update: () => unknown) => () => void} */
  const createHandler = (update) => () => {
    update();
    redraw();
    // The pressed button may have disappeared.
    /** @type {HTMLElement | null} */ (document.querySelector("table.grid"))?.focus({ preventScroll: true });
  };
  const tasks = rectangle.hasAllTasks ? undefined : sliceRange(grid.tasks, rectangle.rows);
  const definedTasks = tasks?.filter((task) => !task.is_removed);
  const removedCount = (tasks?.length ?? 0) - (definedTasks?.length ?? 0);
  const selectableRunCount = grid.omits_earlier_runs ? grid.runs.length : grid.run_count;
  const hasMoreRuns = !rectangle.hasAllRuns && sliceRange(grid.runs, rectangle.columns).length < selectableRunCount;
  const toggleExtending = createHandler(() => {
    selection.isExtending = !selection.isExtending;
  });
  const actions = [
    may("operate", grid.team) &&
      definedTasks?.length !== 0 &&
      button("Rerun", () => openSelectionRerunDialog(grid, rectangle, definedTasks), "primary"),
    h("button", { type: "button", "aria-pressed": `${selection.isExtending}`, onclick: toggleExtending }, "Extend"),
    h(
      "button",
      { type: "button", hidden: !hasMoreRuns, onclick: createHandler(() => selection.selectAllRuns()) },
      `Select all ${count(selectableRunCount, "run")}`,
    ),
    button(
      "Clear",
      createHandler(() => selection.clearSelection()),
    ),
  ];
  const description = h(
    "div",
    describeSelection(grid, rectangle),
    removedCount > 0 && h("p", `${count(removedCount, "removed task")} cannot be rerun.`),
    selection.isExtending && h("p", "Select the opposite corner of the range."),
  );
  return h("section.card.grid-details", { "aria-label": "Selection" }, description, h("div.row", actions));
}
