// Tests the log viewer's parser, line wrapping and search, which need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { MatchIndex } from "../../app/server/web/log/match-index.js";
import { RowIndex } from "../../app/server/web/log/row-index.js";
import { applySgr, DEFAULT_STYLE, formatStyle } from "../../app/server/web/log/sgr.js";
import { TerminalBuffer } from "../../app/server/web/log/terminal.js";

/** Returns a seeded generator of integers from 0 up to `limit`, exclusive. */
function createRandom(seed) {
  let state = seed;
  return (limit) => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return Math.floor((state / 2 ** 32) * limit);
  };
}

function parseLog(content) {
  const buffer = new TerminalBuffer();
  buffer.writeBytes(Buffer.from(content));
  return buffer;
}

const getText = (buffer) => buffer.getText(0, buffer.length);
const listStyles = (buffer) =>
  Array.from(buffer.styleIndexes.subarray(0, buffer.length), (index) => buffer.styles[index]);

test("displays text as a terminal does", () => {
  for (const [content, expected] of [
    ["a\r\nb\r\n", "a\nb\n"],
    [" 10%\r 55%\r100%\ndone", "100%\ndone"],
    ["downloading\rok", "okwnloading"],
    ["downloading\r\x1b[Kok", "ok"],
    ["downloading\x1b[2K\x1b[1Gok", "ok"],
    ["a\n\b\b|\b/", "a\n/"],
    ["\x1b[?25l\x1b[2Ja\x1b[1A\x1b(Bb\x1b7\0\x07\tc", "ab\tc"],
    ["\x1b]0;title\x07a\x1b]8;;https://example.com\x1b\\b", "ab"],
    ["\x1b]0;unterminated\na\x1b[31\nb", "\na\nb"],
    [`\x1b[${"1;".repeat(1_000)}ma`, "a"],
    [[0x61, 0xff, 0x62], "a\ufffdb"],
  ]) {
    assert.equal(getText(parseLog(content)), expected, JSON.stringify(content));
  }
});

test("converts SGR sequences to CSS", () => {
  for (const [parameters, expected] of [
    ["1;31", "color: #f26d6d; font-weight: bold"],
    ["1;31;", ""],
    ["1;3;92;22;39", "font-style: italic"],
    ["38;5;208;4", "color: #ff8700; text-decoration: underline"],
    ["38;5;250", "color: #bcbcbc"],
    ["38;2;0;200;100;48;5;17", "color: #00c864; background: #00005f"],
    ["38:2::0:200:100;4:3;4:0", "color: #00c864"],
    ["7", "color: #11141b; background: #d9dde7"],
    ["58;5;1", ""],
    ["38;5;256", ""],
    ["38;2;1", ""],
  ]) {
    assert.equal(formatStyle(listStyles(parseLog(`\x1b[${parameters}ma`))[0]), expected, parameters);
  }
});

test("makes every pair of colours readable", () => {
  const computeLuminance = (color) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => {
      const value = Number.parseInt(color.slice(2 * index, 2 * index + 2), 16) / 255;
      return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    }, 0);
  const random = createRandom(1);
  for (let index = 0; index < 2_000; index++) {
    const parameters = `${random(8)};38;5;${random(256)}${index % 2 ? `;48;5;${random(256)}` : ""}`;
    const css = formatStyle(applySgr(DEFAULT_STYLE, parameters));
    const colors = [css.match(/color: #(\w+)/)?.[1] ?? "d9dde7", css.match(/background: #(\w+)/)?.[1] ?? "11141b"];
    const luminances = colors.map((color) => computeLuminance(color) + 0.05);
    assert.ok(Math.max(...luminances) / Math.min(...luminances) >= 4.5, `${parameters}: ${css}`);
  }
});

const TEXTS = ["a", "aab", "A.", "é", "日本語", "😀", "\t", "a".repeat(40)];
const SGR_PARAMETERS = ["", "1", "31", "44", "38;5;99", "38;2;1;2;3"];
const DROPPED_SEQUENCES = ["\x1b[?25h", "\x1b[2A", "\x1b]0;é\x07", "\x1b]8;;x\x1b\\", "\x1b(B", "\0"];

/** Generates a log, and its expected cells, from a model that executes whole commands instead of parsing them. */
function generateLog(random) {
  const choose = (values) => values[random(values.length)];
  const [lines, parts] = [[[]], []];
  let [column, style] = [0, DEFAULT_STYLE];
  for (let commandCount = random(1_000); commandCount > 0; commandCount--) {
    const [line, command] = [lines.at(-1), random(12)];
    if (command < 5) {
      parts.push(choose(TEXTS));
      for (const codeUnit of parts.at(-1).split("")) line[column++] = { codeUnit, style };
    } else if (command < 7) {
      parts.push(choose(["\n", "\r\n"]));
      line.push({ codeUnit: "\n", style: DEFAULT_STYLE });
      [lines[lines.length], column] = [[], 0];
    } else if (command === 7) {
      parts.push(choose(["\r", "\b"]));
      column = parts.at(-1) === "\r" ? 0 : Math.max(0, column - 1);
    } else if (command === 8) {
      parts.push("\x1b[K");
      line.length = column;
    } else if (command === 9) {
      parts.push(choose(DROPPED_SEQUENCES));
    } else {
      const parameters = choose(SGR_PARAMETERS);
      parts.push(`\x1b[${parameters}m`);
      style = applySgr(style, parameters);
    }
  }
  return { bytes: Buffer.from(parts.join("")), cells: lines.flat() };
}

test("parses, wraps and searches a log regardless of its chunk boundaries", () => {
  const random = createRandom(2);
  for (let caseIndex = 0; caseIndex < 100; caseIndex++) {
    const { bytes, cells } = generateLog(random);
    const buffer = new TerminalBuffer();
    const [rows, matches] = [new RowIndex(buffer, 16), new MatchIndex(buffer, ["aa", "a.", "É"][caseIndex % 3])];
    for (let start = 0, end = 0; start < bytes.length; start = end) {
      end = start + 1 + random(caseIndex % 2 ? 3 : 200);
      const firstChangedOffset = buffer.writeBytes(bytes.subarray(start, end));
      rows.updateRows(firstChangedOffset);
      matches.updateMatches(firstChangedOffset);
    }
    // Overwriting half of an emoji leaves a lone surrogate.
    const text = cells
      .map((cell) => cell.codeUnit)
      .join("")
      .toWellFormed();
    assert.equal(getText(buffer), text);
    assert.deepEqual(
      listStyles(buffer),
      cells.map((cell) => cell.style),
    );

    const pattern = new RegExp(RegExp.escape(matches.searchText), "gi");
    assert.deepEqual(
      matches.offsets,
      Array.from(text.matchAll(pattern), (match) => match.index),
    );

    const actualRows = Array.from({ length: rows.rowCount }, (_, index) => rows.listRows(index, index + 1)[0]);
    assert.deepEqual(actualRows, new RowIndex(buffer, 16).listRows(0, Infinity));
    assert.equal(actualRows.map(({ start, end }) => buffer.getText(start, end)).join(""), text);
    assert.equal(actualRows.at(-1)?.lineNumber ?? 0, buffer.countLines());
    for (const [index, { start, end }] of actualRows.entries()) {
      assert.match(text.slice(start, end), /^[^\n]{0,16}\n?$/u);
      assert.equal(rows.findRowIndex(start + random(end - start)), index);
    }
  }
});

test("parses arbitrary bytes without losing the lines that follow", () => {
  const random = createRandom(3);
  const alphabet = Buffer.from("\x1b\x1b[[]];:0123589mKG\r\b\x07é😀");
  for (let caseIndex = 0; caseIndex < 2_000; caseIndex++) {
    const noise = Array.from({ length: random(40) }, () => alphabet[random(alphabet.length)]);
    const buffer = parseLog([...noise, ...Buffer.from("\nend")]);
    assert.match(getText(buffer), /^\P{Cc}*\nend$/u);
    assert.doesNotMatch(listStyles(buffer).map(formatStyle).join(), /NaN|undefined|#-/);
  }
});
