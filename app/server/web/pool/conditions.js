// @ts-check
// Explains why a pool starts no attempts, or fewer than are queued.

import { h } from "../dom.js";
import { ago, count, prose, time } from "../format.js";
import { jobLink, link, notice } from "../parts.js";
import { query, withQuery } from "../router.js";

/**
 * @typedef {object} PoolCondition
 * @property {string} kind
 * @property {string | null} team
 * @property {string} description
 * @property {string} next_step
 * @property {string | null} since
 * @property {string | null} next_start_at
 * @property {string | null} recovery_at
 * @property {string[]} failed_jobs
 * @property {number} other_failed_jobs
 * @property {number} additional_failed_jobs
 */

/**
 * @typedef {object} Pool
 * @property {string} pool
 * @property {string} team
 * @property {string} state
 * @property {number} slots
 * @property {number | null} per_team
 * @property {string | null} team_weights
 * @property {number} in_use
 * @property {number} waiting
 * @property {string | null} rate
 * @property {number | null} retry_budget
 * @property {number} retries_deferred
 * @property {number} retries_in_backoff
 * @property {string | null} source
 * @property {boolean} breaker
 * @property {boolean} is_removed
 * @property {number} startable
 * @property {PoolCondition[]} conditions
 */

/** Each team can have its own conditions. This many fit on one screen. */
const INITIAL_CONDITION_COUNT = 4;

/** @type {Record<string, string>} */
const TONES = { held: "bad", full: "busy", rate: "busy", per_team: "busy", worker: "busy" };

/**
 * @param {PoolCondition} condition
 * @returns {unknown[]}
 */
function renderDetails(condition) {
  const { kind, since, next_start_at, recovery_at, failed_jobs, other_failed_jobs, additional_failed_jobs } = condition;
  const isHeld = kind === "held";
  const jobs = failed_jobs.map((job) => h("div", jobLink(job)));
  if (other_failed_jobs > 0) jobs.push(h("div", `${count(other_failed_jobs, "job")} of other teams`));
  if (additional_failed_jobs > 0) jobs.push(h("div", `and ${additional_failed_jobs} more`));

  /** @type {(at: string | null) => unknown} */
  const renderTime = (at) => at && [time(at), " (", ago(at), ")"];
  const isDue = (/** @type {string | null} */ at) => at && Date.parse(at) <= Date.now();

  const details = [
    [["paused", "held", "ramping"].includes(kind) ? "Since" : "Waiting since", renderTime(since)],
    ["Failed jobs", jobs.length > 0 && jobs],
    [isHeld ? "Next probe" : "Next retry", isDue(next_start_at) ? "Allowed now" : renderTime(next_start_at)],
    [isHeld ? "Closes if no probe fails" : "All slots by", renderTime(recovery_at)],
  ];
  return details.filter(([, value]) => value).map(([label, value]) => [h("dt", label), h("dd", value)]);
}

/**
 * @param {PoolCondition} condition
 * @returns {Element}
 */
function renderCondition(condition) {
  const details = renderDetails(condition);
  return h(
    `div.notice.pool-condition.${TONES[condition.kind] ?? "warn"}`,
    h("p", h("b", prose(condition.description)), " ", condition.next_step),
    details.length > 0 && h("dl", details),
  );
}

/**
 * @param {Pool} pool
 * @returns {Element}
 */
export function renderConditions({ conditions, is_removed }) {
  const shown = query("conditions") === "all" ? conditions : conditions.slice(0, INITIAL_CONDITION_COUNT);
  return h(
    "div.pool-conditions",
    is_removed && notice("warn", "The pool was removed. It only limits the runs that were open at its removal."),
    shown.map(renderCondition),
    shown.length < conditions.length &&
      link(withQuery({ conditions: "all" }), `Show all ${count(conditions.length, "condition")}`),
    conditions.length === 0 && notice("good", "The pool has free slots, and starts attempts as they become ready."),
  );
}
