// @ts-check
// Displays the text of one log, with line numbers and search matches.

import { h } from "../dom.js";
import { MatchIndex } from "./match-index.js";
import { RowIndex } from "./row-index.js";
import { VirtualScroller } from "./scroller.js";
import { formatStyle } from "./sgr.js";
import { LINE_FEED, TerminalBuffer } from "./terminal.js";

const MIN_COLUMN_COUNT = 16;
/** The gutter has room for line numbers of this length from the start, because widening it wraps the log again. */
const MIN_LINE_NUMBER_DIGITS = 4;

/**
 * @typedef {{ text: string, css: string, match: "selected" | "other" | null }} Segment
 * @typedef {{ start: number, lineNumber: number | null, segments: Segment[] }} StyledRow
 */

/**
 * @param {StyledRow} row
 * @returns {Element}
 */
function renderRow({ lineNumber, segments }) {
  const children = segments.map(({ text, css, match }) => {
    if (match) return h("mark", { "aria-current": match === "selected" && "true" }, text);
    return css ? h("span", { style: css }, text) : text;
  });
  return h("span.log-row", { "data-line": lineNumber }, children);
}

export class LogScreen {
  /** An element that is one column wide. */
  #ruler = h("span.log-ruler");
  // Rows are added on every scroll, so they are not announced.
  element = h("div.log-screen", { role: "log", "aria-live": "off", "aria-label": "Log", tabindex: 0 }, this.#ruler);
  buffer = new TerminalBuffer();
  matches = new MatchIndex(this.buffer, "");
  /** @type {number | null} */
  selectedMatchIndex = null;
  scroller = new VirtualScroller(this.element, {
    listRows: (firstIndex, endIndex) => this.#rows.listRows(firstIndex, endIndex).map((row) => this.#styleRow(row)),
    renderRow,
  });

  #rows = new RowIndex(this.buffer, MIN_COLUMN_COUNT);
  /** @type {Map<number, string>} */
  #cssByStyleIndex = new Map();

  /** @param {Uint8Array} bytes They appear at the next call of `drawRows`. */
  writeBytes(bytes) {
    const firstChangedOffset = this.buffer.writeBytes(bytes);
    this.#rows.updateRows(firstChangedOffset);
    this.matches.updateMatches(firstChangedOffset);
    if (this.selectedMatchIndex !== null && this.selectedMatchIndex >= this.matches.offsets.length) {
      this.selectedMatchIndex = null;
    }
  }

  /** Wraps the log again if the width has changed, and keeps the text of the top row in place. */
  drawRows() {
    const gutterColumns = Math.max(MIN_LINE_NUMBER_DIGITS, `${this.buffer.countLines()}`.length) + 3;
    this.element.style.setProperty("--gutter", `${gutterColumns}ch`);
    const totalColumns = Math.floor(this.element.clientWidth / this.#ruler.getBoundingClientRect().width) || 0;
    const columnCount = Math.max(MIN_COLUMN_COUNT, totalColumns - gutterColumns - 1);
    if (columnCount === this.#rows.columnCount) return this.scroller.setRowCount(this.#rows.rowCount);
    const [isFollowing, topRowIndex] = [this.scroller.isFollowing, this.scroller.getTopRowIndex()];
    const [topRow] = this.#rows.listRows(topRowIndex, topRowIndex + 1);
    this.#rows = new RowIndex(this.buffer, columnCount);
    this.scroller.setRowCount(this.#rows.rowCount);
    if (!isFollowing) this.scroller.scrollToRow(this.#rows.findRowIndex(topRow?.start ?? 0));
  }

  /** @param {string} searchText */
  setSearchText(searchText) {
    this.matches = new MatchIndex(this.buffer, searchText);
    this.selectedMatchIndex = null;
    this.drawRows();
  }

  /** @param {1 | -1} direction The search wraps around at either end. */
  selectAdjacentMatch(direction) {
    const { offsets } = this.matches;
    if (offsets.length === 0) return;
    const index = (this.selectedMatchIndex ?? (direction > 0 ? -1 : 0)) + direction;
    this.selectedMatchIndex = (index + offsets.length) % offsets.length;
    this.scroller.scrollToRow(this.#rows.findRowIndex(offsets[this.selectedMatchIndex]), 0.5);
  }

  /** @type {(styleIndex: number) => string} */
  #getCss(styleIndex) {
    const css = this.#cssByStyleIndex.get(styleIndex) ?? formatStyle(this.buffer.styles[styleIndex]);
    this.#cssByStyleIndex.set(styleIndex, css);
    return css;
  }

  /**
   * @param {import("./row-index.js").Row} row
   * @returns {StyledRow} The row, split wherever its style changes or a match begins or ends.
   */
  #styleRow({ start, end, lineNumber }) {
    const { codeUnits, styleIndexes } = this.buffer;
    /** @type {Segment[]} */
    const segments = [];
    for (let offset = start; offset < end;) {
      const [segmentStart, styleIndex, matchIndex] = [
        offset,
        styleIndexes[offset],
        this.matches.findMatchIndex(offset),
      ];
      do offset++;
      while (offset < end && styleIndexes[offset] === styleIndex && this.matches.findMatchIndex(offset) === matchIndex);
      const match = matchIndex === null ? null : matchIndex === this.selectedMatchIndex ? "selected" : "other";
      segments.push({ text: this.buffer.getText(segmentStart, offset), css: this.#getCss(styleIndex), match });
    }
    const startsLine = start === 0 || codeUnits[start - 1] === LINE_FEED;
    return { start, lineNumber: startsLine ? lineNumber : null, segments };
  }
}
