// @ts-check
// The peaks and heat maps of the coming week's launches, or of one pool's slot demand, in each scenario.

import { h } from "../dom.js";
import { number } from "../format.js";
import { card, tile } from "../parts.js";
import { groupPeaksByDay, renderHeatMap } from "./heat-map.js";

/** @import { Section } from "../section.js" */

/** @typedef {{ placement: string, load: { peak: number, mean: number, points: number[] } }} Scenario */
/** @typedef {{ from: string, moves: number | null, scenarios: Scenario[] }} WeekForecast */

/**
 * @param {WeekForecast | undefined} week
 * @param {string} placement
 * @returns {Scenario["load"] | undefined}
 */
export const findScenarioLoad = (week, placement) =>
  week?.scenarios.find((scenario) => scenario.placement === placement)?.load;

/**
 * @param {WeekForecast | undefined} week
 * @returns {import("./heat-map.js").DayPeaks[]} The peaks of the last scenario if it is balanced, or else of the current one.
 */
function groupScenarioPeaks(week) {
  const load = findScenarioLoad(week, "balanced") ?? findScenarioLoad(week, "current");
  return week && load ? groupPeaksByDay(Date.parse(week.from), load.points) : [];
}

/**
 * @param {WeekForecast} week
 * @param {Section<WeekForecast>} balanced
 * @param {string} unit
 * @returns {Element[]} The tiles, and the heat maps with one scale.
 */
export function renderWeekLoad(week, balanced, unit) {
  const [currentDays, balancedDays] = [week, balanced.value].map(groupScenarioPeaks);
  const peaks = [...currentDays, ...balancedDays].flatMap((day) => day.hourPeaks).filter((peak) => peak !== null);
  const scale = { low: Math.min(...peaks), high: Math.max(...peaks), unit };
  const renderLegend = () => h("div.row.legend", number(scale.low), h("span.ramp"), number(scale.high));

  /** @type {(name: string, load: Scenario["load"] | undefined) => string} */
  const formatTitle = (name, load) => (load ? `${name}: peak ${number(load.peak)}, mean ${number(load.mean)}` : name);
  const currentLoad = findScenarioLoad(week, "current");
  const balancedLoad = findScenarioLoad(balanced.value, "balanced");
  const tone = currentLoad && balancedLoad && balancedLoad.peak < currentLoad.peak ? "good" : "";
  const currentTitle = formatTitle("Current", currentLoad);
  const balancedTitle = formatTitle("Balanced", balancedLoad);
  const balancedMap = balanced.renderContent(() => renderHeatMap(balancedTitle, balancedDays, scale), "Computing…");
  return [
    h(
      "div.tiles",
      week.scenarios.map(({ placement, load }) => tile(`Peak, ${placement}`, load.peak)),
      tile("Peak, balanced", balancedLoad?.peak ?? (balanced.error ? "unavailable" : "…"), { tone }),
    ),
    h(
      "div.columns.heat-maps",
      card([currentTitle, renderLegend()], renderHeatMap(currentTitle, currentDays, scale)),
      card([balancedTitle, balancedLoad && renderLegend()], balancedMap),
    ),
  ];
}
