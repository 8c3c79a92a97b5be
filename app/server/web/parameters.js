// @ts-check
// The parameters of a job or of a run.

import { h } from "./dom.js";
import { card } from "./parts.js";

/**
 * @typedef {object} ParameterSpec
 * @property {string} name
 * @property {string} type
 * @property {string[]} choices
 * @property {string | null} description
 * @property {boolean} is_required
 */

/** More choices would hide the other parameters. A dialog lists all of them. */
const MAX_LISTED_CHOICES = 8;

/** @type {(spec: ParameterSpec) => string} */
function describeValues({ type, choices }) {
  if (choices.length > MAX_LISTED_CHOICES) return `one of ${choices.length} choices`;
  return choices.length > 0 ? `one of ${choices.join(", ")}` : type;
}

/**
 * @param {string} title
 * @param {Record<string, string>} parameters
 * @param {ParameterSpec[]} [specs]
 * @returns {Element | false} False if `parameters` is empty.
 */
export function renderParameterCard(title, parameters, specs = []) {
  const entries = Object.entries(parameters).map(([name, value]) => {
    const spec = specs.find((each) => each.name === name);
    const placeholder = h("span.faint", spec?.is_required ? "(required)" : "(empty)");
    return [
      h("dt", name, spec && ` · ${describeValues(spec)}`),
      h(
        "dd",
        value === "" ? placeholder : h("code.long-value", { tabindex: 0 }, value),
        spec?.description && h("span.parameter-description", spec.description),
      ),
    ];
  });
  return entries.length > 0 && card(title, h("dl.padded.parameters", entries));
}
