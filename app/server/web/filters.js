// @ts-check
// The controls that filter a list by team, job or date. Each is bound to a URL parameter.

import { call } from "./api.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { setListFilters } from "./list.js";
import { query } from "./router.js";

/** More than a browser shows at once. Typing narrows the suggestions on the server. */
const MAX_SUGGESTIONS = 200;

/**
 * @typedef {Event & { currentTarget: HTMLInputElement }} InputEvent
 * @typedef {{ team: string, job: string, jobs?: number }} Suggestion
 */

/** @type {AbortController | undefined} */
let suggestionRequest;

/**
 * @param {HTMLInputElement} input
 * @param {"team" | "job"} name
 * @returns {Promise<void>}
 */
async function suggestNames(input, name) {
  suggestionRequest?.abort();
  suggestionRequest = new AbortController();
  const search = input.value === query(name) ? "" : input.value;
  const parameters = { search, team: name === "job" ? query("team") : null, limit: MAX_SUGGESTIONS };
  try {
    const response = await call("GET", `/${name}s`, { query: parameters, signal: suggestionRequest.signal });
    /** @type {Suggestion[]} */
    const rows = await response.json();
    const options = rows.map((row) => h("option", { value: row[name] }, row.jobs && count(row.jobs, "job")));
    patch(input.list, options);
  } catch {
    // The field works without suggestions, and the page reports an unreachable server.
  }
}

/**
 * @param {string} label
 * @param {string} name The URL parameter.
 * @param {Record<string, unknown>} attributes
 * @param {Element} [suggestions]
 * @returns {Element} A labelled field, with a button that removes the filter.
 */
export function renderFilter(label, name, attributes, suggestions) {
  /** @type {(event: InputEvent) => void} */
  const onchange = ({ currentTarget: input }) => {
    if (input.reportValidity()) setListFilters({ [name]: input.value.trim() });
  };

  /** @type {(event: InputEvent) => void} */
  const removeFilter = ({ currentTarget }) => {
    const input = /** @type {HTMLInputElement} */ (currentTarget.parentElement?.querySelector("input"));
    input.value = "";
    input.focus();
    setListFilters({ [name]: "" });
  };

  const removal = { type: "button", "aria-label": `Remove the filter “${label}”`, onclick: removeFilter };
  return h(
    `div.filter.${query(name) && "active"}`,
    h("label", label, h("input", { name, value: query(name), onchange, ...attributes })),
    suggestions,
    query(name) && h("button", removal, "×"),
  );
}

/**
 * @param {string} label
 * @param {"team" | "job"} name
 * @returns {Element}
 */
export function renderNameFilter(label, name) {
  /** @type {(event: InputEvent) => void} */
  const suggest = ({ currentTarget }) => void suggestNames(currentTarget, name);
  const id = `${name}-suggestions`;
  const attributes = {
    list: id,
    placeholder: `All ${name}s`,
    autocomplete: "off",
    pattern: name === "job" ? "\\s*[\\w\\-]+(\\.[\\w\\-]+)*\\s*" : "\\s*[\\w\\-]+\\s*",
    title: `The full name of a ${name}`,
    oninput: suggest,
    onclick: suggest,
  };
  return renderFilter(label, name, attributes, h("datalist", { id, "data-own": true }));
}

/**
 * @param {string} label
 * @param {string} name
 * @returns {Element}
 */
export function renderDateFilter(label, name) {
  return renderFilter(label, name, { type: "date" });
}
