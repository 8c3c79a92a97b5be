// @ts-check
// The chart of past and forecast launches per minute. Both halves count the jobs of the session's teams.

import { get } from "../api.js";
import { bars, timeTicks } from "../charts.js";
import { h } from "../dom.js";
import { formatError } from "../errors.js";
import { count, iso, MINUTE } from "../format.js";
import { card, choices, legend, link } from "../parts.js";
import { go, query, withQuery } from "../router.js";
import { buildMinuteUrl, formatMinute, getSelectedMinute } from "./minute.js";
import { formatScope } from "./scope.js";

/**
 * @typedef {object} PastLaunches
 * @property {number} from
 * @property {(number | null)[]} counts The count of each minute from `from` to the current one, or `null` without history.
 */

/** @typedef {import("../section.js").Section<{ from: string, launches: number[] }>} ForecastSection */

const HOUR_OPTIONS = { 1: "1h", 6: "6h", 24: "24h" };
const DEFAULT_HOURS = "6";
/** A poll reads only this many of the minutes that it already has. It allows for a difference between clocks. */
const REFETCHED_MINUTES = 10;

/** @returns {string} */
const getSelectedHours = () => (Object.hasOwn(HOUR_OPTIONS, query("hours")) ? query("hours") : DEFAULT_HOURS);

/**
 * @param {PastLaunches | undefined} previous The result of the previous poll, whose older minutes are reused.
 * @returns {Promise<PastLaunches>}
 */
export async function fetchPastLaunches(previous) {
  const now = Math.floor(Date.now() / MINUTE) * MINUTE;
  const from = now - 60 * Number(getSelectedHours()) * MINUTE;
  const canReuse = previous && previous.from <= from && previous.from + previous.counts.length * MINUTE <= now + MINUTE;
  const reusedCounts = canReuse ? previous.counts.slice((from - previous.from) / MINUTE, -REFETCHED_MINUTES) : [];
  const range = { from: iso(from + reusedCounts.length * MINUTE), to: iso(now + MINUTE) };
  /** @type {{ launches: number | null }[]} */
  const rows = await get("/launches/minutes", range);
  return { from, counts: [...reusedCounts, ...rows.map((row) => row.launches)] };
}

/**
 * @param {ForecastSection} section
 * @returns {Promise<void>}
 */
export const loadForecastLaunches = (section) => section.loadValue(() => get("/forecast/minutes", { own_teams: true }));

/**
 * @param {(number | null)[]} counts
 * @returns {[start: number, end: number][]} The index ranges in which `counts` is null.
 */
function listGaps(counts) {
  /** @type {[number, number][]} */
  const gaps = [];
  for (const [index, launchCount] of counts.entries()) {
    if (launchCount !== null) continue;
    const lastGap = gaps.at(-1);
    if (lastGap?.[1] === index) lastGap[1] += 1;
    else gaps.push([index, index + 1]);
  }
  return gaps;
}

/**
 * @param {PastLaunches} past
 * @param {ForecastSection} forecast
 * @returns {Element}
 */
export function renderLaunchChart({ from, counts: pastCounts }, forecast) {
  const nowIndex = pastCounts.length - 1;
  /** @type {(index: number) => number} */
  const getMinute = (index) => from + index * MINUTE;
  const forecastOffset = (getMinute(nowIndex + 1) - Date.parse(forecast.value?.from ?? "")) / MINUTE;
  const forecastCounts = Array.from(
    { length: nowIndex - 1 },
    (_, index) => forecast.value?.launches[forecastOffset + index] ?? null,
  );
  const counts = [...pastCounts, ...forecastCounts];
  const values = counts.map((launchCount) => launchCount ?? 0);
  const peakIndex = values.indexOf(Math.max(...values));
  const selectedIndex = (getSelectedMinute() - from) / MINUTE;

  /** @type {(index: number) => string} */
  const describeMinute = (index) => {
    const gapText = index > nowIndex ? "no forecast" : "no history";
    const countText = counts[index] === null ? gapText : count(counts[index], "launch", "launches");
    return `${formatMinute(getMinute(index))}: ${countText}`;
  };
  const chartOptions = {
    label: "Launches in each minute, past and forecast",
    values,
    gaps: listGaps(counts),
    kindOf: (/** @type {number} */ index) => (index === selectedIndex ? "warn" : index > nowIndex ? "coming" : ""),
    describe: describeMinute,
    pick: (/** @type {number} */ index) => go(buildMinuteUrl(getMinute(index))),
    ticks: timeTicks(from, MINUTE, values.length),
    marks: [[nowIndex, "now"], ...(selectedIndex in values ? [[selectedIndex, "▼"]] : [])],
  };

  const selectHours = (/** @type {string} */ hours) => go(withQuery({ hours }));
  const rangeControl = choices("Hours before and after now", HOUR_OPTIONS, getSelectedHours(), selectHours);
  const forecastStatus = forecast.error
    ? h("span.section-error", { role: "alert" }, `No forecast: ${formatError(forecast.error)}.`)
    : !forecast.value && h("span", { "data-pending": true }, "Computing the forecast…");
  const peakLink =
    values[peakIndex] > 0 && link(buildMinuteUrl(getMinute(peakIndex)), `Peak at ${describeMinute(peakIndex)}`);
  const legendEntries = { launched: "", forecast: "coming", ...(pastCounts.includes(null) && { "no history": "gap" }) };
  return card(
    [`Launches per minute of ${formatScope()}`, rangeControl],
    bars(/** @type {Parameters<typeof bars>[0]} */ (/** @type {unknown} */ (chartOptions))),
    h("div.row.pager", legend(legendEntries), forecastStatus || peakLink),
  );
}
