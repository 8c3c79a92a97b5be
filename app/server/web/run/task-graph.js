// @ts-check
// The graph of a run's tasks.

import { number, took, words } from "../format.js";
import { renderGraph } from "../graph/graph-view.js";
import { toneOf } from "../parts.js";
import { query } from "../router.js";

/**
 * @typedef {object} Task
 * @property {string} task
 * @property {string | null} needs
 * @property {string} state
 * @property {string} [group]
 * @property {number | null} items
 * @property {number | null} items_succeeded
 * @property {number | null} items_failed
 * @property {boolean} allow_failure
 * @property {string | null} marked_by
 * @property {string | null} started_at
 * @property {string | null} finished_at
 */

/** @type {(task: Task) => boolean} */
const isFailureAllowed = ({ state, allow_failure, items_failed }) =>
  state === "failed" ? allow_failure : state === "succeeded" && Boolean(items_failed);

/**
 * @param {Task} task
 * @returns {string} The text after the task's state, so after "failed" it counts the items that failed.
 */
function formatNote(task) {
  const { state, items } = task;
  if (task.marked_by) return "marked";
  if (state === "failed" && task.allow_failure) return "allowed";
  if (items == null) return took(task);
  const succeededCount = task.items_succeeded ?? 0;
  // Version 0.1.0 recorded no `items_failed`.
  const failedCount = task.items_failed ?? items - succeededCount;
  if (state === "failed" && failedCount > 0) return `${number(failedCount)} of ${number(items)}`;
  return `${state === "succeeded" ? "" : "✓ "}${number(succeededCount)}/${number(items)}`;
}

/** In ascending order of the need for attention. */
const STATES_BY_SEVERITY =
  "skipped succeeded allowed_failure waiting queued running cancelled upstream_failed unknown failed".split(" ");

/**
 * @param {Task[]} tasks
 * @param {string} [selectedTask]
 * @returns {Element}
 */
export function renderTaskGraph(tasks, selectedTask) {
  const tryParameter = query("try") && `&${new URLSearchParams({ try: query("try") })}`;
  const nodes = tasks.map((task) => ({
    id: task.task,
    upstreamIds: task.needs?.split(", ") ?? [],
    state: words(task.state),
    tone: isFailureAllowed(task) ? "warn" : toneOf(task.state),
    note: formatNote(task),
    group: task.group,
    severity: STATES_BY_SEVERITY.indexOf(isFailureAllowed(task) ? "allowed_failure" : task.state),
    href: `${location.pathname}?task=${encodeURIComponent(task.task)}${tryParameter}`,
  }));
  const options = { noun: "task", minNodeWidth: 176, isSearchable: true, canFilterLineage: true };
  return renderGraph({ nodes, selectedId: selectedTask, isSelectionExplicit: Boolean(query("task")), ...options });
}
