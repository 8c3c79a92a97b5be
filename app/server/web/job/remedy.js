// @ts-check
// Words the remedies of an explanation in terms of the web UI's controls.

import { path } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { link } from "../parts.js";

/** @typedef {Record<string, string>} Remedy Its `code`, the CLI's `text` and `command`, and the fields of that code. */

/** @type {(job: string) => string} */
const getJobUrl = (job) => path`/jobs/${job}`;
/** @type {(launch: string) => string} */
const getRunUrl = (launch) => path`/runs/${launch}`;

/**
 * @param {string} label
 * @param {string} url The page that has the button `label`.
 * @param {string} name The name of that page.
 * @returns {unknown}
 */
const renderControl = (label, url, name) =>
  url === location.pathname ? `“${label}”` : [`“${label}” on `, link(url, name)];

/** @type {(label: string, job: string) => unknown} */
const renderJobControl = (label, job) => renderControl(label, getJobUrl(job), job);
/** @type {(label: string, launch: string) => unknown} */
const renderRunControl = (label, launch) => renderControl(label, getRunUrl(launch), launch);
/** @type {(label: string, pool: string) => unknown} */
const renderPoolControl = (label, pool) => renderControl(label, path`/pools/${pool}`, pool);
/** @type {(number: string) => unknown} */
const renderBackfillLink = (number) => link(path`/backfills/${number}`, `backfill ${number}`);

/** @type {Record<string, (remedy: Remedy) => unknown[]>} */
const SENTENCE_RENDERERS = {
  trigger_job: ({ job }) => ["Launch it now with ", renderJobControl("Trigger", job)],
  resume_job: ({ job }) => ["Resume it with ", renderJobControl("Resume", job)],
  resume_backfill: ({ job, number }) => [
    ["The time is pending in ", renderBackfillLink(number)],
    [", which is paused: use ", renderJobControl("Resume", job)],
  ],
  resume_pool: ({ pool }) => ["Resume the pool with ", renderPoolControl("Resume", pool)],
  close_breaker: ({ pool }) => [
    "The breaker resets when a probe succeeds, or when the pool's team uses ",
    renderPoolControl("End hold", pool),
  ],
  backfill_times: ({ job, from, to }) => [
    ["For past scheduled times, use ", renderJobControl("Backfill", job)],
    `, from ${from} to ${to}`,
  ],
  rerun_failed: ({ launch }) => ["Fix the cause, then use ", renderRunControl("Rerun", launch)],
  rerun_upstream: ({ launch }) => ["Rerun the failed upstream run with ", renderRunControl("Rerun", launch)],
  resolve_run: ({ launch }) => ["Determine the outcome, then use ", renderRunControl("Resolve", launch)],
  cancel_run: () => ["Cancel the run with “Cancel” on its page"],
  force_cancel: ({ launch }) => ["To stop the teardown too, use ", renderRunControl("Force cancel", launch)],
  start_worker_or_resolve: ({ command, launch }) => [
    ["Start a worker with ", h("code", command)],
    [" or, if the executor's backend no longer exists, use ", renderRunControl("Resolve", launch)],
  ],
  show_status: () => ["See ", link("/cluster", "the Cluster page")],
  show_run: ({ launch }) => ["See ", link(getRunUrl(launch), launch)],
  show_job_runs: ({ job }) => ["See ", link(getJobUrl(job), job)],
  wait_for_backfill: ({ number }) => ["The time is pending in ", renderBackfillLink(number)],
  wait_for_launch: ({ job, time }) => [`Wait for ${job}@${time}, and see `, link(getJobUrl(job), job)],
};

/**
 * @param {{ remedies: Remedy[] }} explanation
 * @returns {unknown[]} A sentence for each remedy. It is the CLI's if the web UI has no such control.
 */
export function renderRemedy({ remedies }) {
  return remedies.map((remedy, index) => {
    const renderSentence = SENTENCE_RENDERERS[remedy.code];
    return [index > 0 && " ", renderSentence ? [renderSentence(remedy), "."] : sentence(remedy.text)];
  });
}
