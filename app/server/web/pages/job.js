import { pauseJob } from "../actions.js";
import { get, may, path } from "../api.js";
import { renderBlockerLinks } from "../blockers.js";
import { renderBackfillButton } from "../backfill/start-dialog.js";
import { bars } from "../charts.js";
import { MAX_MUTE_NOTICES, renderMuteButton, renderMuteNotices } from "../dialogs/mute.js";
import { renderTriggerButton } from "../dialogs/trigger.js";
import { h } from "../dom.js";
import { ago, count, duration, lengthOf, number, prose, SECOND, sentence, stamp, time, took } from "../format.js";
import { renderExpiryNote } from "../job/history.js";
import { renderRemedy } from "../job/remedy.js";
import { listRunColumns } from "../job/run-columns.js";
import { renderJobTabs } from "../job-tabs.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { renderMetadataCard, renderMetadataSummary, renderOwner } from "../metadata.js";
import { renderParameterCard } from "../parameters.js";
import { badge, card, choices, facts, heading, link, notice, runLink, table, toneOf } from "../parts.js";
import { go, query } from "../router.js";

const CHARTED_RUNS = 60;
const PAGE_SIZE = 10;

const SKIP_REASONS = {
  paused: "the job was paused",
  late: "it was later than `grace`, and `catchup` excluded it",
  backlog: "it was beyond `max_backlog`",
  overlap: "an earlier run was still running",
  excepted: "the day is in `except`",
  memory_limit: "the team's open runs were at their memory limit",
  removed: "the job was removed",
  restored: "the cluster was restored from a backup",
};

function durations(runs) {
  const timed = runs.filter((run) => lengthOf(run) != null).reverse();
  const values = timed.map((run) => lengthOf(run) / SECOND);
  const median = values.toSorted((a, b) => a - b)[values.length >> 1];
  const failedCount = timed.filter((run) => run.state === "failed").length;
  return timed.length > 1 && card(
    ["Durations", h("span.faint", `The latest ${count(timed.length, "started run")}, since ${stamp(timed[0].queued_at).slice(0, 16)}: ${failedCount} failed, median ${duration(median * SECOND)}`)],
    bars({
      label: "Durations of the latest runs",
      values,
      height: 110,
      scale: (seconds) => duration(seconds * SECOND),
      kindOf: (index) => toneOf(timed[index].state),
      describe: (index) => `${stamp(timed[index].scheduled_at)}, data date ${timed[index].date}: ${timed[index].state}, ${took(timed[index])}`,
      pick: (index) => go(path`/runs/${timed[index].launch}`),
    }),
  );
}

const definition = (job) =>
  card(
    "Definition",
    facts({
      Schedule: job.schedule && h("code", job.schedule),
      "Time zone": job.schedule && job.timezone,
      Spread: job.spread && `${job.spread}, ${job.placement} at +${duration(job.offset_seconds * SECOND)}`,
      Message: job.on_message && h("code", job.on_message),
      "Catch-up": job.catchup,
      Overlap: job.overlap,
      "Max active runs": job.max_active_runs?.toString(),
      "Run timeout": job.run_timeout_seconds && duration(job.run_timeout_seconds * SECOND),
      Deadline: job.deadline_seconds && duration(job.deadline_seconds * SECOND),
      Team: link(`/jobs?${new URLSearchParams({ team: job.team })}`, job.team),
      Source: job.source,
      Paused: time(job.pause?.at),
      "Last success": ago(job.last_success_at),
    }),
  );

const TASK_COLUMNS = [
  ["Task", (task) => [task.task, task.group && h("span.faint", ` in ${task.group}`), renderMetadataSummary(task), task.owner && h("div.tags", "Owner: ", renderOwner(task.owner))], "name", "name"],
  ["Needs", (task) => [...task.needs, ...task.after].join(", "), "name.faint.secondary"],
  ["Pool", (task) => task.pool && link(path`/pools/${task.pool}`, task.pool), "name.secondary"],
  ["Command", (task) => (task.run ? h("code", task.run) : h("span.faint", "none (join task)")), "wraps"],
];

const SKIP_COLUMNS = [
  ["Scheduled", (skip) => [time(skip.scheduled_at), skip.times > 1 && [" to ", time(skip.last_scheduled_at)]], "scheduled", "scheduled_at"],
  ["Times", (skip) => number(skip.times), "number"],
  ["Reason", (skip) => prose(SKIP_REASONS[skip.reason]), "wraps"],
];

const LAUNCH_COLUMNS = [["Scheduled", (row) => time(row.scheduled_at), "scheduled", "planned_at"], ["Launched", (row) => time(row.launched_at), "scheduled"], ["Cause", (row) => row.cause]];
const NEXT_COLUMNS = [["Launch", (next) => time(next.planned_at)], ["Starts", (next) => ago(next.planned_at), "number.faint"]];

const fetchPage = (route, prefix, filters) => fetchListPage(route, filters, { prefix, pageSize: PAGE_SIZE });

/** Shows `launches` if they were fetched, and otherwise `runs`. */
function renderHistory(name, runs, launches) {
  const search = new URLSearchParams({ job: name });
  const controls = h(
    "div.row.history-controls",
    link(`/runs?${search}`, "Filter runs"),
    link(`/backfills?${search}`, "Backfills"),
    choices("List", { runs: "Runs", launches: "Launches" }, launches ? "launches" : "runs", (list) => setListFilters({ list })),
  );
  return card(
    [launches ? "Launches" : "Runs", controls],
    launches
      ? renderList(launches, LAUNCH_COLUMNS, { noun: "launch", plural: "launches", emptyText: "The job has no launches." })
      : renderList(runs, listRunColumns({ hasJobColumn: false }), { noun: "run", emptyText: "The job has no runs." }),
    renderExpiryNote(launches || runs, "runs, launches and skips"),
  );
}

function renderTasks(job, tasks) {
  const emptyText = job.tasks ? "No task matches." : "It has no task: its launches are only published on NATS.";
  const search = (job.tasks > PAGE_SIZE || query("tasks_search")) && renderSearchField("Search tasks", { prefix: "tasks_" });
  return card(["Tasks", search], renderList(tasks, TASK_COLUMNS, { noun: "task", emptyText }));
}

function renderExplanation(job, why) {
  if (why.launch) return [runLink(why.launch, "Its run"), ": ", prose(why.reason), ". ", why.remedy && renderRemedy(why)];
  const isResumeDenied = !may("operate", job.team);
  return [sentence(why.reason), " ", isResumeDenied ? `An operator of team ${job.team} can resume it.` : why.remedy && renderRemedy(why)];
}

export default (name) => ({
  title: name,
  load() {
    const job = get(path`/jobs/${name}`, { graph: false });
    const showsLaunches = ({ tasks }) => (query("list") ? query("list") === "launches" : !tasks);
    return Promise.all([
      job,
      get(path`/jobs/${name}/why`),
      get("/runs", { job: name, limit: CHARTED_RUNS }),
      fetchPage("/runs", "runs_", { job: name }),
      job.then((job) => showsLaunches(job) && fetchPage(path`/jobs/${name}/launches`, "launches_")),
      fetchPage(path`/jobs/${name}/skips`, "skips_"),
      fetchPage(path`/jobs/${name}/tasks`, "tasks_", { search: query("tasks_search") }),
      get("/mutes", { job: name, limit: MAX_MUTE_NOTICES }),
    ]);
  },
  view: ([job, why, recent, runs, launches, skips, tasks, mutes]) => [
    heading(
      [name, job.paused && badge("paused"), job.overdue_since && badge("late")],
      job.in_words ?? "Only when triggered",
      job.schedule && renderBackfillButton(job),
      renderMuteButton(job),
      pauseJob(job),
      renderTriggerButton(job),
    ),
    renderJobTabs(name),
    renderMuteNotices(mutes),
    (why.launch || job.paused) && notice(why.wait_reason || job.paused ? "warn" : "busy", renderExplanation(job, why), renderBlockerLinks(why)),
    h(
      "div.with-side",
      h(
        "div.stack",
        job.tasks > 0 && durations(recent),
        renderHistory(name, runs, launches),
        skips.total > 0 && card("Skips", renderList(skips, SKIP_COLUMNS, { noun: "range of skipped times", plural: "ranges of skipped times" })),
        renderTasks(job, tasks),
      ),
      h("div.stack", renderMetadataCard("About", job), card("Next launches", table(NEXT_COLUMNS, job.upcoming, job.paused ? "None while it is paused." : "None is scheduled.")), definition(job), renderParameterCard("Default parameters", job.params, job.param_specs)),
    ),
  ],
});
