import { get } from "../api.js";
import { h } from "../dom.js";
import { count, prose, sentence } from "../format.js";
import { fetchAttention, renderAttention } from "../overview/attention.js";
import { fetchPastLaunches, loadForecastLaunches, renderLaunchChart } from "../overview/launch-chart.js";
import { createMinuteSection, loadSelectedMinute, renderSelectedMinute } from "../overview/minute.js";
import { formatScopeSuffix } from "../overview/scope.js";
import { Section } from "../section.js";
import { heading, notice, tile } from "../parts.js";

export default () => {
  const [forecast, minute] = [new Section(), createMinuteSection()];
  let pastLaunches;
  return {
    title: "Overview",
    async load() {
      const [status, attention, past] = await Promise.all([
        get("/status", { omit_attention: true }),
        fetchAttention(),
        fetchPastLaunches(pastLaunches),
        loadForecastLaunches(forecast),
        loadSelectedMinute(minute),
      ]);
      pastLaunches = past;
      return { status, attention, past };
    },
    view({ status, attention, past }) {
      const alarm = (label, value, href, tone) => tile(label, value, { href, tone: value ? tone : "" });
      return [
        heading("Overview", `${count(status.jobs, "job")}${formatScopeSuffix()}. The cluster has ${count(status.servers.length, "server")} and ${status.leader === null ? "an unknown number of workers" : count(status.workers, "worker")}.`),
        h("div.stack.notices", status.problems.map((problem) => notice("bad", sentence(problem))), !status.jobs && notice("busy", prose("There is no job yet. Write a job file, and run `stagger apply PATH`."))),
        h(
          "div.tiles",
          alarm("Running", status.running, "/runs?state=running", "busy"),
          tile("Queued", status.queued, { href: "/runs?state=queued" }),
          alarm("Failing jobs", attention.totals.failing, "/jobs?state=failing", "bad"),
          alarm("Late jobs", attention.totals.late, "/jobs?state=late", "warn"),
          alarm("Unknown", attention.totals.unknown, "/runs?state=unknown", "warn"),
        ),
        h("div.stack", renderLaunchChart(past, forecast), renderSelectedMinute(minute)),
        renderAttention(attention),
      ];
    },
  };
};
