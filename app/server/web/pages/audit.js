// @ts-check
// The audit log: who changed what, and when.

import { path } from "../api.js";
import { h } from "../dom.js";
import { renderDateFilter, renderFilter, renderNameFilter } from "../filters.js";
import { isLocal, iso, time } from "../format.js";
import { renderExpiryNote } from "../job/history.js";
import { fetchListPage, renderList, renderSearchField } from "../list.js";
import { card, heading, jobLink, link, notice, runLink } from "../parts.js";
import { query, withQuery } from "../router.js";

/** @import { Column, ListPage } from "../list.js" */

/**
 * @typedef {object} AuditRow
 * @property {string} at
 * @property {string} actor
 * @property {string} action
 * @property {string} target
 * @property {string | null} detail
 * @property {string | null} team Null for a change to the cluster, a token or a session.
 */

const TEXT_FILTERS = ["search", "actor", "action", "target", "team"];
const POOL_PREFIX = "pool ";

/**
 * @param {string} name The URL parameter that contains a date.
 * @param {number} dayOffset
 * @returns {string | undefined} The start of the day that is `dayOffset` days later, in the time zone that the user has chosen.
 */
function getDayStart(name, dayOffset) {
  const [, year, month, day] = (query(name).match(/^(\d{4})-(\d\d)-(\d\d)$/) ?? []).map(Number);
  if (!year) return undefined;
  return iso(isLocal() ? new Date(year, month - 1, day + dayOffset) : Date.UTC(year, month - 1, day + dayOffset));
}

/**
 * @param {AuditRow} row
 * @returns {Element | string}
 */
function renderTarget({ target, team, detail }) {
  if (!team || detail?.startsWith("removed")) return target;
  if (target.startsWith(POOL_PREFIX)) return link(path`/pools/${target.slice(POOL_PREFIX.length)}`, target);
  if (target === `${team}.*`) return link(`/jobs?${new URLSearchParams({ team })}`, target);
  return target.includes("@") ? runLink(target, target) : jobLink(target);
}

/**
 * @param {AuditRow} row
 * @returns {Element | string | null}
 */
function renderDetail({ action, detail }) {
  const backfillNumber = action.startsWith("backfill") && detail?.match(/^backfill (\d+)/)?.[1];
  return backfillNumber ? link(path`/backfills/${backfillNumber}`, detail) : detail;
}

/**
 * @param {"actor" | "action" | "team"} name
 * @returns {(row: AuditRow) => Element | null} Renders the row's value as a link that filters by it.
 */
function createFilterLinkRenderer(name) {
  return ({ [name]: value }) =>
    value === null
      ? null
      : h("a.filter-link", { href: withQuery({ [name]: value, page: "" }), title: `Filter by this ${name}` }, value);
}

/** @type {Column<AuditRow>[]} */
const COLUMNS = [
  ["Time", (row) => time(row.at), "audit-time", "at"],
  ["Actor", createFilterLinkRenderer("actor"), "audit-actor", "actor"],
  ["Action", createFilterLinkRenderer("action"), "audit-action", "action"],
  ["Target", (row) => [renderTarget(row), h("span.faint.narrow-only", renderDetail(row))], "name.second-row", "target"],
  ["Detail", renderDetail, "name.faint.secondary"],
  ["Team", createFilterLinkRenderer("team"), "audit-actor.secondary", "team"],
];

/** @returns {Promise<{ page?: ListPage<AuditRow> }>} There is no page if the dates are in the wrong order. */
async function fetchAuditPage() {
  const [from, to] = [getDayStart("from_date", 0), getDayStart("to_date", 1)];
  if (from && to && from >= to) return {};
  const filters = Object.fromEntries(TEXT_FILTERS.map((name) => [name, query(name)]));
  return { page: await fetchListPage("/audit", { ...filters, from, to }) };
}

/**
 * @param {{ page?: ListPage<AuditRow> }} data
 * @returns {Element[]}
 */
function renderAuditPage({ page }) {
  const isFiltered = [...TEXT_FILTERS, "from_date", "to_date"].some(query);
  const labels = { noun: "change", emptyText: isFiltered ? "No change matches." : "No change is recorded." };
  return [
    heading("Audit log", "Every change through the web UI, the CLI or the API"),
    h(
      "div.row",
      renderSearchField("Search the audit log"),
      renderDateFilter("From", "from_date"),
      renderDateFilter("To", "to_date"),
    ),
    h(
      "div.row.audit-filters",
      renderFilter("Actor", "actor", { placeholder: "All" }),
      renderFilter("Action", "action", { placeholder: "All" }),
      renderFilter("Target", "target", { placeholder: "All" }),
      renderNameFilter("Team", "team"),
    ),
    page
      ? card(null, renderList(page, COLUMNS, labels), renderExpiryNote(page, "changes", query("from_date")))
      : notice("warn", "“From” is after “To”. Choose an earlier “From” or a later “To”."),
  ];
}

export default function createAuditPage() {
  return { title: "Audit log", load: fetchAuditPage, view: renderAuditPage };
}
