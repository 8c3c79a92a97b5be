// @ts-check
// Which attempt a run's page shows. The server selects it, and the page then stays on it while the run progresses.

import { h } from "../dom.js";
import { link, notice, toneOf } from "../parts.js";
import { query, withQuery } from "../router.js";

/**
 * @typedef {object} Attempt
 * @property {number} try
 * @property {string} task
 * @property {string | null} item
 * @property {number | null} item_index
 * @property {number} attempt
 * @property {string} state
 * @property {boolean} work_done
 * @property {string | null} started_at
 * @property {boolean} [is_replaced]
 */

/**
 * @typedef {object} Selection
 * @property {string | null} task
 * @property {Attempt | null} attempt
 * @property {boolean} is_replaced
 * @property {number | null} last_attempt
 * @property {Attempt | null} suggestion
 * @property {string} requestKey Identifies the URL parameters that it was fetched for, and changes when the selection is unpinned.
 */

/** An item can have 256 KiB. The page's details show all of it. */
const MAX_ITEM_LABEL_LENGTH = 128;

/** @type {Record<string, string>} */
const SUGGESTION_VERBS = { failed: "failed", unknown: "has an unknown outcome", running: "is running" };

/** @type {(attempt: Pick<Attempt, "task" | "item"> & { item_name?: string | null }) => string} */
export function formatAttemptName({ task, item, item_name }) {
  if (item_name) return `${task} [${item_name}]`;
  if (item === null) return task;
  return `${task} [${item.length > MAX_ITEM_LABEL_LENGTH ? `${item.slice(0, MAX_ITEM_LABEL_LENGTH)}…` : item}]`;
}

/** @type {(attempt: Attempt, other: Attempt | null) => boolean} */
export const isSameAttempt = ({ task, item_index, attempt }, other) =>
  task === other?.task && item_index === other.item_index && attempt === other.attempt;

/**
 * Selecting a task limits the list of attempts to it. Selecting an item or an attempt does so only with `scope=task`.
 * @returns {string}
 */
export const getTaskFilter = () =>
  query("scope") === "task" || !(query("item") || query("attempt")) ? query("task") : "";

/**
 * @param {Attempt} attempt
 * @returns {Record<string, string>} The URL parameters that select `attempt`, and leave the list of attempts as it is.
 */
export const buildAttemptParameters = ({ task, item_index, attempt }) => ({
  task,
  item: `${item_index ?? ""}`,
  attempt: `${attempt}`,
  scope: getTaskFilter() === task ? "task" : "",
});

/** Nine digits fit the API's 32-bit integers. @type {(name: string) => boolean} */
const isValidNumberParameter = (name) => /^\d{0,9}$/.test(query(name));

/** @returns {string | null} Why the URL selects no attempt, if its `item` or its `attempt` is not a number. */
export function describeInvalidSelection() {
  if (!isValidNumberParameter("item")) {
    return `The run has no item with the index “${query("item")}”. To find an item by name, use “Search tasks and items”.`;
  }
  return isValidNumberParameter("attempt") ? null : `The run has no attempt with the number “${query("attempt")}”.`;
}

export class AttemptSelector {
  /** @type {Selection | null} */
  #pinnedSelection = null;
  #unpinCount = 0;

  /** @returns {{ parameters: object, requestKey: string }} The API parameters of the attempt that the page is to show. */
  buildRequest() {
    const request = { task: query("task"), item_index: query("item"), attempt: query("attempt") };
    const requestKey = JSON.stringify([query("try"), request, this.#unpinCount]);
    const pinned = this.#pinnedSelection?.requestKey === requestKey && this.#pinnedSelection.attempt;
    const { task, item_index, attempt } = pinned || request;
    const numbers = describeInvalidSelection() ? {} : { selected_item_index: item_index, selected_attempt: attempt };
    const parameters = { selected_task: task, ...numbers };
    return { parameters, requestKey };
  }

  /**
   * Keeps the attempt that is on screen selected until the URL selects another. An attempt that has not started, or that an
   * earlier try ran, is only a placeholder until try `tryNumber` has something to show.
   * @param {Selection} selection
   * @param {number} tryNumber
   */
  pinSelection(selection, tryNumber) {
    if (selection.requestKey === this.#pinnedSelection?.requestKey) return;
    const { attempt } = selection;
    this.#pinnedSelection = attempt?.started_at && attempt.try === tryNumber ? selection : null;
  }

  /** Lets the server select the attempt again. A redraw of the previous selection does not pin that again. */
  unpinSelection() {
    this.#unpinCount++;
  }

  /**
   * Handles a click among links that select an attempt, because such a link can have the parameters of the current URL.
   * @param {MouseEvent & { target: Element }} event
   */
  unpinOnLinkClick = ({ target, ctrlKey, metaKey, shiftKey }) => {
    const linkPath = target.closest("a")?.getAttribute("href")?.split("?")[0];
    if (linkPath?.startsWith("/runs/") && !(ctrlKey || metaKey || shiftKey)) this.unpinSelection();
  };
}

/**
 * @param {Selection} selection
 * @returns {(Element | false)[]} Links to the neighbouring attempts of the same task or item.
 */
export function renderAttemptLinks({ attempt, last_attempt }) {
  if (!attempt || !last_attempt) return [];
  /** @type {(label: string, number: number) => Element | false} */
  const renderLink = (label, number) =>
    number >= 1 &&
    number <= last_attempt &&
    link(withQuery(buildAttemptParameters({ ...attempt, attempt: number })), label);
  return [renderLink("Previous attempt", attempt.attempt - 1), renderLink("Next attempt", attempt.attempt + 1)];
}

/**
 * @param {Attempt} attempt
 * @param {number} tryNumber
 * @returns {Element}
 */
function renderReplacementNotice(attempt, tryNumber) {
  const cause = attempt.try < tryNumber ? `is from try ${attempt.try}, and a rerun replaced it` : "was replaced";
  const href = withQuery({ ...buildAttemptParameters(attempt), item: `${attempt.item_index ?? 0}`, attempt: "" });
  return notice("quiet", `This attempt ${cause}. `, link(href, "Show the current attempt"));
}

/**
 * @param {Selection} selection
 * @returns {Element | false}
 */
function renderSuggestionNotice({ attempt, is_replaced, suggestion }) {
  const verb = suggestion && !suggestion.is_replaced && !suggestion.work_done && SUGGESTION_VERBS[suggestion.state];
  // A replaced attempt already has a link to its successor, so only a problem adds information.
  if (!suggestion || !verb || suggestion.state === (is_replaced ? "running" : attempt?.state)) return false;
  const href = withQuery(buildAttemptParameters(suggestion));
  return notice(toneOf(suggestion.state), `${formatAttemptName(suggestion)} ${verb}. `, link(href, "Show its log"));
}

/**
 * @param {Selection} selection
 * @param {number} tryNumber
 * @returns {Element} Says that the selected attempt is outdated, and that another one needs attention, if either is true.
 */
export function renderSelectionNotice(selection, tryNumber) {
  const { attempt, is_replaced } = selection;
  const replacementNotice = attempt && is_replaced && renderReplacementNotice(attempt, tryNumber);
  const notices = [replacementNotice, renderSuggestionNotice(selection)];
  return h("div", { hidden: !notices.some(Boolean) }, notices);
}
