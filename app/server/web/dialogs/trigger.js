// @ts-check
// The Trigger dialog, with the job's parameters and a preview of the run.

import { ask } from "../actions.js";
import { call, get, may, path, post } from "../api.js";
import { h } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { badge, button } from "../parts.js";
import { go } from "../router.js";
import { createParameterFields } from "./parameter-fields.js";

/** @import { ParameterSpec } from "../parameters.js" */

/**
 * @typedef {{ job: string, team: string, params: Record<string, string>, param_specs: ParameterSpec[] }} Job
 * @typedef {{ pool: string, state: string, slots: number, in_use: number, waiting: number }} Pool
 * @typedef {{ date: string | null, task_count: number, pools: Pool[], delays: string[], cancelled_runs: number }} TriggerPreview
 */

/** About two lines of task names. The job's page lists all tasks. */
const MAX_NAMED_TASKS = 8;

/**
 * @param {Pool} pool
 * @returns {Element}
 */
function renderPool({ pool, state, slots, in_use, waiting }) {
  const usage = `${number(in_use)} of ${count(slots, "slot")} in use${waiting ? `, ${number(waiting)} queued` : ""}`;
  return h("div", pool, " ", badge(state), " ", h("span.faint", usage));
}

/**
 * @param {TriggerPreview} preview
 * @param {{ task: string }[]} firstTasks
 * @returns {unknown}
 */
function renderPreview({ date, task_count, pools, delays, cancelled_runs }, firstTasks) {
  if (task_count === 0) return h("p", "The job has no tasks, so the launch is only published on NATS.");
  const names = firstTasks.map(({ task }) => task).join(", ");
  const otherCount = task_count - firstTasks.length;
  const blockedPools = pools.filter(({ state }) => ["paused", "held"].includes(state));
  const warnings = [
    ...(cancelled_runs > 0
      ? [h("p.notice.bad", `The new run replaces and cancels ${count(cancelled_runs, "open run")}.`)]
      : []),
    ...delays.map((delay) => h("p.notice.warn", "Delayed: ", sentence(delay))),
    // A task that needs another is not queued yet, so `delays` omits its pool.
    ...blockedPools
      .filter(({ pool }) => !delays.some((delay) => delay.split(/[\s,:]/).includes(pool)))
      .map(({ pool, state }) => h("p.notice.warn", `Delayed: tasks in pool ${pool} wait while it is ${state}.`)),
  ];
  return [
    h(
      "dl",
      date && [h("dt", "Data date"), h("dd", date)],
      [h("dt", count(task_count, "task")), h("dd", names, otherCount > 0 && ` and ${number(otherCount)} more`)],
      pools.length > 0 && [h("dt", count(pools.length, "pool")), h("dd", pools.map(renderPool))],
    ),
    warnings.length > 0 ? warnings : h("p.notice.good", "The run starts as soon as a worker has a free slot."),
  ];
}

/**
 * @param {string} job
 * @param {object} body The body of the trigger request.
 * @returns {Promise<Parameters<typeof renderPreview>[0]>}
 */
async function fetchTriggerPreview(job, body) {
  const response = await call("POST", path`/jobs/${job}/preview/trigger`, { body, isReadOnly: true });
  return response.json();
}

/**
 * @param {Job} job
 * @returns {void}
 */
function openTriggerDialog({ job, params, param_specs }) {
  const parameters = createParameterFields(params, param_specs);
  const buildRequest = () => ({ params: parameters.readEditedValues() });

  /** @type {() => Promise<unknown>} */
  const preview = async () =>
    renderPreview(
      ...(await Promise.all([
        fetchTriggerPreview(job, buildRequest()),
        get(path`/jobs/${job}/tasks`, { limit: MAX_NAMED_TASKS }),
      ])),
    );

  /** @type {(values: unknown, idempotencyKey: string) => Promise<string>} */
  const submitTrigger = async (_, idempotencyKey) => {
    const { launch, has_run } = await post(path`/jobs/${job}/trigger`, buildRequest(), idempotencyKey);
    if (has_run) go(path`/runs/${launch}`);
    return `Launched ${launch}`;
  };

  const content = [h("p.faint", "The job launches once. Its schedule does not change."), parameters.elements];
  ask(`Trigger ${job}`, "Launch now", content, submitTrigger, { preview });
}

/**
 * @param {Job} job
 * @returns {Element | false}
 */
export function renderTriggerButton(job) {
  return may("operate", job.team) && button("Trigger", () => openTriggerDialog(job), "primary");
}
