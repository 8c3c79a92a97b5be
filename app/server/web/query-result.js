// @ts-check
// Runs a query of the SQL console, and shows its result. A value is the server's text, unchanged.

import { call } from "./api.js";
import { bars } from "./charts.js";
import { h } from "./dom.js";
import { count, duration, number } from "./format.js";
import { button, card, table } from "./parts.js";

/**
 * @typedef {{ name: string, is_number: boolean }} Column
 * @typedef {(string | null)[]} Row
 * @typedef {{ text: string, columns: Column[], rows: Row[], isTruncated: boolean, elapsedMilliseconds: number }} Result
 */

const MAX_ROWS = 1000;
/** A chart of more rows has vertical bars, of which only some have a label. */
const MAX_LABELLED_BARS = 24;
const MAX_TICK_LENGTH = 24;

/**
 * @param {Record<string, unknown>} body
 * @param {AbortSignal} [signal]
 * @returns {Promise<Blob>}
 */
async function fetchResponseBody(body, signal) {
  const response = await call("POST", "/sql", /** @type {object} */ ({ body, signal, isReadOnly: true }));
  return response.blob().catch(() => {
    throw new Error("the query failed after its first rows: the server's log has the cause");
  });
}

/**
 * @param {string} text
 * @param {AbortSignal} signal
 * @returns {Promise<Result>}
 */
export async function runQuery(text, signal) {
  const startedAt = performance.now();
  const body = await fetchResponseBody({ query: text, format: "cells", limit: MAX_ROWS + 1 }, signal);
  const lines = (await body.text()).trimEnd().split("\n");
  const [columns, ...rows] = lines.map((line) => JSON.parse(line));
  const elapsedMilliseconds = performance.now() - startedAt;
  return { text, columns, rows: rows.slice(0, MAX_ROWS), isTruncated: rows.length > MAX_ROWS, elapsedMilliseconds };
}

/**
 * @param {string} text
 * @param {string} format
 * @returns {Promise<void>}
 */
async function downloadResult(text, format) {
  const href = URL.createObjectURL(await fetchResponseBody({ query: text, format }));
  /** @type {HTMLElement} */ (h("a", { href, download: `stagger.${format}` })).click();
  URL.revokeObjectURL(href);
}

/**
 * @param {string[]} labels
 * @param {number[]} values
 * @param {Row} valueTexts
 * @returns {Element}
 */
function createLabelledBars(labels, values, valueTexts) {
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  /** @type {(length: number) => string} */
  const toPercent = (length) => `${(100 * length) / (high - low)}%`;
  const cells = values.map((value, index) => {
    const style = `left: ${toPercent(Math.min(value, 0) - low)}; width: ${toPercent(Math.abs(value))}`;
    return [h("span", labels[index]), h("div.track", h("i", { style })), h("span", valueTexts[index] ?? "null")];
  });
  return h("div.labelled-bars", cells);
}

/**
 * Plots the first numeric column after the first column, which labels the bars.
 * @param {Result} result
 * @returns {Element | false}
 */
function createChart({ columns, rows }) {
  /** @type {(columnIndex: number) => number[]} */
  const readNumbers = (columnIndex) => rows.map((row) => Number(row[columnIndex]));
  const columnIndex = columns.findIndex(
    (column, index) =>
      index > 0 && column.is_number && readNumbers(index).every(Number.isFinite) && readNumbers(index).some(Boolean),
  );
  if (columnIndex < 0 || rows.length < 2) return false;

  const title = `${columns[columnIndex].name} by ${columns[0].name}`;
  const [labels, values] = [rows.map(([label]) => label ?? "null"), readNumbers(columnIndex)];
  const valueTexts = rows.map((row) => row[columnIndex]);
  if (rows.length <= MAX_LABELLED_BARS) return card(title, createLabelledBars(labels, values, valueTexts));
  const tickIndexes = [1, 3, 5, 7].map((eighth) => Math.floor((rows.length * eighth) / 8));
  const options = {
    label: title,
    values,
    height: 140,
    describe: (/** @type {number} */ index) => `${labels[index]}: ${valueTexts[index]}`,
    scale: (/** @type {number} */ value) => value.toLocaleString("en", { maximumSignificantDigits: 4 }),
    ticks: tickIndexes.map((index) => [index, labels[index].slice(0, MAX_TICK_LENGTH)]),
  };
  return card(title, bars(/** @type {Parameters<typeof bars>[0]} */ (/** @type {unknown} */ (options))));
}

/**
 * @param {Result} result
 * @param {(error: Error) => void} reportDownloadError
 * @returns {(Element | false)[]}
 */
export function createResultCards(result, reportDownloadError) {
  const { text, columns, rows, isTruncated, elapsedMilliseconds } = result;
  const tableColumns = columns.map(({ name, is_number }, index) => [
    name,
    (/** @type {Row} */ row) => row[index] ?? h("span.faint", "null"),
    is_number ? "number" : "",
  ]);
  const size = isTruncated ? `The first ${number(MAX_ROWS)} rows` : count(rows.length, "row");
  const buttons = ["CSV", "Parquet"].map((format) =>
    button(format, () => downloadResult(text, format.toLowerCase()).catch(reportDownloadError)),
  );
  const downloads = h("div.row", h("span.faint", "Run again and download"), buttons);
  const content = h("div.scroll.tall", { tabindex: 0 }, table(tableColumns, rows, "No row matches."));
  return [createChart(result), card([`${size} in ${duration(elapsedMilliseconds)}`, downloads], content)];
}
