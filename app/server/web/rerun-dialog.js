// @ts-check
// The Rerun dialog. It submits the digest of the preview that it shows, so the server reruns exactly that, or nothing.

import { ask } from "./actions.js";
import { post } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { fetchRerunPreview, renderRerunPreview } from "./rerun-preview.js";
import { formatAttemptName } from "./run/selection.js";

/** @import { RequestError } from "./shell/requests.js" */

/**
 * The fields of a rerun request that select runs and tasks. Without `tasks`, it applies to whole runs.
 * @typedef {{ launch?: string, job?: string, launches?: string[], from?: string, to?: string, state?: string, tasks?: string[] }} RerunSelection
 */

/** The interval at which the page behind the dialog is refreshed. */
const POLL_MILLISECONDS = 2000;
/** The delay grows by this multiple of a preview's duration, so that a large preview loads the server for at most a fifth of the time. */
const POLL_BACKOFF_FACTOR = 4;

const SUCCEEDED_TASKS_LABEL = "Also tasks that succeeded";

const REMEDIES = {
  rerun_all_tasks: `select “${SUCCEEDED_TASKS_LABEL}”`,
  include_succeeded_tasks: `select “${SUCCEEDED_TASKS_LABEL}”`,
  rerun_superseded: `to run it again, select “${SUCCEEDED_TASKS_LABEL}”`,
  rerun_whole_run: "select that task too, or the whole run",
};

/** @type {(isChecked: boolean) => HTMLInputElement} */
const createCheckbox = (isChecked) => h("input", { type: "checkbox", checked: isChecked });

/**
 * @param {string} title
 * @param {RerunSelection} selection
 * @param {{ selectedStates: (string | undefined)[], item?: string | null, onSubmitted?: () => void }} options `selectedStates` are
 *   the states that the user saw when selecting the runs or tasks, with `undefined` for one that was not shown. The user can limit
 *   the rerun of one task to `item`.
 * @returns {void}
 */
export function openRerunDialog(title, selection, { selectedStates, item = null, onSubmitted }) {
  const job = selection.job ?? selection.launch?.split("@")[0] ?? "";
  // A user who selects only succeeded work means to repeat it. No response of the server may change that choice.
  const hasOnlySucceededWork = selectedStates.every((state) => state === "succeeded" || state === "skipped");
  const [succeededTasks, descendants, downstreamRuns] = [hasOnlySucceededWork, true, false].map(createCheckbox);
  const onlyItem = createCheckbox(false);
  let [offset, editCount] = [0, 0];
  /** @type {string | undefined} The shown preview as JSON, or its error message. While it is undefined, nothing is polled. */
  let shownResult;
  /** @type {string | undefined} The digest of the first preview since the last edit or submission. */
  let firstDigest;

  const buildRequest = () => ({
    ...selection,
    ...(selection.tasks
      ? { skip_succeeded: !succeededTasks.checked, descendants: descendants.checked }
      : { all: succeededTasks.checked }),
    downstream: downstreamRuns.checked,
    ...(onlyItem.checked && { item }),
  });

  /** @type {(isEnabled: boolean) => unknown} */
  const enableSubmit = (isEnabled) =>
    succeededTasks.form?.querySelector("button.primary")?.toggleAttribute("disabled", !isEnabled);

  /** @type {(newOffset: number) => void} */
  const reloadPreview = (newOffset) => {
    [offset, shownResult] = [newOffset, undefined];
    enableSubmit(false);
    succeededTasks.form?.dispatchEvent(new Event("input"));
  };

  const oninput = () => {
    [offset, editCount, shownResult, firstDigest] = [0, editCount + 1, undefined, undefined];
    descendants.checked ||= downstreamRuns.checked;
    descendants.disabled = downstreamRuns.checked;
    enableSubmit(false);
  };

  /** @type {() => Promise<Element[]>} */
  const loadPreview = async () => {
    const requestEditCount = editCount;
    enableSubmit(false);
    const preview = await fetchRerunPreview(buildRequest(), offset).catch((error) => {
      if (requestEditCount === editCount) shownResult = error.message;
      throw error;
    });
    if (requestEditCount === editCount) {
      shownResult = JSON.stringify(preview);
      firstDigest ??= preview.digest;
      enableSubmit(true);
    }
    return [
      h("p.notice.warn", preview.digest !== firstDigest && "The runs have changed, so this preview has been updated."),
      renderRerunPreview(preview, { job, remedies: REMEDIES, selectOffset: reloadPreview }),
      h("input", { type: "hidden", name: "expected_digest", value: preview.digest }),
    ];
  };

  /** @type {() => Promise<void>} */
  const pollPreview = async () => {
    if (!fields.isConnected) return;
    const [previousResult, startedAt] = [shownResult, Date.now()];
    if (previousResult !== undefined && !document.hidden) {
      // The page reports an outage, during which the digest still prevents an outdated rerun.
      const result = await fetchRerunPreview(buildRequest(), offset).then(JSON.stringify, (error) =>
        error.isTransient ? previousResult : error.message,
      );
      if (shownResult === previousResult && result !== previousResult) reloadPreview(offset);
    }
    setTimeout(pollPreview, POLL_MILLISECONDS + POLL_BACKOFF_FACTOR * (Date.now() - startedAt));
  };

  /** @type {(values: Record<string, string>, idempotencyKey: string) => Promise<string>} */
  const submitRerun = async ({ expected_digest = "" }, idempotencyKey) => {
    [shownResult, firstDigest] = [undefined, undefined];
    try {
      const { runs } = await post("/rerun", { ...buildRequest(), expected_digest }, idempotencyKey);
      onSubmitted?.();
      const isOpen = runs.every((/** @type {{ is_open: boolean }} */ run) => run.is_open);
      return `${isOpen ? "Restarted tasks of" : "Reopened"} ${count(runs.length, "run")}`;
    } catch (error) {
      // Without a response, the preview must stay, so that submitting again repeats the same request.
      if (/** @type {RequestError} */ (error).status) reloadPreview(0);
      throw error;
    }
  };

  const fields = h(
    "div.rerun-options",
    { oninput },
    item !== null && h("label", onlyItem, `Only ${formatAttemptName({ task: `${selection.tasks}`, item })}`),
    h("label", succeededTasks, SUCCEEDED_TASKS_LABEL),
    selection.tasks && h("label", descendants, "Also tasks that depend on the selected tasks"),
    h("label", downstreamRuns, "Also runs that wait for these runs"),
  );
  ask(title, "Run again", fields, submitRerun, { remedies: REMEDIES, preview: loadPreview });
  enableSubmit(false);
  setTimeout(pollPreview, POLL_MILLISECONDS);
}
