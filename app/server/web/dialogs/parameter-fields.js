// @ts-check
// The controls that set a job's parameters in a dialog.

import { h } from "../dom.js";

/** @import { ParameterSpec } from "../parameters.js" */

/** @type {Record<string, object>} */
const INPUT_ATTRIBUTES = {
  integer: { type: "number", step: 1 },
  number: { type: "number", step: "any" },
  date: { type: "date", min: "1000-01-01", max: "9999-12-31" },
};
const LINE_ENDING = /\r\n?|\n/g;

/**
 * A text area converts every line ending to LF. Each line keeps its ending, and a new line gets that of a neighbour.
 * @param {string} text The value of a text area.
 * @param {string} original The text that it initially had.
 * @returns {string}
 */
function restoreLineEndings(text, original) {
  const [endings, originalLines] = [original.match(LINE_ENDING) ?? ["\n"], original.split(LINE_ENDING)];
  const lines = text.split("\n");
  const firstEditedIndex = lines.findIndex((line, index) => line !== originalLines[index]);
  const addedCount = lines.length - originalLines.length;

  /** @type {(index: number) => string} */
  const getEnding = (index) => {
    const originalIndex = index < firstEditedIndex ? index : Math.max(0, index - addedCount);
    return endings[Math.min(originalIndex, endings.length - 1)];
  };
  return lines.map((line, index) => (index > 0 ? getEnding(index - 1) : "") + line).join("");
}

/**
 * As in a text field, Enter submits a value of one line. Shift+Enter starts a second line.
 * @param {KeyboardEvent & { currentTarget: HTMLTextAreaElement }} event
 * @returns {void}
 */
function submitOnEnter(event) {
  const { key, shiftKey, isComposing, currentTarget: input } = event;
  if (key !== "Enter" || shiftKey || isComposing || input.value.includes("\n")) return;
  event.preventDefault();
  input.form?.requestSubmit();
}

/**
 * @param {string} defaultValue
 * @param {ParameterSpec} spec
 * @returns {{ input: HTMLElement, readValue: () => string }}
 */
function createControl(defaultValue, { type, choices, is_required }) {
  if (type === "boolean" && choices.length === 0 && defaultValue !== "") {
    const input = h("input", { type: "checkbox", checked: defaultValue === "true" });
    return { input, readValue: () => `${input.checked}` };
  }
  const values = type === "boolean" && choices.length === 0 ? ["true", "false"] : choices;
  if (values.length > 0) {
    const input = h(
      "select",
      { required: is_required },
      defaultValue === "" && h("option", { value: "" }, is_required ? "Select a value" : "(empty)"),
      values.map((value) => h("option", { value, selected: value === defaultValue }, value)),
    );
    return { input, readValue: () => input.value };
  }
  if (type in INPUT_ATTRIBUTES) {
    const required = is_required || defaultValue !== "";
    const input = h("input", { ...INPUT_ATTRIBUTES[type], value: defaultValue, required });
    return { input, readValue: () => input.value };
  }
  const attributes = { rows: 1, spellcheck: "false", required: is_required, onkeydown: submitOnEnter };
  // A text area's initial value is its content.
  const input = h("textarea.parameter", attributes, defaultValue);
  return { input, readValue: () => restoreLineEndings(input.value, defaultValue) };
}

/**
 * @param {string} name
 * @param {string} defaultValue
 * @param {ParameterSpec} [spec]
 * @returns {{ name: string, element: Element, readValue: () => string }}
 */
function createField(
  name,
  defaultValue,
  spec = { name, type: "string", choices: [], description: null, is_required: false },
) {
  const { input, readValue } = createControl(defaultValue, spec);
  const description =
    spec.description && h("span.parameter-description", { id: `parameter-${name}` }, spec.description);
  input.ariaLabel = name;
  if (description) input.setAttribute("aria-describedby", description.id);
  const label = spec.is_required ? `${name} (required)` : name;
  const content = input.matches("[type=checkbox]") ? [input, label] : [label, input];
  return { name, element: h("div.parameter-field", h("label.parameter", content), description), readValue };
}

/**
 * @param {Record<string, string>} params The default value of each parameter.
 * @param {ParameterSpec[]} [specs]
 * @returns {{ elements: Element[], readEditedValues: () => Record<string, string> }}
 */
export function createParameterFields(params, specs = []) {
  const specsByName = new Map(specs.map((spec) => [spec.name, spec]));
  const fields = Object.entries(params).map(([name, value]) => createField(name, value, specsByName.get(name)));
  const readEditedValues = () => {
    const values = fields.map(({ name, readValue }) => [name, readValue()]);
    return Object.fromEntries(values.filter(([name, value]) => value !== params[name]));
  };
  return { elements: fields.map(({ element }) => element), readEditedValues };
}
