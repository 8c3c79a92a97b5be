// @ts-check
// A job's tasks by its runs, from which a cell or a range can be rerun.

import { h } from "../dom.js";
import { prose } from "../format.js";
import { renderAllDatesLink, renderFilters, renderModeChoices, renderRunPager } from "../grid/controls.js";
import { fetchGrid, TASKS_PER_PAGE } from "../grid/data.js";
import { renderSelectionDetails } from "../grid/details.js";
import { GridSelection } from "../grid/selection.js";
import { renderLegend } from "../grid/states.js";
import { renderGridTable } from "../grid/table.js";
import { renderJobTabs } from "../job-tabs.js";
import { renderPager, renderSearchField } from "../list.js";
import { empty, heading, notice } from "../parts.js";
import { query } from "../router.js";

/** @import { Grid } from "../grid/data.js" */

/**
 * @param {Grid} grid
 * @returns {string}
 */
function describeEmptyGrid({ parameters: { from, to, state }, omits_earlier_runs, history_gap }) {
  if (from && to && to < from) return "The last date is before the first date.";
  const subject = `No ${history_gap ? "retained " : ""}${omits_earlier_runs ? "recent " : ""}run`;
  const range = from || to ? " in this date range" : "";
  return state ? `${subject}${range} has the state ${state}.` : `${subject} of this job exists${range}.`;
}

/**
 * @param {Grid} grid
 * @param {GridSelection} selection
 * @returns {unknown[]}
 */
function renderGridCard(grid, selection) {
  if (grid.run_count === 0) {
    return [
      h(
        "section.card",
        h("p.empty", describeEmptyGrid(grid), grid.omits_earlier_runs && [h("br"), renderAllDatesLink()]),
      ),
    ];
  }
  const { tasks, task_count, parameters } = grid;
  const taskPage = { rows: tasks, total: task_count, offset: parameters.task_offset, pageSize: TASKS_PER_PAGE };
  const search = renderSearchField("Search tasks", { prefix: "task_" });
  const card = h(
    "section.card",
    h("header.grid-toolbar", search, renderModeChoices()),
    renderGridTable(grid, selection, query("mode")),
    task_count === 0 && empty(parameters.search ? "No task matches the search." : "These runs have no tasks."),
    renderLegend(),
    h("div.grid-pagers", renderRunPager(grid), renderPager({ ...taskPage, prefix: "task_" }, "task")),
  );
  return [card, renderSelectionDetails(grid, selection)];
}

/**
 * @param {string} job
 * @returns {{ title: string, load: () => Promise<Grid>, view: (grid: Grid) => unknown[] }}
 */
export default function createGridPage(job) {
  const selection = new GridSelection();
  return {
    title: job,
    load: () => fetchGrid(job),
    view: (grid) => [
      heading(job, "Tasks by runs"),
      renderJobTabs(job),
      renderFilters(grid),
      h(
        "div",
        { hidden: !grid.history_gap },
        grid.history_gap && notice("warn", prose(`Runs or tasks may be missing, because ${grid.history_gap}.`)),
      ),
      renderGridCard(grid, selection),
    ],
  };
}
