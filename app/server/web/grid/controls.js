// @ts-check
// The filters and the pagers of a grid, which keep their state in the URL.

import { h } from "../dom.js";
import { count, number, words } from "../format.js";
import { choices } from "../parts.js";
import { go, query, withQuery } from "../router.js";
import { RUNS_PER_PAGE } from "./data.js";

/** @import { Grid } from "./data.js" */
/** @typedef {Event & { target: HTMLInputElement }} FieldEvent */

/** The keys are not integers, which an object would reorder. */
const RANGE_LABELS = { "": "Recent", "7d": "7 days", "30d": "30 days", "365d": "1 year", all: "All" };
const MODE_LABELS = { "": "States", durations: "Durations", items: "Items" };
const RUN_STATES = ["failed", "succeeded", "running", "queued", "cancelled", "unknown"];

/** @type {(changes: Record<string, string>) => void} */
const setParameters = (changes) => go(withQuery(changes), { replace: true });

/**
 * @param {Grid} grid
 * @returns {Element[]} The presets, and the fields. Without an explicit range, the fields show the dates of the matching runs.
 */
function renderDateControls({ dates }) {
  const hasExplicitRange = !!(query("from") || query("to"));
  const [from, to] = hasExplicitRange ? [query("from"), query("to")] : (dates ?? ["", ""]);

  /** @type {(label: string, name: string, value: string) => Element} */
  const renderField = (label, name, value) => {
    /** @type {(event: FieldEvent) => void} */
    const onchange = ({ target }) => setParameters({ from, to, [name]: target.value, range: "", page: "" });
    return h("input", { type: "date", value, max: "9999-12-31", "aria-label": label, onchange });
  };
  /** @type {(range: string) => void} */
  const selectPreset = (range) => setParameters({ range, from: "", to: "", page: "" });
  return [
    choices("Date range", RANGE_LABELS, hasExplicitRange ? null : query("range"), selectPreset),
    h("div.row.grid-range", renderField("First date", "from", from), "to", renderField("Last date", "to", to)),
  ];
}

/**
 * @param {Grid} grid
 * @returns {Element}
 */
export function renderFilters(grid) {
  /** @type {(event: FieldEvent) => void} */
  const onchange = ({ target }) => setParameters({ state: target.value, page: "" });
  const options = ["", ...RUN_STATES].map((value) =>
    h("option", { value, selected: value === query("state") }, value ? `Runs: ${words(value)}` : "All runs"),
  );
  return h(
    "div.row",
    h("span.faint", "Data dates"),
    renderDateControls(grid),
    h("select", { "aria-label": "Run state", onchange }, options),
  );
}

/** @returns {Element} */
export const renderModeChoices = () =>
  choices("Cell content", MODE_LABELS, query("mode"), (/** @type {string} */ mode) => setParameters({ mode }));

/**
 * The first page has the newest runs, which the grid draws on the right, so the links are named by age.
 * @param {Grid} grid
 * @returns {Element}
 */
export function renderRunPager({ runs, run_count, omits_earlier_runs, parameters: { offset } }) {
  const [pageNumber, pageCount] = [offset / RUNS_PER_PAGE + 1, Math.ceil(run_count / RUNS_PER_PAGE)];
  const targets = { Oldest: pageCount, Older: pageNumber + 1, Newer: pageNumber - 1, Newest: 1 };
  const links = Object.entries(targets).map(([label, target]) =>
    target === pageNumber || target < 1 || target > pageCount
      ? h("span.unavailable", { "aria-hidden": "true", "data-label": label })
      : h("a", { href: withQuery({ page: target > 1 ? `${target}` : "" }), "aria-label": `${label} runs` }, label),
  );
  const range = `${number(offset + 1)} to ${number(offset + runs.length)} of `;
  const summary = h("span", pageCount > 1 && range, count(run_count, omits_earlier_runs ? "recent run" : "run"));
  return h("div.row.pager", summary, omits_earlier_runs && renderAllDatesLink(), h("div.row", pageCount > 1 && links));
}

/** @returns {Element} */
export const renderAllDatesLink = () => h("a", { href: withQuery({ range: "all" }) }, "Include earlier runs");
