// @ts-check
// A pool's usage over a selectable range: the slots in use by minute, and the jobs that used them.

import { path } from "../api.js";
import { bars, timeTicks } from "../charts.js";
import { h } from "../dom.js";
import { clock, day, duration, HOUR, iso, MINUTE, number, time } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { card, choices, jobLink, legend } from "../parts.js";
import { query } from "../router.js";

/**
 * @import { Column, ListPage } from "../list.js"
 * @import { Section } from "../section.js"
 * @typedef {{ slot_minutes: number, queued_minutes: number }} UsageTotal
 * @typedef {UsageTotal & { job: string }} JobUsage
 * @typedef {{ minute: string, peak: number, queued: number }} MinuteUsage
 * @typedef {{ from: number, minuteCount: number, minutes: MinuteUsage[], otherTeams: UsageTotal | null, jobs: ListPage<JobUsage> }} Usage
 */

export const JOB_PREFIX = "jobs_";
const JOBS_PER_PAGE = 10;
/** Keeps a bar a few pixels wide. Each range is a multiple of it, or shorter. */
const MAX_BAR_COUNT = 180;
const DEFAULT_HOURS = "3";
/** @type {Record<string, string>} */
const RANGE_LABELS = { 1: "1h", 3: "3h", 12: "12h", 24: "24h", 48: "48h" };

/** @returns {string} */
export const getRangeHours = () => (Object.hasOwn(RANGE_LABELS, query("hours")) ? query("hours") : DEFAULT_HOURS);

/**
 * @param {string} pool
 * @returns {Promise<Usage>}
 */
export async function fetchUsage(pool) {
  const to = (Math.floor(Date.now() / MINUTE) + 1) * MINUTE;
  const from = to - Number(getRangeHours()) * HOUR;
  const filters = { from: iso(from), to: iso(to), search: query(`${JOB_PREFIX}search`) };
  const page = await fetchListPage(path`/pools/${pool}/usage`, filters, {
    prefix: JOB_PREFIX,
    pageSize: JOBS_PER_PAGE,
  });
  // This route pages one field of an object.
  const { minutes, jobs, other_teams } = /** @type {any} */ (page.rows);
  return { from, minuteCount: (to - from) / MINUTE, minutes, otherTeams: other_teams, jobs: { ...page, rows: jobs } };
}

/**
 * @param {Usage} usage
 * @returns {number | undefined} The time up to which history has expired, if that is within the range.
 */
function findExpiry({ from, jobs }) {
  const expiredThrough = Date.parse(jobs.headers.get("x-history-expired-through") ?? "");
  return expiredThrough >= from ? expiredThrough : undefined;
}

/**
 * @param {Usage} usage
 * @returns {unknown}
 */
function renderChart(usage) {
  const { from, minuteCount } = usage;
  const barMinutes = Math.ceil(minuteCount / MAX_BAR_COUNT);
  const [step, barCount] = [barMinutes * MINUTE, minuteCount / barMinutes];
  const [peaks, queueLengths] = [Array(barCount).fill(0), Array(barCount).fill(0)];
  for (const { minute, peak, queued } of usage.minutes) {
    const index = Math.floor((Date.parse(minute) - from) / step);
    peaks[index] = Math.max(peaks[index], peak);
    queueLengths[index] += queued / barMinutes;
  }
  const expiry = findExpiry(usage);

  /** @type {(index: number) => string} */
  const describe = (index) => {
    const at = from + index * step;
    const period = `${day(at)}, ${clock(at)}${barMinutes > 1 ? ` to ${clock(at + step)}` : ""}`;
    return `${period}: up to ${peaks[index]} in use, ${number(queueLengths[index])} queued`;
  };
  /** @type {(label: string, values: number[], height: number, tone: string) => Element} */
  const renderSeries = (label, values, height, tone) => {
    const gaps = expiry ? [[0, Math.min(barCount, (expiry - from) / step)]] : [];
    const ticks = timeTicks(from, step, barCount);
    return bars(/** @type {any} */ ({ label, values, height, describe, gaps, ticks, kindOf: () => tone }));
  };
  return [
    renderSeries("Peak slots in use", peaks, 130, ""),
    queueLengths.some((length) => length >= 0.2) && renderSeries("Mean queued attempts", queueLengths, 70, "warn"),
    expiry && h("p.list-note", "History up to ", time(expiry), " has expired, so earlier usage may be missing."),
  ];
}

/** @type {(minutes: number) => string} */
const formatMinutes = (minutes) => (minutes > 0 ? duration(Math.max(1, minutes * MINUTE)) : "0s");

/** @type {Column<JobUsage>[]} */
const JOB_COLUMNS = [
  ["Job", ({ job }) => jobLink(job), "name", "job"],
  ["Slot time", ({ slot_minutes }) => formatMinutes(slot_minutes), "number", "-slot_minutes"],
  ["Time queued", ({ queued_minutes }) => formatMinutes(queued_minutes), "number.secondary", "-queued_minutes"],
];

/**
 * @param {Usage} usage
 * @returns {unknown}
 */
function renderJobs(usage) {
  const { jobs, otherTeams } = usage;
  const subject = otherTeams ? "job of your teams" : "job";
  const emptyText = query(`${JOB_PREFIX}search`)
    ? "No job matches."
    : `No ${subject} used the pool in ${findExpiry(usage) ? "the retained part of " : ""}this range.`;
  return [
    renderList(jobs, JOB_COLUMNS, { noun: "job", emptyText }),
    otherTeams &&
      h(
        "p.list-note",
        `Other teams used ${formatMinutes(otherTeams.slot_minutes)} of slot time, `,
        `and were queued for ${formatMinutes(otherTeams.queued_minutes)}.`,
      ),
  ];
}

/**
 * @param {Section<Usage>} section
 * @returns {Element[]}
 */
export function renderUsage(section) {
  const hours = getRangeHours();
  const selectRange = (/** @type {string} */ hours) => setListFilters({ hours }, JOB_PREFIX);
  const controls = h(
    "div.row.usage-controls",
    legend({ "peak slots in use": "", "mean queued attempts": "warn" }),
    choices("Range", RANGE_LABELS, hours, selectRange),
  );
  const search = renderSearchField("Search jobs", { prefix: JOB_PREFIX });
  return [
    card(["Usage by all teams", controls], section.renderContent(renderChart)),
    card([`Jobs in the last ${RANGE_LABELS[hours]}`, search], section.renderContent(renderJobs)),
  ];
}
