// @ts-check
// Converts the bytes of a log to the text and styles that a terminal would display.

import { applySgr, DEFAULT_STYLE } from "./sgr.js";

export const [TAB, LINE_FEED] = [0x09, 0x0a];
const [BELL, BACKSPACE, CARRIAGE_RETURN, ESCAPE] = [0x07, 0x08, 0x0d, 0x1b];

/** The parser's states: text, after `ESC`, after `ESC (` and the like, after `ESC [`, and in a string such as a window title. */
const [GROUND, ESCAPE_START, ESCAPE_INTERMEDIATE, CONTROL_SEQUENCE, CONTROL_STRING] = [0, 1, 2, 3, 4];

/** Longer parameters are ignored. A sequence that sets two RGB colours and every flag has about 50 characters. */
const MAX_PARAMETER_LENGTH = 256;

const UTF_16_DECODER = new TextDecoder("utf-16le", { ignoreBOM: true });

/**
 * The cursor moves only within the last line, so all earlier lines are final.
 * Text is stored in typed arrays, so that overwriting a character of a long line takes constant time.
 */
export class TerminalBuffer {
  /** The text in UTF-16, up to `length`. It has no control characters other than tabs and line feeds. */
  codeUnits = new Uint16Array(0);
  /** For each code unit, an index into `styles`. */
  styleIndexes = new Uint32Array(0);
  styles = [DEFAULT_STYLE];
  length = 0;

  #decoder = new TextDecoder();
  #state = GROUND;
  #parameters = "";
  #styleIndex = 0;
  /** The style that results from a style and SGR parameters. Most logs repeat a few such transitions. */
  #styleTransitions = [new Map()];
  #styleIndexesByKey = new Map([[Object.values(DEFAULT_STYLE).join(), 0]]);
  #lineCount = 0;
  #lineStart = 0;
  #cursor = 0;
  #firstChangedOffset = 0;

  /** @returns {number} */
  countLines() {
    return this.#lineCount + (this.length > this.#lineStart ? 1 : 0);
  }

  /** @type {(start: number, end: number) => string} */
  getText(start, end) {
    return UTF_16_DECODER.decode(this.codeUnits.subarray(start, end));
  }

  /**
   * @param {Uint8Array} bytes The next chunk, which may end within an escape sequence or a character.
   * @returns {number} An offset before which the text is unchanged.
   */
  writeBytes(bytes) {
    const text = this.#decoder.decode(bytes, { stream: true });
    this.#reserveCapacity(this.length + text.length);
    this.#firstChangedOffset = this.#cursor;
    for (let index = 0; index < text.length; index++) {
      const code = text.charCodeAt(index);
      if (this.#state === GROUND || !this.#continueSequence(code)) this.#writeCodeUnit(code);
    }
    return this.#firstChangedOffset;
  }

  /** @param {number} capacity */
  #reserveCapacity(capacity) {
    if (capacity <= this.codeUnits.length) return;
    const { codeUnits, styleIndexes } = this;
    this.codeUnits = new Uint16Array(Math.ceil(1.5 * capacity));
    this.codeUnits.set(codeUnits);
    this.styleIndexes = new Uint32Array(this.codeUnits.length);
    this.styleIndexes.set(styleIndexes);
  }

  /** @param {number} code */
  #writeCodeUnit(code) {
    if ((code >= 0x20 && code < 0x7f) || code >= 0xa0 || code === TAB) {
      this.styleIndexes[this.#cursor] = this.#styleIndex;
      this.codeUnits[this.#cursor++] = code;
      if (this.#cursor > this.length) this.length = this.#cursor;
    } else if (code === LINE_FEED) {
      this.styleIndexes[this.length] = 0;
      this.codeUnits[this.length++] = code;
      this.#lineStart = this.#cursor = this.length;
      this.#lineCount++;
    } else if (code === CARRIAGE_RETURN) {
      this.#moveCursor(this.#lineStart);
    } else if (code === BACKSPACE) {
      this.#moveCursor(this.#cursor - 1);
    } else if (code === ESCAPE) {
      this.#state = ESCAPE_START;
    }
  }

  /** @param {number} offset */
  #moveCursor(offset) {
    this.#cursor = Math.min(Math.max(offset, this.#lineStart), this.length);
    this.#firstChangedOffset = Math.min(this.#firstChangedOffset, this.#cursor);
  }

  /**
   * @param {number} code
   * @returns {boolean} Whether `code` is part of the sequence. Otherwise the sequence is dropped. A line feed is part of no
   * sequence, so that an unterminated one cannot hide the rest of the log.
   */
  #continueSequence(code) {
    const state = this.#state;
    this.#state = GROUND;
    if (state === CONTROL_STRING) {
      const isEnd = code === BELL || code === ESCAPE || code === LINE_FEED;
      if (!isEnd) this.#state = CONTROL_STRING;
      return !isEnd;
    }
    if (code < 0x20 || code > 0x7e) return false;
    const character = String.fromCharCode(code);
    if (state === CONTROL_SEQUENCE) {
      if (code < 0x40) this.#state = CONTROL_SEQUENCE;
      if (this.#parameters.length > MAX_PARAMETER_LENGTH) return true;
      if (code < 0x40) this.#parameters += character;
      else this.#executeSequence(character, this.#parameters);
    } else if (code < 0x30) {
      this.#state = ESCAPE_INTERMEDIATE;
    } else if (state === ESCAPE_START && character === "[") {
      this.#state = CONTROL_SEQUENCE;
      this.#parameters = "";
    } else if (state === ESCAPE_START && "]PX^_".includes(character)) {
      this.#state = CONTROL_STRING;
    }
    return true;
  }

  /**
   * Executes the sequences that set a style, or with which progress bars redraw their line.
   * @param {string} command
   * @param {string} parameters
   */
  #executeSequence(command, parameters) {
    if (/[^\d;:]/.test(parameters)) return;
    if (command === "m") {
      this.#styleIndex = this.#findNextStyleIndex(parameters);
    } else if (command === "G") {
      this.#moveCursor(this.#lineStart + (Number(parameters) || 1) - 1);
    } else if (command === "K" && parameters !== "1") {
      if (parameters === "2") this.#moveCursor(this.#lineStart);
      this.length = this.#cursor;
    }
  }

  /** @type {(parameters: string) => number} */
  #findNextStyleIndex(parameters) {
    const transitions = this.#styleTransitions[this.#styleIndex];
    if (!transitions.has(parameters)) {
      const style = applySgr(this.styles[this.#styleIndex], parameters);
      const key = Object.values(style).join();
      if (!this.#styleIndexesByKey.has(key)) {
        this.#styleIndexesByKey.set(key, this.styles.length);
        this.styles.push(style);
        this.#styleTransitions.push(new Map());
      }
      transitions.set(parameters, this.#styleIndexesByKey.get(key));
    }
    return transitions.get(parameters);
  }
}
