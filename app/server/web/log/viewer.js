// @ts-check
// The log viewer. It is a custom element that fetches and draws its log itself, so that a large log delays no other part of the
// page, and a redraw of the page leaves its scroll position, search and text selection intact.

import { call, path } from "../api.js";
import { h, patch } from "../dom.js";
import { count, number, sentence } from "../format.js";
import { button } from "../parts.js";
import { LogScreen } from "./screen.js";

/** Half the page's refresh interval, because a request for new output is cheap. */
const POLL_MILLISECONDS = 1_000;
/** A request for an unavailable log occupies the server until its request to the worker times out. */
const RETRY_MILLISECONDS = 5_000;

/** @type {(milliseconds: number) => Promise<void>} */
const waitFor = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

class LogViewer extends HTMLElement {
  static observedAttributes = ["data-source"];

  #screen = new LogScreen();
  #searchField = h("input", {
    type: "search",
    placeholder: "Search the log",
    "aria-label": "Search the log",
    oninput: () => this.#startSearch(),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter") this.#selectMatch(event.shiftKey ? -1 : 1);
    },
  });
  #controls = h("div.row.log-controls");
  #message = h("p.log-message", { role: "status" });
  #resizeObserver = new ResizeObserver(() => this.#scheduleDraw());
  #abortController = new AbortController();
  #isDrawScheduled = false;

  /** The number of bytes of the log that have been received. */
  #byteCount = 0;
  #hasResponse = false;
  /** Whether the screen has the end of the output from history, because the log is unavailable. */
  #showsTail = false;
  #errorMessage = "";

  connectedCallback() {
    this.replaceChildren(
      h("div.row.log-toolbar", this.#searchField, this.#controls),
      this.#message,
      this.#screen.element,
    );
    this.#openLog();
  }

  disconnectedCallback() {
    this.#abortController.abort();
    this.#resizeObserver.disconnect();
  }

  attributeChangedCallback() {
    if (this.isConnected) this.#openLog();
  }

  /** @returns {{ route: string, query: Record<string, string> }} */
  #getSource() {
    return JSON.parse(this.dataset.source ?? "");
  }

  #openLog() {
    this.#abortController.abort();
    this.#abortController = new AbortController();
    [this.#byteCount, this.#hasResponse, this.#errorMessage] = [0, false, ""];
    this.#clearScreen();
    this.#drawControls();
    // The other attributes of the same redraw may not have been set yet.
    const { signal } = this.#abortController;
    queueMicrotask(() => this.#runFetchLoop(signal));
  }

  #clearScreen() {
    const screen = new LogScreen();
    this.#screen.element.replaceWith(screen.element);
    [this.#screen, this.#showsTail] = [screen, false];
    // This forces a layout, which an empty search does not need: the resize observer schedules the first draw.
    if (this.#searchField.value) screen.setSearchText(this.#searchField.value);
    screen.element.addEventListener("scroll", () => this.#drawControls());
    this.#resizeObserver.disconnect();
    this.#resizeObserver.observe(screen.element);
  }

  /** @param {AbortSignal} signal */
  async #runFetchLoop(signal) {
    while (!signal.aborted) {
      // The log is complete only if the attempt had finished before the request.
      const [isFinished, offset] = [this.hasAttribute("data-finished"), this.#byteCount];
      const error = await this.#fetchNewBytes(signal).catch((/** @type {Error} */ error) => error);
      if (signal.aborted) return;
      [this.#hasResponse, this.#errorMessage] = [true, error?.message ?? ""];
      if (error && this.#screen.buffer.length === 0 && this.dataset.tail) {
        this.#screen.writeBytes(new TextEncoder().encode(this.dataset.tail));
        this.#showsTail = true;
      }
      this.#scheduleDraw();
      if (error) await waitFor(RETRY_MILLISECONDS);
      else if (!isFinished) await waitFor(POLL_MILLISECONDS);
      else if (this.#byteCount === offset) return;
      while (document.hidden && !signal.aborted) await waitFor(POLL_MILLISECONDS);
    }
  }

  /** @type {(signal: AbortSignal) => Promise<undefined>} */
  async #fetchNewBytes(signal) {
    const { route, query } = this.#getSource();
    const response = await call("GET", route, { query: { ...query, offset: this.#byteCount }, signal });
    const reader = /** @type {ReadableStream<Uint8Array>} */ (response.body).getReader();
    for (let chunk = await reader.read(); !chunk.done && !signal.aborted; chunk = await reader.read()) {
      if (this.#showsTail) this.#clearScreen();
      this.#byteCount += chunk.value.length;
      this.#screen.writeBytes(chunk.value);
      this.#scheduleDraw();
    }
  }

  #startSearch() {
    this.#screen.setSearchText(this.#searchField.value);
    this.#selectMatch(1);
  }

  /** @param {1 | -1} direction */
  #selectMatch(direction) {
    this.#screen.selectAdjacentMatch(direction);
    this.#drawControls();
  }

  #scheduleDraw() {
    if (this.#isDrawScheduled) return;
    this.#isDrawScheduled = true;
    requestAnimationFrame(() => {
      this.#isDrawScheduled = false;
      if (!this.isConnected) return;
      this.#screen.drawRows();
      this.#drawControls();
    });
  }

  /** @returns {string} */
  #describeContent() {
    const { buffer, matches, selectedMatchIndex } = this.#screen;
    if (!this.#hasResponse) return "Loading…";
    if (!matches.searchText) return count(buffer.countLines(), "line");
    const matchCount = count(matches.offsets.length, "match", "matches");
    return selectedMatchIndex === null ? matchCount : `${number(selectedMatchIndex + 1)} of ${matchCount}`;
  }

  /** @returns {unknown} */
  #describeMissingOutput() {
    const tailNote = this.#showsTail && " Only the last 2 KiB of the output, which history stores, are shown.";
    if (this.#errorMessage) return [sentence(this.#errorMessage), tailNote];
    if (!this.#hasResponse || this.#byteCount > 0) return "";
    return this.hasAttribute("data-finished")
      ? "The attempt wrote no output."
      : "The attempt has written no output yet.";
  }

  #drawControls() {
    const { matches, scroller } = this.#screen;
    const { route, query } = this.#getSource();

    /** @type {(label: string, symbol: string, direction: 1 | -1) => Element} */
    const renderMatchButton = (label, symbol, direction) => {
      const onclick = () => this.#selectMatch(direction);
      const [hidden, disabled] = [!matches.searchText, matches.offsets.length === 0];
      return h("button", { type: "button", title: label, "aria-label": label, hidden, disabled, onclick }, symbol);
    };

    /** @type {(label: string, scroll: () => void) => Element} */
    const renderScrollButton = (label, scroll) =>
      button(label, () => {
        scroll();
        this.#drawControls();
      });

    const isPaused = !scroller.isFollowing && !this.hasAttribute("data-finished");
    const downloadUrl = `/api/v1${route}/download?${new URLSearchParams(query)}`;
    patch(
      this.#controls,
      renderMatchButton("Previous match", "↑", -1),
      renderMatchButton("Next match", "↓", 1),
      h("span.faint.log-count", { role: matches.searchText ? "status" : null }, this.#describeContent()),
      renderScrollButton("Start", () => scroller.scrollToRow(0)),
      renderScrollButton(isPaused ? "Follow" : "End", () => scroller.followEnd()),
      h("a", { href: downloadUrl, download: true, hidden: this.#byteCount === 0 }, "Download"),
    );
    patch(this.#message, h("span", this.#describeMissingOutput()));
  }
}

customElements.define("log-viewer", LogViewer);

/**
 * @param {{ launch: string, task: string, item_index: number | null, attempt: number, output_tail: string | null }} attempt
 * @param {boolean} isFinished Whether the log can no longer grow.
 * @returns {Element} To retain its state, it must have the same position in the page after every redraw.
 */
export function renderLogViewer({ launch, task, item_index, attempt, output_tail }, isFinished) {
  const source = { route: path`/runs/${launch}/log`, query: { task, item_index: item_index ?? 0, attempt } };
  return h("log-viewer", {
    "data-own": true,
    "data-source": JSON.stringify(source),
    "data-finished": isFinished,
    "data-tail": output_tail,
  });
}
