// @ts-check
// Keeps a dialog's preview consistent with its form.

import { h, patch } from "../dom.js";

/** Longer than the interval between keystrokes, so that typing sends one request. */
const INPUT_DELAY_MILLISECONDS = 200;

/**
 * @param {HTMLFormElement} form The preview is inserted before its `role=alert` element.
 * @param {(values: Record<string, FormDataEntryValue>) => Promise<unknown>} renderPreview
 * @param {(error: Error) => unknown} renderError
 * @returns {void}
 */
export function attachPreview(form, renderPreview, renderError) {
  const element = h("div.preview", { role: "status" }, h("p.faint", "Loading the preview…"));
  let [version, timer] = [0, 0];

  /** @type {() => Promise<void>} */
  const updatePreview = async () => {
    const requestVersion = version;
    const values = Object.fromEntries(new FormData(form));
    const isValid = form.matches(":valid");
    const content = isValid && (await renderPreview(values).catch((error) => h("p.notice.bad", renderError(error))));
    if (requestVersion !== version) return;
    patch(element, content);
    element.ariaBusy = "false";
  };

  /** @type {(delay: number) => void} */
  const scheduleUpdate = (delay) => {
    version++;
    element.ariaBusy = "true";
    clearTimeout(timer);
    timer = setTimeout(updatePreview, delay);
  };

  form.querySelector(":scope > [role=alert]")?.before(element);
  form.addEventListener("input", () => scheduleUpdate(INPUT_DELAY_MILLISECONDS));
  scheduleUpdate(0);
}
