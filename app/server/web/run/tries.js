// @ts-check
// The selector of a run's tries.

import { path } from "../api.js";
import { h } from "../dom.js";
import { stamp, words } from "../format.js";
import { badge } from "../parts.js";
import { go } from "../router.js";

/** More tabs would not fit one row at 1280 px, so further tries are chosen from a menu. */
const MAX_TAB_COUNT = 6;

/** @typedef {{ launch: string, try: number, state: string, queued_at: string }} Try */

/**
 * @param {Try[]} tries Oldest first.
 * @param {Try} selectedTry
 * @param {Function} onclick Handles a click on a tab.
 * @returns {Element} It is hidden if there is only one try.
 */
export function renderTrySelector(tries, selectedTry, onclick) {
  // The latest try has no `try` parameter, so that its URL also shows any later one.
  /** @type {(run: Try) => string} */
  const buildUrl = (run) => path`/runs/${run.launch}` + (run === tries.at(-1) ? "" : `?try=${run.try}`);

  /** @type {(run: Try) => Element} */
  const renderTab = (run) =>
    h("a", { href: buildUrl(run), "aria-current": run === selectedTry && "page" }, `Try ${run.try} `, badge(run.state));

  /** @type {(run: Try) => Element} */
  const renderOption = (run) => {
    const label = `Try ${run.try}, ${words(run.state)}, ${stamp(run.queued_at)}`;
    return h("option", { value: buildUrl(run), selected: run === selectedTry }, label);
  };

  /** @type {(event: Event & { target: HTMLSelectElement }) => void} */
  const onchange = ({ target }) => go(target.value);

  if (tries.length > MAX_TAB_COUNT) {
    return h("div", h("select", { "aria-label": "Try", onchange }, tries.toReversed().map(renderOption)));
  }
  if (tries.length === 1) return h("div", { hidden: true });
  return h("div.tabs.tries", { role: "navigation", "aria-label": "Tries", onclick }, tries.map(renderTab));
}
