import { get, path } from "../api.js";
import { fetchRunBlockers, renderBlockers } from "../blockers.js";
import { renderCancelButton } from "../dialogs/cancel.js";
import { h } from "../dom.js";
import { duration, prose, sentence, time, took, words } from "../format.js";
import { renderList } from "../list.js";
import { renderLogViewer } from "../log/viewer.js";
import { Section } from "../section.js";
import { renderMetadataCard } from "../metadata.js";
import { renderParameterCard } from "../parameters.js";
import { badge, card, empty, facts, heading, jobLink, legend, link, notice, toneOf } from "../parts.js";
import { createResolveButton } from "../resolve.js";
import { go, query, withQuery } from "../router.js";
import { renderRerunButton, renderTaskButtons } from "../run/actions.js";
import { fetchTimeline, renderAttemptFilters } from "../run/attempt-list.js";
import { renderCauses } from "../run/causes.js";
import { FinishedRunCache } from "../run/finished-run-cache.js";
import { renderOutput } from "../run/output.js";
import { AttemptSelector, buildAttemptParameters, describeInvalidSelection, formatAttemptName, isSameAttempt, renderAttemptLinks, renderSelectionNotice } from "../run/selection.js";
import { renderTaskGraph } from "../run/task-graph.js";
import { renderTrySelector } from "../run/tries.js";
import { runWithSignal } from "../shell/requests.js";

function timeline({ run, tasks, page, selection }) {
  const isRetained = (attempt) => attempt.try < run.try;
  const attempts = page.rows.filter((attempt) => !isRetained(attempt));
  const spanOf = ({ ready_at, started_at, finished_at, state }) => {
    const end = finished_at ? Date.parse(finished_at) : ["running", "queued"].includes(state) ? Date.now() : Date.parse(started_at ?? ready_at);
    const start = started_at ? Date.parse(started_at) : end;
    return [ready_at ? Math.min(Date.parse(ready_at), start) : start, start, end];
  };
  const times = attempts.flatMap(spanOf).filter(Boolean);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const bar = (kind, from, to) => h(`i.${kind}`, { style: `left: ${(99 * (from - first)) / (last - first || 1)}%; width: ${(99 * (to - from)) / (last - first || 1)}%` });
  const track = (attempt) => {
    if (isRetained(attempt)) return h("span.faint", `from try ${attempt.try}`);
    const [ready, start, end] = spanOf(attempt);
    return h("div.track", start > ready && bar("waited", ready, start), attempt.started_at && bar(toneOf(attempt.state), start, end));
  };
  const waited = (attempt) => {
    const [ready, start] = spanOf(attempt);
    return (start - ready >= 100 || attempt.state === "queued") && `${duration(start - ready)} for ${words(attempt.wait_reason)}`;
  };
  const name = (attempt) => {
    const href = withQuery(buildAttemptParameters(attempt));
    const onclick = () => document.querySelector(".attempt-panel").scrollIntoView({ block: "nearest" });
    return h("a", { href, onclick, "aria-current": isSameAttempt(attempt, selection.attempt) && "true" }, formatAttemptName(attempt), attempt.attempt > 1 && h("span.faint", ` #${attempt.attempt}`));
  };
  const getStateNote = (attempt) => (attempt.is_replaced ? "replaced" : attempt.work_done && attempt.state !== "succeeded" && "work done");
  const state = (attempt) => [badge(attempt.state), getStateNote(attempt) && h("span.faint.state-note", getStateNote(attempt))];
  const getReason = (attempt) => attempt.state !== "running" && attempt.reason;
  const columns = [
    ["Attempt", name, "name", "task"],
    ["State", state, "attempt-state", "urgency"],
    ["Timeline", track, "lane", "started_at"],
    ["Waited", waited, "wait-time.faint.secondary"],
    ["Ran", took, "number.secondary", "-duration"],
    page.rows.some(getReason) && ["Reason", (attempt) => getReason(attempt) && h("span.reason", prose(attempt.reason)), "wraps.faint.secondary"],
  ];
  const emptyText = query("search") || query("state") ? "No attempt matches the filters." : "No attempt has been made.";
  const onclick = ({ target, currentTarget }) => {
    if (target.closest(".pager a")) currentTarget.querySelector(".scroll").scrollTo(0, 0);
  };
  return card(
    ["Attempts", h("span.faint.timeline-span", times.length > 0 && `The timeline spans ${duration(last - first)}`), legend({ waiting: "waited", running: "busy", succeeded: "good", failed: "bad" })],
    renderAttemptFilters(page, selection, tasks.length),
    h("div.attempt-list", { onclick }, renderList(page, columns, { noun: "attempt", emptyText })),
  );
}

function output({ run, selection }, task, taskAction) {
  const { attempt } = selection;
  const title = attempt ? `Output of ${formatAttemptName(attempt)}, attempt ${attempt.attempt}` : (selection.task ?? "Output");
  const describeMissingLog = () => {
    if (attempt) return attempt.reason ?? "The attempt has not started.";
    if (selection.task && (!task || (task.started_at && (query("item") || query("attempt"))))) return `Try ${run.try} has no such task, item or attempt.`;
    if (task?.state === "upstream_failed") return "The task has not run, because a task that it needs failed. A rerun of the whole run includes it.";
    if (task?.state === "skipped" && task.reason) return `The task was skipped: ${task.reason}.`;
    return task?.reason ?? "No attempt has been made.";
  };
  return card(
    [title, badge((attempt ?? task)?.state), h("div.row.attempt-actions", renderAttemptLinks(selection), taskAction)],
    renderSelectionNotice(selection, run.try),
    h("div", { hidden: !task?.marked_by }, task?.marked_by && notice("warn", `The task was ${task.reason}`)),
    attempt?.worker ? renderLogViewer(attempt, Boolean(attempt.finished_at || run.finished_at)) : empty(describeInvalidSelection() ?? describeMissingLog()),
  );
}

const renderLongValue = (text) => text && h("code.long-value", { tabindex: 0 }, text);

const details = (run) =>
  card(
    "Run",
    facts({
      Scheduled: time(run.scheduled_at),
      "Data date": run.date,
      Queued: time(run.queued_at),
      Started: time(run.started_at),
      Finished: time(run.finished_at),
      Message: renderLongValue(run.message),
    }),
  );

const renderAttemptDetails = (attempt) =>
  card(
    "Attempt",
    facts({
      Item: renderLongValue(attempt?.item),
      Started: time(attempt?.started_at),
      Finished: time(attempt?.finished_at),
      Worker: attempt?.worker,
      Pool: attempt?.pool && link(path`/pools/${attempt.pool}`, attempt.pool),
      "Exit code": attempt?.exit_code?.toString(),
      CPU: attempt?.cpu_seconds > 0 && duration(attempt.cpu_seconds * 1000),
      Memory: attempt?.peak_memory_bytes && `${Math.round(attempt.peak_memory_bytes / 2 ** 20)} MiB`,
      Reason: prose(attempt?.reason),
      Outputs: renderOutput(attempt),
    }),
  );

export default function run(launch) {
  const cache = new FinishedRunCache();
  const selector = new AttemptSelector();
  const blockers = new Section();
  // The try that this user has rerun. The page moves to the try after it, but stays put for anyone else's rerun.
  let rerunSourceTry = Infinity;
  const followRerun = (run) => () => (run.finished_at ? (rerunSourceTry = run.try) : selector.unpinSelection());
  const fetchData = async (tryNumber) => {
    const [{ page, selection }, tries, tasks] = await Promise.all([
      fetchTimeline(launch, cache, selector),
      get(path`/runs/${launch}/tries`),
      cache.fetchValue("tasks", tryNumber, () => get(path`/runs/${launch}/tasks`, { try: tryNumber })),
      blockers.loadValue(() => cache.fetchValue("why", null, () => fetchRunBlockers(launch))),
    ]);
    return { tries, tasks, page, selection };
  };
  return {
    title: launch,
    async load(signal) {
      const tryNumber = query("try");
      const { tries, tasks, page, selection } = await cache.loadData(() => runWithSignal(signal, () => fetchData(tryNumber)));
      if (tries.at(-1).try > rerunSourceTry) {
        rerunSourceTry = Infinity;
        selector.unpinSelection();
        go(location.pathname, { replace: true });
      }
      const run = tryNumber ? tries.find((each) => each.try === Number(tryNumber)) : tries.at(-1);
      if (!run) throw new Error(`try ${tryNumber} of ${launch} is no longer in history`);
      return { tries, run, tasks, page, selection };
    },
    view(data) {
      const { tries, run, tasks, page, selection } = data;
      selector.pinSelection(selection, run.try);
      const task = tasks.find((each) => each.task === selection.task);
      const onclick = selector.unpinOnLinkClick;
      const isLatestTry = run === tries.at(-1);
      const hasUnknownOutcome = page.counts.unknown > 0 || [run, ...tasks, selection.suggestion].some((each) => each?.state === "unknown");
      return [
        heading(
          [jobLink(run.job), badge(run.state)],
          [h("code.launch-name", launch), ` · data date ${run.date}`, tries.at(-1).try > 1 && ` · try ${run.try} of ${tries.at(-1).try}`, took(run) && ` · ${took(run)}`],
          isLatestTry && run.state !== "succeeded" && link(path`/runs/${launch}/impact`, "Impact"),
          !run.finished_at && renderCancelButton(run, blockers.value),
          hasUnknownOutcome && !run.finished_at && createResolveButton(run),
          isLatestTry && renderRerunButton(run, tasks, followRerun(run)),
        ),
        renderTrySelector(tries, run, onclick),
        h("div", { hidden: !run.reason }, run.reason && notice(run.state === "succeeded" ? "warn" : toneOf(run.state), prose(run.reason))),
        h("div", { hidden: !page.historyGap }, page.historyGap && notice("warn", sentence(`attempts may be missing, because ${page.historyGap}`))),
        renderCauses(!run.finished_at ? blockers.value : undefined),
        renderBlockers(!run.finished_at ? blockers : null),
        h("div", { hidden: tasks.length === 1, onclick }, tasks.length > 1 && card("Tasks", renderTaskGraph(tasks, task?.task))),
        h(
          "div.with-side",
          h(
            "div.stack",
            h("div.attempt-panel", { onclick }, output(data, task, isLatestTry && task && renderTaskButtons(run, { task, attempt: selection.attempt, taskCount: tasks.length }, followRerun(run)))),
            renderMetadataCard("About the task", task?.metadata),
            renderMetadataCard("About the job", run.metadata),
          ),
          h("div.stack", selection.attempt && renderAttemptDetails(selection.attempt), details(run), renderParameterCard("Parameters", JSON.parse(run.params ?? "{}"))),
        ),
        timeline(data),
      ];
    },
  };
}
