// @ts-check
// The launches of the past or forecast minute that the URL selects, by team and by job.

import { path } from "../api.js";
import { h } from "../dom.js";
import { clock, count, day, iso, MINUTE, number, words } from "../format.js";
import { fetchListPage, renderList, renderSearchField } from "../list.js";
import { card, jobLink, link } from "../parts.js";
import { query, withQuery } from "../router.js";
import { Section } from "../section.js";
import { formatScope, formatScopeSuffix } from "./scope.js";

/** @typedef {{ job: string, launches: number, placement: string }} JobRow */
/** @typedef {{ team: string, launches: number, unspread: number }} TeamRow */
/**
 * @typedef {object} MinuteLaunches
 * @property {import("../list.js").ListPage<JobRow>} jobs
 * @property {import("../list.js").ListPage<TeamRow>} teams
 * @property {boolean} isForecast
 * @property {string | null} finalUrl The URL of the request, if the minute had ended, so that the lists cannot change.
 */
/** @typedef {Section<MinuteLaunches>} MinuteSection */

const PAGE_SIZE = 10;
const [JOB_PREFIX, TEAM_PREFIX] = ["job_", "team_"];
/** Allows for a difference between the clocks of the browser and of the leader. */
const CLOCK_MARGIN_MILLISECONDS = 5 * MINUTE;

/** @returns {MinuteSection} */
export const createMinuteSection = () => new Section(JOB_PREFIX, TEAM_PREFIX);

/** @returns {number} The start of the selected minute, or NaN. */
export const getSelectedMinute = () => Math.floor(Date.parse(query("minute")) / MINUTE) * MINUTE;

/**
 * @param {number} minute
 * @returns {string}
 */
export const formatMinute = (minute) => `${day(minute)}, ${clock(minute)}`;

/**
 * @param {number | null} minute
 * @returns {string} This page's URL with `minute` selected, and with its lists unfiltered.
 */
export const buildMinuteUrl = (minute) =>
  withQuery({ minute: minute && iso(minute), job_team: "", job_search: "", job_page: "", team_page: "" });

/**
 * @param {number} minute
 * @param {boolean} isForecast
 * @returns {Promise<MinuteLaunches>}
 */
async function fetchMinuteLaunches(minute, isForecast) {
  const route = path`/${isForecast ? "forecast" : "launches"}/minutes/${iso(minute)}`;
  const finalUrl = minute + CLOCK_MARGIN_MILLISECONDS < Date.now() ? location.href : null;
  const filters = { team: query("job_team"), search: query("job_search") };
  const [jobs, teams] = await Promise.all([
    fetchListPage(route, filters, { prefix: JOB_PREFIX, pageSize: PAGE_SIZE }),
    fetchListPage(`${route}/teams`, {}, { prefix: TEAM_PREFIX, pageSize: PAGE_SIZE }),
  ]);
  return { jobs, teams, isForecast, finalUrl };
}

/**
 * @param {MinuteSection} section
 * @returns {Promise<void>}
 */
export async function loadSelectedMinute(section) {
  const minute = getSelectedMinute();
  if (!minute || (section.value?.finalUrl === location.href && !section.isPending())) return;
  await section.loadValue(() => fetchMinuteLaunches(minute, minute > Date.now()), iso(minute));
}

/**
 * @param {TeamRow} row
 * @returns {Element}
 */
function renderTeamLink({ team }) {
  const isSelected = team === query("job_team");
  const href = withQuery({ job_team: isSelected ? "" : team, job_page: "" });
  return h("a", { href, "aria-current": isSelected && "true" }, team);
}

/** @type {import("../list.js").Column<TeamRow>[]} */
const TEAM_COLUMNS = [
  ["Team", renderTeamLink, "name", "team"],
  ["Launches", (row) => number(row.launches), "number", "-launches"],
  ["No spread", (row) => number(row.unspread), "number", "-unspread"],
];

/** @type {import("../list.js").Column<JobRow>[]} */
const JOB_COLUMNS = [
  ["Job", (row) => jobLink(row.job), "name", "job"],
  ["Placement", (row) => words(row.placement), "", "placement"],
  ["Launches", (row) => number(row.launches), "number", "-launches"],
];

/**
 * The search field is outside the section's content, so that it retains the focus after an error.
 * @param {MinuteSection} section
 * @returns {Element}
 */
function renderMinuteLists(section) {
  if (section.value?.teams.total === 0) return h("p.empty", `This minute has no launch${formatScopeSuffix()}.`);
  const team = query("job_team");
  const teamFilter = team && link(withQuery({ job_team: "", job_page: "" }), `Clear filter: ${team}`);
  return h(
    "div.minute-lists",
    h(
      "div.minute-teams",
      h("div.row.minute-toolbar", h("span.faint", "Select a team to list only its jobs")),
      section.value &&
        section.renderContent(({ teams }) => renderList(teams, TEAM_COLUMNS, { noun: "team", emptyText: "" })),
    ),
    h(
      "div.minute-jobs",
      h("div.row.minute-toolbar", renderSearchField("Search this minute's jobs", { prefix: JOB_PREFIX }), teamFilter),
      section.renderContent(({ jobs }) =>
        renderList(jobs, JOB_COLUMNS, { noun: "job", emptyText: "No job matches the filters." }),
      ),
    ),
  );
}

/**
 * @param {MinuteSection} section
 * @returns {Element | false}
 */
export function renderSelectedMinute(section) {
  const minute = getSelectedMinute();
  if (!minute) return false;
  const launchCount = Number(section.value?.teams.headers.get("x-launch-count"));
  const noun = section.value?.isForecast ? "forecast launch" : "launch";
  const summary = section.value ? `: ${count(launchCount, noun, `${noun}es`)} of ${formatScope()}` : "";
  const links = h(
    "div.row.minute-links",
    link(buildMinuteUrl(minute - MINUTE), "Previous minute"),
    link(buildMinuteUrl(minute + MINUTE), "Next minute"),
    link(buildMinuteUrl(null), "Close"),
  );
  return h("div.minute", card([formatMinute(minute) + summary, links], renderMinuteLists(section)));
}
