// @ts-check
// Fetches and draws the preview of a rerun: the runs and tasks that will run again, and the runs that are left out.

import { call } from "./api.js";
import { h } from "./dom.js";
import { formatReason } from "./errors.js";
import { count, number, sentence, stamp } from "./format.js";

/** @import { Remedies, Remedy } from "./errors.js" */

/** This many runs fit in the dialog in a window of 800 px. */
const RUNS_PER_PAGE = 5;
/** A longer list of tasks or exclusions is collapsed. */
const MAX_EXPANDED_LENGTH = 6;

/**
 * @typedef {{ launch: string, date: string, tasks: string[], retained_item_count: number, is_open: boolean }} PreviewedRun
 * @typedef {{ causes: string[], remedy: Remedy | null }} ExclusionGroup
 * @typedef {object} RerunPreview
 * @property {string} digest
 * @property {number} offset
 * @property {number} run_count
 * @property {number} task_count
 * @property {PreviewedRun[]} runs
 * @property {ExclusionGroup[]} exclusions
 */

/**
 * @param {object} body The body of the rerun request.
 * @param {number} offset
 * @returns {Promise<RerunPreview>} The first page if the rerun no longer has a run at `offset`.
 */
export async function fetchRerunPreview(body, offset) {
  const query = { offset, limit: RUNS_PER_PAGE };
  const response = await call("POST", "/rerun/preview", { query, body, isReadOnly: true });
  /** @type {Omit<RerunPreview, "offset">} */
  const preview = await response.json();
  if (offset > 0 && offset >= preview.run_count) return fetchRerunPreview(body, 0);
  return { ...preview, offset };
}

/**
 * @param {PreviewedRun} run
 * @param {string} selectedJob
 * @returns {Element}
 */
function renderRun({ launch, date, tasks, retained_item_count, is_open }, selectedJob) {
  const [, job, scheduledAt] = launch.match(/^(.*)@(.*Z)/) ?? [];
  const names = tasks.join(", ") || "No task runs again.";
  return h(
    "li",
    job !== selectedJob && h("div", h("strong", job)),
    h("div", h("strong", date), h("span.faint", ` scheduled ${stamp(scheduledAt)}`)),
    tasks.length > MAX_EXPANDED_LENGTH
      ? h("details", h("summary", count(tasks.length, "task")), names)
      : h("div", names),
    retained_item_count > 0 && h("div.faint", `Except ${count(retained_item_count, "item")} that succeeded`),
    is_open && h("div.faint", "The run is open. These tasks use the current definition, and the others continue."),
  );
}

/**
 * @param {RerunPreview} preview
 * @param {(offset: number) => void} selectOffset
 * @returns {Element}
 */
function renderPager({ offset, runs, run_count }, selectOffset) {
  const lastOffset = RUNS_PER_PAGE * Math.floor((run_count - 1) / RUNS_PER_PAGE);
  const targets = { First: 0, Previous: offset - RUNS_PER_PAGE, Next: offset + RUNS_PER_PAGE, Last: lastOffset };
  // A button with the attribute `disabled` would lose the keyboard focus.
  const buttons = Object.entries(targets).map(([label, target]) => {
    const isEnabled = target !== offset && target >= 0 && target <= lastOffset;
    const onclick = isEnabled ? () => selectOffset(target) : null;
    return h("button", { type: "button", "aria-disabled": !isEnabled && "true", onclick }, label);
  });
  const range = `${number(offset + 1)} to ${number(offset + runs.length)} of ${number(run_count)}`;
  return h("div.row.rerun-pager", h("span.faint", range), buttons);
}

/**
 * @param {ExclusionGroup} group
 * @param {Remedies} remedies
 * @returns {Element} The causes share one element, because there can be thousands.
 */
function renderExclusionGroup({ causes, remedy }, remedies) {
  if (causes.length === 1) {
    return h(
      "p.notice.warn",
      h("strong", "Left out: "),
      sentence(formatReason({ cause: causes[0], remedy }, remedies)),
    );
  }
  return h(
    "details.notice.warn.rerun-exclusions",
    { open: causes.length <= MAX_EXPANDED_LENGTH },
    h("summary", sentence(formatReason({ cause: `${number(causes.length)} left out`, remedy }, remedies))),
    h("div.long-value", { tabindex: 0 }, causes.join("\n")),
  );
}

/**
 * @param {RerunPreview} preview
 * @param {{ job: string, remedies: Remedies, selectOffset: (offset: number) => void }} options
 * @returns {Element}
 */
export function renderRerunPreview(preview, { job, remedies, selectOffset }) {
  const { run_count, task_count, runs } = preview;
  const runItems = runs.map((run) => renderRun(run, job));
  return h(
    "div.rerun-preview",
    h("p", h("strong", `${count(task_count, "task")} of ${count(run_count, "run")} will run again.`)),
    h("ul", runItems),
    run_count > RUNS_PER_PAGE && renderPager(preview, selectOffset),
    preview.exclusions.map((group) => renderExclusionGroup(group, remedies)),
  );
}
