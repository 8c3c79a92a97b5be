// @ts-check
// The graph of jobs by `after`, for one job or for all jobs, and the list of its edges.

import { get, may, path } from "../api.js";
import { h } from "../dom.js";
import { renderNameFilter } from "../filters.js";
import { count, duration, number } from "../format.js";
import { renderGraph } from "../graph/graph-view.js";
import { renderJobTabs } from "../job-tabs.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { card, choices, empty, heading, jobLink, toneOf } from "../parts.js";
import { query } from "../router.js";

/** @import { GraphNode } from "../graph/drawing.js" */
/** @import { Column, ListPage } from "../list.js" */

/**
 * @typedef {object} JobNode
 * @property {string} job
 * @property {string[]} upstream_jobs
 * @property {number} omitted_edge_count
 * @property {{ last_state: string | null, has_open_run: boolean, paused: boolean } | null} status
 */

/**
 * @typedef {object} Dependency
 * @property {string} job
 * @property {string} task
 * @property {string} upstream_job
 * @property {string} upstream_team
 * @property {string | null} upstream_task
 * @property {boolean} latest
 * @property {number | null} timeout_seconds
 */

/**
 * @typedef {{ jobs: JobNode[], job_count: number, edge_count: number, other_dependent_teams: string[] }} JobGraph
 * @typedef {{ graph: JobGraph, page: ListPage<Dependency> }} PageData
 */

const DEPTHS = { 1: "1", 2: "2", 3: "3", all: "All" };
const DEFAULT_DEPTH = "2";
/** The API returns every team, but a longer list would not be read. */
const MAX_NAMED_TEAMS = 10;

/** @type {Column<Dependency>[]} */
const COLUMNS = [
  ["Job", (row) => [jobLink(row.job), row.task !== "main" && h("span.faint", ` / ${row.task}`)], "name", "job"],
  [
    "Waits for",
    (row) => [
      may("read", row.upstream_team) ? jobLink(row.upstream_job) : row.upstream_job,
      row.upstream_task && h("span.faint", ` / ${row.upstream_task}`),
    ],
    "name",
    "upstream_job",
  ],
  ["Upstream times", (row) => (row.latest ? "The latest" : "All in its interval"), "faint.secondary"],
  ["Timeout", (row) => (row.timeout_seconds ? duration(row.timeout_seconds * 1000) : "None"), "faint.secondary"],
];

/** @returns {string} */
function getDepth() {
  return Object.hasOwn(DEPTHS, query("depth")) ? query("depth") : DEFAULT_DEPTH;
}

/**
 * @param {JobNode["status"]} status
 * @returns {string}
 */
function formatStatus(status) {
  if (!status) return "another team's job";
  const { last_state: lastState, has_open_run: hasOpenRun, paused } = status;
  const parts = [lastState ?? (!hasOpenRun && "no runs yet"), hasOpenRun && "run open", paused && "paused"];
  return parts.filter(Boolean).join(" · ");
}

/**
 * @param {JobNode} node
 * @returns {GraphNode}
 */
function createGraphNode({ job, upstream_jobs: upstreamIds, omitted_edge_count: omittedCount, status }) {
  const search = getDepth() === DEFAULT_DEPTH ? "" : `?depth=${getDepth()}`;
  return {
    id: job,
    upstreamIds,
    state: formatStatus(status),
    tone: toneOf(status?.last_state ?? (status?.has_open_run && "running")),
    note: omittedCount > 0 ? `+${number(omittedCount)}` : "",
    href: status ? path`/jobs/${job}/dependencies` + search : undefined,
  };
}

/**
 * @param {JobGraph} graph
 * @param {string | undefined} job
 * @returns {Element | false} States what the drawing omits.
 */
function renderOmissions({ jobs, job_count: jobCount, edge_count: edgeCount, other_dependent_teams: teams }, job) {
  const drawnEdgeCount = jobs.reduce((sum, node) => sum + node.upstream_jobs.length, 0);
  const drawnPart = `${number(jobs.length)} of ${count(jobCount, "job")} and ${number(drawnEdgeCount)} of ${count(edgeCount, "edge")}`;
  const unnamedTeams = teams.length > MAX_NAMED_TEAMS ? ` and ${number(teams.length - MAX_NAMED_TEAMS)} more` : "";
  const sentences = [
    drawnEdgeCount < edgeCount &&
      `The graph shows ${drawnPart}${job ? ", nearest first" : ": search, or choose a team, to draw others"}. The list has them all.`,
    jobs.some((node) => node.omitted_edge_count > 0) && "+N counts a job's edges that are not drawn.",
    teams.length > 0 &&
      `Downstream jobs of teams that you cannot read are omitted: ${teams.slice(0, MAX_NAMED_TEAMS).join(", ")}${unnamedTeams}.`,
  ].filter(Boolean);
  return sentences.length > 0 && h("p.graph-footer", sentences.join(" "));
}

/**
 * @param {PageData} data
 * @param {string | undefined} job
 * @returns {Element[]}
 */
function renderDependencies({ graph, page }, job) {
  if (graph.edge_count === 0) {
    const isFiltered = query("search") || query("team");
    const listText = isFiltered ? "No dependency matches." : "No job that you can read waits for another job.";
    const jobText =
      "It waits for no job, and no job that you can read waits for it. `after` in a job file adds a dependency.";
    return [card(null, empty(job ? jobText : listText), renderOmissions(graph, job))];
  }
  const nodes = graph.jobs.map(createGraphNode);
  return [
    card(
      count(graph.job_count, "job"),
      renderGraph({ nodes, selectedId: job, noun: "job", minNodeWidth: 216, isSearchable: Boolean(job) }),
      renderOmissions(graph, job),
    ),
    card(null, renderList(page, COLUMNS, { noun: "dependency", plural: "dependencies", emptyText: "None." })),
  ];
}

/**
 * @param {string} job
 * @returns {Element[]}
 */
function renderJobHeader(job) {
  /** @type {(depth: string) => void} */
  const selectDepth = (depth) => setListFilters({ depth: depth === DEFAULT_DEPTH ? "" : depth });
  return [
    heading(
      job,
      "The jobs upstream and downstream of it, with the state of their last run",
      h("a", { href: "/dependencies" }, "All dependencies"),
    ),
    renderJobTabs(job),
    h("div.row", h("span.faint", "Depth"), choices("Depth", DEPTHS, getDepth(), selectDepth)),
  ];
}

/** @returns {Element[]} */
function renderListHeader() {
  return [
    heading("Dependencies", "Which jobs wait for which, with the state of their last run"),
    h("div.row", renderSearchField("Search jobs", { placeholder: "Search by name" }), renderNameFilter("Team", "team")),
  ];
}

/** @param {string} [job] */
export default function createDependenciesPage(job) {
  return {
    title: job ? `${job} · Dependencies` : "Dependencies",
    /** @returns {Promise<PageData>} */
    async load() {
      const filters = job
        ? { job, depth: getDepth() === "all" ? null : getDepth() }
        : { search: query("search"), team: query("team") };
      const [graph, page] = await Promise.all([
        get("/dependencies/graph", filters),
        fetchListPage("/dependencies", filters),
      ]);
      return { graph, page };
    },
    /** @param {PageData} data */
    view: (data) => [job ? renderJobHeader(job) : renderListHeader(), renderDependencies(data, job)],
  };
}
