// @ts-check
// A week's load, with a row for each day and a cell for each hour of the selected time zone.

import { h } from "../dom.js";
import { DAY, day, HOUR, MINUTE, number, zoneOffset } from "../format.js";

/** The time that each point of a forecast covers. Every UTC offset is a multiple of it. */
const POINT_MILLISECONDS = 15 * MINUTE;

/**
 * @typedef {object} DayPeaks
 * @property {number} time An instant in that day.
 * @property {(number | null)[]} hourPeaks `null` for an hour that is outside the week, or that daylight saving time skips.
 */

/**
 * An hour that daylight saving time repeats has the higher of its two peaks.
 * @param {number} from An instant in the first point.
 * @param {number[]} points
 * @returns {DayPeaks[]}
 */
export function groupPeaksByDay(from, points) {
  /** @type {Map<number, DayPeaks>} */
  const days = new Map();
  for (const [index, value] of points.entries()) {
    const time = (Math.floor(from / POINT_MILLISECONDS) + index) * POINT_MILLISECONDS;
    const localTime = time + zoneOffset(time);
    const [dayNumber, hour] = [Math.floor(localTime / DAY), Math.floor((localTime % DAY) / HOUR)];
    const peaks = days.get(dayNumber) ?? { time, hourPeaks: Array(24).fill(null) };
    peaks.hourPeaks[hour] = Math.max(peaks.hourPeaks[hour] ?? 0, value);
    days.set(dayNumber, peaks);
  }
  return [...days.values()];
}

/**
 * @param {string} label
 * @param {DayPeaks[]} days
 * @param {{ low: number, high: number, unit: string }} scale The values of the lightest and the darkest cell.
 * @returns {Element}
 */
export function renderHeatMap(label, days, { low, high, unit }) {
  /** @type {(peaks: DayPeaks) => unknown} */
  const renderDay = ({ time, hourPeaks }) => {
    const dayName = day(time);
    const cells = hourPeaks.map((peak, hour) => {
      if (peak === null) return h("i.outside");
      const heat = Math.round((100 * (peak - low)) / (high - low || 1));
      const title = `${dayName}, ${`${hour}`.padStart(2, "0")}:00: up to ${number(peak)} ${unit}`;
      return h("i", { style: `--heat: ${heat}%`, title });
    });
    return [h("span", dayName), cells];
  };
  const hourLabels = Array.from({ length: 24 }, (_, hour) => h("span", hour % 3 ? "" : `${hour}`));
  return h("div.heat.padded", { role: "img", "aria-label": label }, h("span"), hourLabels, days.map(renderDay));
}
