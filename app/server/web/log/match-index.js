// @ts-check
// Finds every occurrence of a text in a log, ignoring case, and keeps the result current as the log changes.

import { countValuesBelow } from "./binary-search.js";

export class MatchIndex {
  /** @type {number[]} The offset of each match, in ascending order. Matches do not overlap. */
  offsets = [];
  #buffer;

  /**
   * @param {import("./terminal.js").TerminalBuffer} buffer
   * @param {string} searchText If it is empty, nothing matches.
   */
  constructor(buffer, searchText) {
    this.#buffer = buffer;
    this.searchText = searchText;
    this.updateMatches(0);
  }

  /** @param {number} firstChangedOffset */
  updateMatches(firstChangedOffset) {
    const { offsets, searchText } = this;
    if (!searchText) return;
    const firstAffectedOffset = Math.max(0, firstChangedOffset - searchText.length + 1);
    offsets.length = countValuesBelow(offsets, firstAffectedOffset);
    const start = Math.max(firstAffectedOffset, (offsets.at(-1) ?? -Infinity) + searchText.length);
    const text = this.#buffer.getText(start, this.#buffer.length);
    const pattern = new RegExp(RegExp.escape(searchText), "gi");
    while (pattern.test(text)) offsets.push(start + pattern.lastIndex - searchText.length);
  }

  /**
   * @param {number} offset
   * @returns {number | null} The index of the match that contains `offset`.
   */
  findMatchIndex(offset) {
    const index = countValuesBelow(this.offsets, offset + 1) - 1;
    return index >= 0 && offset < this.offsets[index] + this.searchText.length ? index : null;
  }
}
