// @ts-check
// The Mark dialog. It submits the digest of the preview that it shows, so the mark has exactly that effect, or none.

import { ask } from "../actions.js";
import { call, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, sentence, words } from "../format.js";
import { notice } from "../parts.js";
import { formatAttemptName } from "./selection.js";

/**
 * @typedef {Record<string, string>} FormValues
 * @typedef {object} MarkPreview
 * @property {number} try
 * @property {number} stopped_attempts
 * @property {string[]} released_tasks
 * @property {string[]} unexecuted_tasks
 * @property {string} run_state
 * @property {string[]} warnings
 * @property {string} digest
 */

/** A longer list of tasks is collapsed. */
const MAX_EXPANDED_LENGTH = 6;

/** @type {(label: string, tasks: string[]) => Element | false} */
function renderTaskList(label, tasks) {
  if (tasks.length > MAX_EXPANDED_LENGTH) {
    return h("details", h("summary", h("strong", label), count(tasks.length, "task")), tasks.join(", "));
  }
  return tasks.length > 0 && h("p", h("strong", label), tasks.join(", "));
}

/**
 * @param {MarkPreview} preview
 * @param {number} currentTry
 * @returns {Element}
 */
function renderMarkPreview(preview, currentTry) {
  const { stopped_attempts, released_tasks, unexecuted_tasks, run_state, warnings, digest } = preview;
  const subject = preview.try > currentTry ? `The mark opens try ${preview.try}, which` : "The run";
  return h(
    "div.rerun-preview",
    h("input", { type: "hidden", name: "expected_digest", value: digest }),
    stopped_attempts > 0 && notice("warn", `This first stops ${count(stopped_attempts, "running attempt")}.`),
    renderTaskList("Released: ", released_tasks),
    renderTaskList("Not executed: ", unexecuted_tasks),
    h("p", `${subject} will then have the state `, h("strong", words(run_state)), "."),
    warnings.map((warning) => notice("warn", h("strong", "Left out: "), sentence(warning))),
  );
}

/**
 * @param {{ launch: string, try: number }} run
 * @param {{ task: string, state: string, item: string | null }} selection `item` is the item whose attempt the page shows.
 * @param {() => void} onSubmitted
 * @returns {void}
 */
export function openMarkDialog(run, { task, state: taskState, item }, onSubmitted) {
  const route = path`/runs/${run.launch}/mark`;
  const defaultState = taskState === "succeeded" ? "failed" : "succeeded";
  const options = ["succeeded", "skipped", "failed"].map((state) =>
    h("option", { value: state, selected: state === defaultState }, state),
  );
  const itemCheckbox = h("input", { type: "checkbox", name: "is_item", checked: true });
  const fields = h(
    "div.rerun-options",
    item !== null && h("label", itemCheckbox, `Only ${formatAttemptName({ task, item })}`),
    h("label", "New state", h("select", { name: "state" }, options)),
    h("label", "Note", h("input", { name: "note", placeholder: "Recorded in the audit log" })),
  );

  /** @type {(values: FormValues) => object} */
  const buildRequest = ({ is_item, state, note }) => ({ task, item: is_item ? item : null, state, note: note || null });

  /** @type {(values: FormValues) => Promise<Element>} */
  const preview = async (values) => {
    const response = await call("POST", route, { body: { ...buildRequest(values), dry_run: true }, isReadOnly: true });
    return renderMarkPreview(await response.json(), run.try);
  };

  /** @type {(values: FormValues, idempotencyKey: string) => Promise<string>} */
  const submitMark = async ({ expected_digest, ...values }, idempotencyKey) => {
    if (!expected_digest) throw new Error("nothing was marked, because the dialog shows no preview to confirm");
    try {
      await post(route, { ...buildRequest(values), expected_digest }, idempotencyKey);
      onSubmitted();
      return `Marked ${formatAttemptName({ task, item: values.is_item ? item : null })} as ${values.state}`;
    } catch (error) {
      const isOutdated = /** @type {{ status?: number }} */ (error).status === 409;
      if (isOutdated) fields.closest("form")?.dispatchEvent(new Event("input"));
      throw error;
    }
  };

  ask(`Mark ${task} of ${run.launch}`, "Mark", fields, submitMark, { preview });
}
