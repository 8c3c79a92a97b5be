// @ts-check
// Records verdicts for exactly the outcomes that the user chose. A request for a whole task would also apply to items that became
// unknown later, so each item normally has its own request.

import { get, path, post } from "../api.js";
import { formatError } from "../errors.js";

/** A browser opens six connections to a server, and the page needs some of them. */
const MAX_CONCURRENT_REQUESTS = 4;
/** After this many failures, no further request is sent, because the cause is likely to affect them all. */
const MAX_FAILURES = 3;
/** Fewer items are recorded one by one in about the time that it takes to check whether one request would do. */
const MIN_MERGED_TARGETS = 20;

/**
 * @typedef {{ task: string, item: string | null }} Outcome
 * @typedef {{ label: string, scope: Partial<Outcome>, affectedNames: string[], verdict: string, isRecorded?: boolean }} Target
 * @typedef {{ label: string, scope: Partial<Outcome>, targets: Target[] }} VerdictRequest
 */

/**
 * @param {string} launch
 * @param {string} task
 * @param {Target[]} targets
 * @returns {Promise<boolean>} Whether `targets` are all unknown items of `task`, and no other item can become unknown.
 */
async function coversTask(launch, task, targets) {
  const { state_counts: counts } = await get(path`/runs/${launch}/timeline`, { task, replaced: false, limit: 0 });
  if (counts.queued || counts.running || counts.unknown !== targets.length) return false;
  /** @type {{ outcomes: Outcome[] }} */
  const { outcomes } = await get(path`/runs/${launch}/unresolved`, {});
  const unknownItems = new Set(outcomes.filter((outcome) => outcome.task === task).map(({ item }) => item));
  return unknownItems.symmetricDifference(new Set(targets.map(({ scope }) => scope.item))).size === 0;
}

/**
 * @param {string} launch
 * @param {Target[]} targets
 * @returns {Promise<VerdictRequest[]>}
 */
async function planRequests(launch, targets) {
  const requestGroups = [];
  for (const [task, taskTargets] of Map.groupBy(targets, ({ scope }) => scope.task)) {
    const hasOneVerdict = taskTargets.every(({ verdict }) => verdict === taskTargets[0].verdict);
    const isMergeable = hasOneVerdict && taskTargets.length >= MIN_MERGED_TARGETS;
    requestGroups.push(
      task && isMergeable && (await coversTask(launch, task, taskTargets))
        ? [{ label: task, scope: { task }, targets: taskTargets }]
        : taskTargets.map((target) => ({ label: target.label, scope: target.scope, targets: [target] })),
    );
  }
  return requestGroups.flat();
}

/**
 * Sets `isRecorded` on each target whose request succeeds.
 * @param {string} launch
 * @param {Target[]} targets
 * @param {string} idempotencyKey
 * @param {{ isCancelled: () => boolean, onProgress: () => void }} callbacks
 * @returns {Promise<string[]>} The errors of the requests that failed.
 */
export async function recordVerdicts(launch, targets, idempotencyKey, { isCancelled, onProgress }) {
  const pendingRequests = (await planRequests(launch, targets)).values();
  /** @type {string[]} */
  const failures = [];

  const sendRequests = async () => {
    for (const { label, scope, targets } of pendingRequests) {
      if (failures.length >= MAX_FAILURES || isCancelled()) return;
      try {
        await post(path`/runs/${launch}/resolve`, { ...scope, verdict: targets[0].verdict }, idempotencyKey);
        for (const target of targets) target.isRecorded = true;
        onProgress();
      } catch (error) {
        failures.push(`${label}: ${formatError(/** @type {Error} */ (error))}`);
      }
    }
  };

  await Promise.all(Array.from({ length: MAX_CONCURRENT_REQUESTS }, sendRequests));
  return failures;
}
