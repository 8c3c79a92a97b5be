// @ts-check
// Wraps the lines of a log into rows of equal height, so that any row can be drawn without laying out those before it.

import { countValuesBelow } from "./binary-search.js";
import { LINE_FEED, TAB } from "./terminal.js";

/** Only the first of this many rows is stored, because a log of 16 MiB can have 16 million rows. */
const ROWS_PER_CHECKPOINT = 64;
const TAB_COLUMNS = 8;
/** The first of the 1,024 code units that begin a surrogate pair. */
const HIGH_SURROGATE = 0xd800;

/**
 * @typedef {object} Row
 * @property {number} start The offset of its first code unit.
 * @property {number} end The offset after its last code unit, which may be a line feed.
 * @property {number} lineNumber
 */

/**
 * @param {number} code
 * @param {number} column
 * @returns {number} An estimate, in columns. A row that turns out wider can be scrolled horizontally.
 */
function getWidth(code, column) {
  if (code === TAB) return TAB_COLUMNS - (column % TAB_COLUMNS);
  // East Asian scripts begin at U+2E80. An emoji is two surrogates.
  return code < 0x2e80 || (code >= HIGH_SURROGATE && code <= 0xdfff) ? 1 : 2;
}

export class RowIndex {
  rowCount = 0;
  #buffer;
  #checkpointOffsets = [0];
  #checkpointLineNumbers = [1];

  /**
   * @param {import("./terminal.js").TerminalBuffer} buffer
   * @param {number} columnCount At least the width of a tab.
   */
  constructor(buffer, columnCount) {
    this.#buffer = buffer;
    this.columnCount = columnCount;
    this.updateRows(0);
  }

  /** @param {number} firstChangedOffset */
  updateRows(firstChangedOffset) {
    const [offsets, lineNumbers] = [this.#checkpointOffsets, this.#checkpointLineNumbers];
    offsets.length = lineNumbers.length = Math.max(1, countValuesBelow(offsets, firstChangedOffset));
    this.rowCount = (offsets.length - 1) * ROWS_PER_CHECKPOINT;
    this.#visitRows(offsets.length - 1, (index, start, _, lineNumber) => {
      if (index === offsets.length * ROWS_PER_CHECKPOINT) {
        offsets.push(start);
        lineNumbers.push(lineNumber);
      }
      this.rowCount = index + 1;
      return true;
    });
  }

  /** @type {(firstIndex: number, endIndex: number) => Row[]} */
  listRows(firstIndex, endIndex) {
    /** @type {Row[]} */
    const rows = [];
    this.#visitRows(Math.floor(firstIndex / ROWS_PER_CHECKPOINT), (index, start, end, lineNumber) => {
      if (index >= firstIndex && index < endIndex) rows.push({ start, end, lineNumber });
      return index < endIndex;
    });
    return rows;
  }

  /** @type {(offset: number) => number} */
  findRowIndex(offset) {
    let rowIndex = 0;
    this.#visitRows(countValuesBelow(this.#checkpointOffsets, offset + 1) - 1, (index, _, end) => {
      rowIndex = index;
      return end <= offset;
    });
    return rowIndex;
  }

  /**
   * @param {number} checkpointIndex
   * @param {(index: number, start: number, end: number, lineNumber: number) => boolean} visitRow Returns whether to continue.
   */
  #visitRows(checkpointIndex, visitRow) {
    const { codeUnits, length } = this.#buffer;
    let start = this.#checkpointOffsets[checkpointIndex];
    let lineNumber = this.#checkpointLineNumbers[checkpointIndex];
    for (let index = checkpointIndex * ROWS_PER_CHECKPOINT; start < length; index++) {
      const end = this.#findRowEnd(start);
      if (!visitRow(index, start, end, lineNumber)) return;
      if (codeUnits[end - 1] === LINE_FEED) lineNumber++;
      start = end;
    }
  }

  /** @type {(start: number) => number} */
  #findRowEnd(start) {
    const { codeUnits, length } = this.#buffer;
    for (let offset = start, column = 0; offset < length; offset++) {
      if (codeUnits[offset] === LINE_FEED) return offset + 1;
      column += getWidth(codeUnits[offset], column);
      // A surrogate pair is never split.
      if (column > this.columnCount) return (codeUnits[offset - 1] & 0xfc00) === HIGH_SURROGATE ? offset - 1 : offset;
    }
    return length;
  }
}
