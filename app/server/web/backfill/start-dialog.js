// @ts-check
// The Backfill dialog. It submits the digest of the preview that it shows, so the server launches exactly that, or nothing.

import { ask } from "../actions.js";
import { may, path, post } from "../api.js";
import { createParameterFields } from "../dialogs/parameter-fields.js";
import { h } from "../dom.js";
import { count, DAY, iso } from "../format.js";
import { button, notice } from "../parts.js";
import { go } from "../router.js";
import { renderBackfillPlan } from "./preview.js";

/** @import { ParameterSpec } from "../parameters.js" */

/**
 * @typedef {{ job: string, team: string, overlap: string, max_active_runs: number | null, timezone: string, params: Record<string, string>, param_specs: ParameterSpec[] }} Job
 * @typedef {Record<string, string>} FormValues
 */

const MISSING_LABEL = "Only times that have not succeeded";
const INCOMPLETE_HISTORY_LABEL = "Allow incomplete history";
/** The server's limit. */
const MAX_CONCURRENT_RUNS = 1000;
const DEFAULT_CONCURRENT_RUNS = 4;

const REMEDIES = {
  backfill_only_missing: `select “${MISSING_LABEL}”`,
  allow_incomplete_history: `select “${INCOMPLETE_HISTORY_LABEL}”, or choose a later “First date”`,
};

/**
 * @param {Job} job
 * @returns {Element}
 */
function renderRangeFields({ overlap, max_active_runs }) {
  const defaultCount = Math.min(max_active_runs ?? (overlap === "allow" ? Infinity : 1), DEFAULT_CONCURRENT_RUNS);
  const parallel = { type: "number", min: 1, max: MAX_CONCURRENT_RUNS, placeholder: defaultCount };
  return h(
    "div.backfill-range",
    h("label", "First date", h("input", { name: "from", type: "date", max: "9999-12-31", required: true })),
    h("label", "Last date", h("input", { name: "to", type: "date", max: "9999-12-31", required: true })),
    h("label", "Concurrent runs", h("input", { name: "parallel", ...parallel })),
  );
}

/**
 * @param {string} timeZone
 * @returns {string} Today's date in `timeZone`, or in UTC if the browser's time zone database lacks it.
 */
function getToday(timeZone) {
  try {
    // The Swedish locale formats dates as ISO 8601 does.
    return new Date().toLocaleDateString("sv", { timeZone });
  } catch {
    return iso(Date.now()).slice(0, 10);
  }
}

/**
 * @param {string} lastDate
 * @param {string} timeZone
 * @returns {Element | false} False if `lastDate` is before today in `timeZone`.
 */
function renderFutureDatesWarning(lastDate, timeZone) {
  const today = getToday(timeZone);
  const dayCount = (Date.parse(lastDate) - Date.parse(today)) / DAY;
  const end = dayCount > 0 ? `${count(dayCount, "day")} after today` : "today";
  return (
    dayCount >= 0 && notice("warn", `The range ends ${end} (${today}). This excludes the times that are not due yet.`)
  );
}

/**
 * @param {Job} job
 * @returns {void}
 */
function openBackfillDialog(job) {
  const route = path`/jobs/${job.job}/backfills`;
  const parameters = createParameterFields(job.params, job.param_specs);
  let pageIndex = 0;

  const fields = h(
    "div.backfill-fields",
    { oninput: () => (pageIndex = 0) },
    h("p.faint", `A run's data date is the start of its interval, in ${job.timezone}. It is scheduled at the end.`),
    renderRangeFields(job),
    parameters.elements,
    h("label", "Only these tasks", h("input", { name: "tasks", placeholder: "All, or names separated by commas" })),
    h("label", h("input", { type: "checkbox", name: "downstream" }), "Also tasks and jobs that depend on these runs"),
    h("label", h("input", { type: "checkbox", name: "missing", checked: true }), MISSING_LABEL),
    h("label", h("input", { type: "checkbox", name: "allow_incomplete_history" }), INCOMPLETE_HISTORY_LABEL),
  );

  /** @type {(values: FormValues) => object} */
  const buildRequest = ({ from, to, parallel, tasks, downstream, missing, allow_incomplete_history }) => ({
    from,
    to,
    parallel: parallel ? Number(parallel) : null,
    tasks: tasks.match(/[^,\s]+/g) ?? [],
    downstream: Boolean(downstream),
    missing: Boolean(missing),
    allow_incomplete_history: Boolean(allow_incomplete_history),
    params: parameters.readEditedValues(),
  });

  /** @type {(index: number) => void} */
  const reloadPreview = (index) => {
    pageIndex = index;
    fields.closest("form")?.dispatchEvent(new Event("input"));
  };

  /** @type {(values: FormValues) => Promise<unknown>} */
  const preview = async (values) => {
    const plan = await post(route, { ...buildRequest(values), dry_run: true });
    const digestField = h("input", { type: "hidden", name: "expected_digest", value: plan.digest });
    return [
      plan.times.length > 0 && digestField,
      renderBackfillPlan(plan, pageIndex, reloadPreview),
      renderFutureDatesWarning(values.to, job.timezone),
    ];
  };

  /** @type {(values: FormValues, idempotencyKey: string) => Promise<string>} */
  const startBackfill = async ({ expected_digest, ...values }, idempotencyKey) => {
    if (!expected_digest) throw new Error("no backfill was started, because the preview lists no run to confirm");
    try {
      const { backfill, times } = await post(route, { ...buildRequest(values), expected_digest }, idempotencyKey);
      go(`/backfills/${backfill}`);
      return `Backfilling ${count(times.length, "run")}`;
    } catch (error) {
      // After a lost response, the same request must remain possible, although its own runs have changed the preview.
      if (/** @type {{ status?: number }} */ (error).status === 409) reloadPreview(pageIndex);
      throw error;
    }
  };

  ask(`Backfill ${job.job}`, "Start", fields, startBackfill, { remedies: REMEDIES, preview });
}

/**
 * @param {Job} job
 * @returns {Element | false}
 */
export function renderBackfillButton(job) {
  return may("operate", job.team) && button("Backfill", () => openBackfillDialog(job));
}
