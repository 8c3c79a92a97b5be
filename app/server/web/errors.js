// @ts-check
// Words an error of the API in terms of the web UI. The server's own message names the CLI's commands and flags.

/**
 * @typedef {{ code: string, text: string }} Remedy `text` is the CLI's sentence.
 * @typedef {{ cause: string, remedy: Remedy | null }} ErrorReason
 * @typedef {Record<string, string>} Remedies The sentence for each remedy code.
 */

const WAIT_OR_CANCEL = "wait for the run to finish, or use “Cancel” on its page";
const CHECK_RUN = "check the run's current state on its page";
const SELECT_OTHER_RUNS = "select other runs, or use “Backfill” on the job's page for a time that has no run";
const WIDEN_RANGE = "choose a wider or an earlier range";
const CHECK_PREVIEW = "check the new preview, and submit again";
const INCLUDE_SUCCEEDED_TASKS = "include the tasks that succeeded";

/** @type {Remedies} */
const DEFAULT_REMEDIES = {
  list_jobs: "check the name",
  list_pools: "check the name",
  list_runs: CHECK_RUN,
  show_run: CHECK_RUN,
  list_runs_or_backfill: SELECT_OTHER_RUNS,
  list_runs_or_backfill_missing: SELECT_OTHER_RUNS,
  wait_or_cancel: WAIT_OR_CANCEL,
  wait_for_downstream: WAIT_OR_CANCEL,
  wait_or_mark: "wait for the task to finish, or stop it with “Mark” on the run's page",
  set_parameter: "to set another value, use “Trigger” or “Backfill” on the job's page",
  wait_for_active_time: WAIT_OR_CANCEL,
  wait_cancel_or_resolve: "wait for the run to finish, or use “Cancel” or “Resolve” on its page",
  use_resolve: "use “Resolve” on the run's page",
  use_trigger: "use “Trigger” on the job's page",
  launch_all_tasks: "to run all tasks again, use “Backfill” or “Trigger” on the job's page",
  launch_with_parameter: "to set another parameter, use “Trigger” or “Backfill” on the job's page",
  define_job: "apply a job file that defines it with tasks",
  use_owner_token: "ask that team to rerun them",
  resolve_whole_run: "choose one verdict for the whole run",
  resolve_item_source: "choose the verdict that runs it again, or the one that records a failure",
  select_by_time: WIDEN_RANGE,
  widen_range: WIDEN_RANGE,
  narrow_range: "choose a shorter range",
  backfill_only_missing: "select only the times that have not succeeded",
  allow_incomplete_history: "choose a later range, or allow incomplete history",
  repeat_dry_run: CHECK_PREVIEW,
  repeat_preview: CHECK_PREVIEW,
  narrow_selection: "select fewer runs",
  select_fewer_runs: "select fewer runs",
  select_later_runs: "select later runs",
  select_defined_task: "select a task that the job defines",
  rerun_whole_run: "rerun the whole run",
  rerun_superseded: INCLUDE_SUCCEEDED_TASKS,
  rerun_all_tasks: INCLUDE_SUCCEEDED_TASKS,
  include_succeeded_tasks: INCLUDE_SUCCEEDED_TASKS,
};

/**
 * @param {ErrorReason} reason
 * @param {Remedies} remedies Overrides the default remedies.
 * @returns {string}
 */
export function formatReason({ cause, remedy }, remedies = {}) {
  return remedy ? `${cause}: ${remedies[remedy.code] ?? DEFAULT_REMEDIES[remedy.code] ?? remedy.text}` : cause;
}

/**
 * @param {HTMLFormElement} form
 * @param {string} name
 * @returns {string | undefined} The label of the control `name`, without the text of the control itself.
 */
function findControlLabel(form, name) {
  const label = form.querySelector(`[name="${name}"]`)?.closest("label");
  return [...(label?.childNodes ?? [])].find((node) => node instanceof Text)?.data;
}

/**
 * @param {Error & { reasons?: ErrorReason[] }} error
 * @param {{ remedies?: Remedies, form?: HTMLFormElement }} options An API field is replaced by the label of its control in `form`.
 * @returns {string}
 */
export function formatError({ message, reasons }, { remedies, form } = {}) {
  const text = reasons?.map((reason) => formatReason(reason, remedies)).join("; ") || message;
  return text.replace(/`(\w+)`/g, (field, name) => {
    const label = form && findControlLabel(form, name);
    return label ? `“${label}”` : field;
  });
}
