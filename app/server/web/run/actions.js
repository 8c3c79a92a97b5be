// @ts-check
// The buttons that rerun or mark a run's tasks. Only the latest try has them.

import { may } from "../api.js";
import { button } from "../parts.js";
import { openRerunDialog } from "../rerun-dialog.js";
import { openMarkDialog } from "./mark-dialog.js";

/**
 * @typedef {{ launch: string, team: string, try: number, state: string, finished_at: string | null }} Run
 * @typedef {{ task: string, state: string, items_failed: number | null }} Task
 * @typedef {import("./selection.js").Attempt} Attempt
 */

/** @type {(task: Task) => boolean} */
const hasFailure = ({ state, items_failed }) => state === "failed" || (state !== "succeeded" && Boolean(items_failed));

/**
 * @param {Run} run
 * @param {Task[]} tasks
 * @param {() => void} onSubmitted
 * @returns {Element | false} False for an open run in which nothing has failed.
 */
export function renderRerunButton({ launch, team, state, finished_at }, tasks, onSubmitted) {
  const openDialog = () => openRerunDialog(`Rerun ${launch}`, { launch }, { selectedStates: [state], onSubmitted });
  const canRerun = may("operate", team) && (finished_at !== null || tasks.some(hasFailure));
  return canRerun && button("Rerun", openDialog, "primary");
}

/**
 * @param {Run} run
 * @param {{ task: Task, attempt: Attempt | null, taskCount: number }} selection
 * @param {() => void} onSubmitted
 * @returns {(Element | false)[]}
 */
export function renderTaskButtons(run, { task, attempt, taskCount }, onSubmitted) {
  if (!may("operate", run.team)) return [];
  const [launch, item] = [run.launch, attempt?.item ?? null];
  const openTaskDialog = () => {
    const options = { selectedStates: [task.state], item, onSubmitted };
    openRerunDialog(`Rerun ${task.task} of ${launch}`, { launch, tasks: [task.task] }, options);
  };
  const isInProgress = ["waiting", "queued", "running", "unknown"].includes(task.state);
  const canRerun = (taskCount > 1 || item !== null) && (!isInProgress || hasFailure(task));
  return [
    canRerun && button("Rerun task", openTaskDialog),
    button("Mark", () => openMarkDialog(run, { ...task, item }, onSubmitted)),
  ];
}
