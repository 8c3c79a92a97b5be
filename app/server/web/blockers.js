// @ts-check
// Links from a waiting run to the runs, jobs, pools and workers that block it.

import { get, may, path } from "./api.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { card, link } from "./parts.js";

/** @import { Section } from "./section.js" */

/**
 * @typedef {{ kind: "run", launch: string, team: string } | { kind: "job", job: string, team: string }
 *   | { kind: "pool", pool: string } | { kind: "worker", labels: Record<string, string> }} BlockerTarget
 * @typedef {BlockerTarget & { reason: string, task: string, task_count: number }} Blocker
 * @typedef {{ blockers: Blocker[], blocker_count: number }} Explanation
 */

/**
 * @param {string} launch
 * @returns {Promise<Explanation>} It has no blockers if the run has finished.
 */
export function fetchRunBlockers(launch) {
  return get(path`/runs/${launch}/why`);
}

/**
 * @param {Blocker} blocker
 * @returns {{ label: string, href?: string }} A run or a job that the user cannot read has no `href`.
 */
function describeTarget(blocker) {
  switch (blocker.kind) {
    case "run":
      return may("read", blocker.team)
        ? { label: `Run ${blocker.launch}`, href: path`/runs/${blocker.launch}` }
        : { label: `Run ${blocker.launch} of team ${blocker.team}` };
    case "job":
      return may("read", blocker.team)
        ? { label: `Job ${blocker.job}`, href: path`/jobs/${blocker.job}` }
        : { label: `Job ${blocker.job} of team ${blocker.team}` };
    case "pool":
      return { label: `Pool ${blocker.pool}`, href: path`/pools/${blocker.pool}` };
    case "worker": {
      const labels = Object.entries(blocker.labels).map(([key, value]) => `${key}=${value}`);
      return { label: labels.length ? `Workers with ${labels.join(", ")}` : "Workers", href: "/cluster" };
    }
  }
}

/**
 * @param {Blocker} blocker
 * @returns {Element}
 */
function renderTarget(blocker) {
  const { label, href } = describeTarget(blocker);
  return href ? link(href, label) : h("span", label);
}

/**
 * @param {Blocker} blocker
 * @returns {Element}
 */
function renderBlocker(blocker) {
  const otherTasks = blocker.task_count > 1 ? ` and ${count(blocker.task_count - 1, "other task")}` : "";
  return h(
    "li",
    renderTarget(blocker),
    h("span.faint", sentence(blocker.reason), " It blocks the task ", h("code", blocker.task), `${otherTasks}.`),
  );
}

/**
 * @param {Section<Explanation> | null} section Loads `fetchRunBlockers`, which waits for the leader.
 * @returns {Element} Without blockers it is hidden, not absent, so that a redraw does not shift its siblings.
 */
export function renderBlockers(section) {
  if (section?.error)
    return h(
      "div",
      card(
        "Blockers",
        section.renderContent(() => null),
      ),
    );
  const explanation = section?.value;
  if (!explanation?.blockers.length) return h("div", { hidden: true });
  const { blockers, blocker_count: total } = explanation;
  const range = total > blockers.length && `The first ${number(blockers.length)} of `;
  const title = ["Blocked by", h("span.faint", range, count(total, "blocker"))];
  return h("div", card(title, h("ul.blockers", blockers.map(renderBlocker))));
}

/**
 * @param {Explanation | null | undefined} explanation The response of `/jobs/{job}/why`.
 * @returns {Element | false} One line of links, which can be placed inside a paragraph.
 */
export function renderBlockerLinks(explanation) {
  if (!explanation?.blockers?.length) return false;
  const { blockers, blocker_count: total } = explanation;
  const blockersByLabel = new Map(blockers.map((blocker) => [describeTarget(blocker).label, blocker]));
  return h(
    "span.blocker-links",
    h("span", "Blocked by:"),
    [...blockersByLabel.values()].map(renderTarget),
    total > blockers.length && h("span", `and ${number(total - blockers.length)} more`),
  );
}
