// @ts-check
// A part of a page whose data may take seconds to compute. The rest of the page is drawn without waiting for it.

import { h } from "./dom.js";
import { formatError } from "./errors.js";
import { sentence } from "./format.js";
import { getPageSignal, redraw } from "./router.js";
import { runWithSignal } from "./shell/requests.js";

/** A cached response arrives within this time, so that the page is drawn once. */
const MAX_WAIT_MILLISECONDS = 80;

/**
 * Has at most one pending request, because a browser has only six connections to a server. Only leaving the page aborts
 * that request, so that a poll or a keystroke does not restart the server's computation.
 * @template Value
 */
export class Section {
  /** @type {Value | undefined} */
  value;
  /** @type {Error | undefined} */
  error;
  /** Resolves when the latest request has succeeded or failed. */
  #completion = Promise.resolve();
  #signal = getPageSignal();
  #parameterPrefixes;
  #subject = "";
  /** The request key of `value` or `error`. */
  #resultKey = "";
  /** @type {(() => Promise<Value>) | undefined} */
  #pendingFetch;
  #needsRedraw = false;

  /** @param {string[]} parameterPrefixes The prefixes of the URL parameters on which the value depends. */
  constructor(...parameterPrefixes) {
    this.#parameterPrefixes = parameterPrefixes;
  }

  /**
   * Resolves when `fetchValue` has settled, or after `MAX_WAIT_MILLISECONDS`. In that case the page is redrawn later.
   * @param {() => Promise<Value>} fetchValue If a request is pending, it is called after that, and only if the key has changed.
   * @param {string} subject The previous value is shown during the request only if it has the same subject.
   * @returns {Promise<void>}
   */
  async loadValue(fetchValue, subject = "") {
    if (subject !== this.#subject) [this.#subject, this.value, this.error] = [subject, undefined, undefined];
    const wasPending = this.isPending();
    this.#pendingFetch = fetchValue;
    if (!wasPending) this.#completion = this.#fetchCurrentValue();
    await Promise.race([this.#completion, new Promise((resolve) => setTimeout(resolve, MAX_WAIT_MILLISECONDS))]);
    this.#needsRedraw = this.isPending();
  }

  /** @returns {string} Identifies the subject, and the section's parameters in the current URL. */
  #getRequestKey() {
    const parameters = [...new URLSearchParams(location.search)];
    const ownParameters = parameters.filter(([name]) => this.#parameterPrefixes.some((each) => name.startsWith(each)));
    return JSON.stringify([this.#subject, ownParameters.sort()]);
  }

  /** @returns {Promise<void>} */
  async #fetchCurrentValue() {
    while (this.#pendingFetch && !this.#signal.aborted) {
      const key = this.#getRequestKey();
      const result = await runWithSignal(this.#signal, this.#pendingFetch).then(
        (value) => ({ value, error: undefined }),
        (error) => ({ value: undefined, error }),
      );
      if (key !== this.#getRequestKey()) continue;
      [this.value, this.error, this.#resultKey, this.#pendingFetch] = [result.value, result.error, key, undefined];
    }
    if (this.#needsRedraw && !this.#signal.aborted) redraw();
    this.#needsRedraw = false;
  }

  /** @returns {boolean} */
  isPending() {
    return this.#pendingFetch !== undefined;
  }

  /**
   * The rows of previous parameters are dimmed. An error or an empty list of those would be false, and is not shown.
   * @param {(value: Value) => unknown} renderValue
   * @param {string} pendingText
   * @returns {Element} The value, the error or `pendingText`.
   */
  renderContent(renderValue, pendingText = "Loading…") {
    const isOutdated = this.#resultKey !== this.#getRequestKey();
    const content = this.error
      ? h("p.empty.section-error", { role: "alert" }, sentence(formatError(this.error)))
      : this.value !== undefined && renderValue(this.value);
    const element = h("div.section-content", { "aria-busy": `${isOutdated}` }, content);
    const isKnown = content && !(isOutdated && element.querySelector(".empty"));
    return isKnown ? element : h("p.empty", { "data-pending": true }, pendingText);
  }
}
