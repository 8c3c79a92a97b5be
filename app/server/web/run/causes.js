// @ts-check
// The chain of runs from a waiting run to the root cause of its wait.

import { may, path } from "../api.js";
import { h } from "../dom.js";
import { count, sentence } from "../format.js";
import { renderRemedy } from "../job/remedy.js";
import { badge, card, jobLink, link, runLink } from "../parts.js";

/** @import { Remedy } from "../job/remedy.js" */

/**
 * @typedef {object} Cause
 * @property {string} job
 * @property {string} team
 * @property {string | null} launch
 * @property {string | null} state
 * @property {string} reason
 * @property {string | null} owner
 * @property {Remedy[]} remedies
 */

/**
 * @param {Cause} cause
 * @returns {Element} A run or a job that the user cannot read has no link.
 */
function renderName({ job, team, launch }) {
  if (!may("read", team)) return h("span", `${launch ?? job} of team ${team}`);
  return launch ? runLink(launch, launch) : jobLink(job);
}

/**
 * @param {Cause} cause
 * @param {boolean} isRoot
 * @returns {Element}
 */
function renderCause(cause, isRoot) {
  const { job, team, launch, owner } = cause;
  const impactUrl = launch ? path`/runs/${launch}/impact` : path`/jobs/${job}/impact`;
  return h(
    "li",
    h("div.row", renderName(cause), badge(cause.state), owner && h("span.faint", `Owner: ${owner}`)),
    h(isRoot ? "span" : "span.faint", sentence(cause.reason), " ", renderRemedy(cause)),
    isRoot && may("read", team) && link(impactUrl, "Everything that it blocks"),
  );
}

/**
 * @param {{ causes?: Cause[], cause_count: number } | undefined} explanation The response of `/runs/{launch}/why`.
 * @returns {Element} Without causes it is hidden, not absent, so that a redraw does not shift its siblings.
 */
export function renderCauses(explanation) {
  if (!explanation?.causes?.length) return h("div", { hidden: true });
  const { causes, cause_count: total } = explanation;
  const items = causes.map((cause, index) => renderCause(cause, index === causes.length - 1));
  const omittedCount = total - causes.length;
  if (omittedCount > 0) items.splice(-1, 0, h("li.faint", `${count(omittedCount, "other waiting run")} omitted`));
  const title = ["Root cause", h("span.faint", total > 1 && "Each run waits for the next")];
  return h("div", card(title, h("ol.causes", items)));
}
