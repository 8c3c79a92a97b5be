import { get } from "../api.js";
import { h } from "../dom.js";
import { fetchLateRuns, fetchPeakMinutes, fetchPoolDemands, LATE_PREFIX, POOL_PREFIX, renderLateRuns, renderPeakMinutes, renderPoolDemands } from "../forecast/lists.js";
import { findScenarioLoad, renderWeekLoad } from "../forecast/load.js";
import { renderRebalanceButton } from "../forecast/rebalance-dialog.js";
import { count, MINUTE, number, prose } from "../format.js";
import { createMinuteSection, formatMinute, loadSelectedMinute, renderSelectedMinute } from "../overview/minute.js";
import { formatScopeSuffix, listTeams } from "../overview/scope.js";
import { Section } from "../section.js";
import { card, empty, heading, link, notice } from "../parts.js";
import { query, withQuery } from "../router.js";

export default () => {
  const [balanced, pools, lateRuns, minute] = [new Section(), new Section(POOL_PREFIX), new Section(LATE_PREFIX), createMinuteSection()];
  return {
    title: "Forecast",
    // The week begins at the current minute.
    pollMilliseconds: MINUTE,
    async load() {
      const pool = query("pool");
      const [week, peaks] = await Promise.all([
        get("/forecast/week", { pool }),
        fetchPeakMinutes(),
        pools.loadValue(fetchPoolDemands),
        lateRuns.loadValue(fetchLateRuns),
        balanced.loadValue(() => get("/forecast/week", { pool, balanced: true }), pool),
        loadSelectedMinute(minute),
      ]);
      return { week, peaks, pool };
    },
    view({ week, peaks, pool }) {
      if (!week.jobs) return [heading("Forecast"), card(null, empty("None of your teams has an active job with a schedule, so there is nothing to forecast."))];
      const [present, spread] = [findScenarioLoad(week, "current"), findScenarioLoad(week, "all spread")];
      const range = [week.from, week.to].map((time) => formatMinute(Date.parse(time))).join(" to ");
      const scopeNote = listTeams("read") ? " Peaks and pools include the load of all teams." : "";
      return [
        heading("Forecast", `${count(week.jobs, "job")}${formatScopeSuffix()}, from ${range}.${scopeNote}`, renderRebalanceButton()),
        h(
          "div.stack",
          h("div.row.load-title", h("h2", pool ? `Slot demand of pool ${pool}` : "Launches per minute"), h("span.faint", "Each cell is an hour's peak."), pool && link(withQuery({ pool: "" }), "Show launches")),
          renderWeekLoad(week, balanced, pool ? "slots" : "launches per minute"),
          spread?.peak < present.peak &&
            notice("busy", prose(`\`spread: auto\` on the ${count(week.unspread, "job")} with no spread would take the peak minute from ${number(present.peak)} launches to ${number(spread.peak)}. It can delay a daily job by up to 24 hours, so set a window such as \`spread: 15m\` if the time matters.`)),
        ),
        h("div.stack", renderPeakMinutes(peaks), renderSelectedMinute(minute)),
        renderPoolDemands(pools),
        renderLateRuns(lateRuns),
      ];
    },
  };
};
