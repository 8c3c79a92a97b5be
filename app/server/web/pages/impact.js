// @ts-check
// The jobs downstream of a job or a run, their blocked runs, and the deadlines of those runs.

import { path } from "../api.js";
import { h } from "../dom.js";
import { count, time } from "../format.js";
import { renderJobTabs } from "../job-tabs.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { card, choices, heading, jobLink, notice, runLink, tile } from "../parts.js";
import { query } from "../router.js";

/** @import { Column, ListPage } from "../list.js" */

/**
 * @typedef {object} ImpactRow
 * @property {string} job
 * @property {string | null} owner
 * @property {number} depth
 * @property {string} upstream_job
 * @property {string | null} launch
 * @property {string | null} deadline_at
 * @property {string | null} deadline_task
 * @property {boolean} deadline_missed
 */

/**
 * @typedef {{ downstream_job_count: number, blocked_run_count: number }} ImpactCounts
 * @typedef {ImpactCounts & { team: string }} TeamImpact
 * @typedef {ImpactCounts & { rows: ImpactRow[], deadline_count: number, other_teams: TeamImpact[] }} Impact
 * @typedef {{ impact: Impact, page: ListPage<ImpactRow> }} PageData
 */

/**
 * @param {ImpactRow} row
 * @returns {unknown} A narrow screen shows the owner here, because it hides that column.
 */
function renderName({ job, launch, owner }) {
  return [launch ? runLink(launch, launch) : jobLink(job), h("div.faint.narrow-only", owner)];
}

/**
 * @param {ImpactRow} row
 * @returns {unknown}
 */
function renderStatus({ launch, deadline_missed: isMissed }) {
  if (!launch) return h("span.faint", "not blocked");
  return isMissed ? h("span.badge.bad", "late") : h("span.badge.warn", "blocked");
}

/**
 * @param {ImpactRow} row
 * @returns {unknown}
 */
function renderDeadline({ deadline_at: deadlineAt, deadline_task: task }) {
  return [time(deadlineAt), task && h("div.faint", `task ${task}`)];
}

/** @type {Column<ImpactRow>[]} */
const COLUMNS = [
  ["Run or job", renderName, "name", "job"],
  ["Status", renderStatus],
  ["Deadline", renderDeadline, "wraps", "deadline_at"],
  ["Owner", ({ owner }) => owner, "name.secondary"],
  ["After", ({ upstream_job }) => upstream_job, "name.faint.secondary"],
  ["Depth", ({ depth }) => `${depth}`, "number.secondary", "depth"],
];

/**
 * @param {TeamImpact[]} teams
 * @returns {Element}
 */
function renderOtherTeams(teams) {
  const texts = teams.map(
    (each) =>
      `${each.team} (${count(each.downstream_job_count, "job")}, ${count(each.blocked_run_count, "blocked run")})`,
  );
  const text = `Also downstream, in teams that you cannot read: ${texts.join(", ")}.`;
  return h("div", { hidden: teams.length === 0 }, teams.length > 0 && notice("warn", text));
}

/**
 * @param {PageData} data
 * @returns {unknown[]}
 */
function renderImpact({ impact, page }) {
  const emptyText =
    query("search") || query("blocked") ? "No row matches the filters." : "No job is listed downstream.";
  /** @type {(blocked: string) => void} */
  const selectRows = (blocked) => setListFilters({ blocked });
  return [
    h(
      "div.tiles",
      tile("Downstream jobs", impact.downstream_job_count),
      tile("Blocked runs", impact.blocked_run_count),
      tile("With a deadline", impact.deadline_count),
    ),
    renderOtherTeams(impact.other_teams),
    h(
      "div.row",
      renderSearchField("Search jobs and owners"),
      choices("Rows", { "": "All", true: "Blocked" }, query("blocked"), selectRows),
    ),
    card(null, renderList(page, COLUMNS, { noun: "row", emptyText })),
  ];
}

/** @param {string} name A job or a launch. */
export default function createImpactPage(name = "") {
  const isRun = location.pathname.startsWith("/runs/");
  const route = isRun ? path`/runs/${name}/impact` : path`/jobs/${name}/impact`;
  return {
    title: `${name} · Impact`,
    /** @returns {Promise<PageData>} */
    async load() {
      const page = await fetchListPage(route, { search: query("search"), blocked: query("blocked") || null });
      // The body is an object that contains the rows.
      const impact = /** @type {Impact} */ (/** @type {unknown} */ (page.rows));
      return { impact, page: { ...page, rows: impact.rows } };
    },
    /** @param {PageData} data */
    view: (data) => [
      isRun
        ? heading("Impact", ["What is downstream of ", runLink(name, h("code.launch-name", name))])
        : [heading(name, "What is downstream of the job"), renderJobTabs(name)],
      renderImpact(data),
    ],
  };
}
