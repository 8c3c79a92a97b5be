// @ts-check
// The list of mutes.

import { path } from "../api.js";
import { formatMuteTarget, renderMuteButton, renderUnmuteButton } from "../dialogs/mute.js";
import { h } from "../dom.js";
import { renderNameFilter } from "../filters.js";
import { ago } from "../format.js";
import { fetchListPage, renderList } from "../list.js";
import { card, heading, link } from "../parts.js";
import { query } from "../router.js";

/**
 * @import { Mute } from "../dialogs/mute.js"
 * @import { Column, ListPage } from "../list.js"
 */

const FILTER_NAMES = ["job", "team"];

/**
 * @param {Mute} mute
 * @returns {string}
 */
function getTargetUrl({ job, pool, team }) {
  if (job) return path`/jobs/${job}`;
  return pool ? path`/pools/${pool}` : path`/jobs?team=${team}`;
}

/**
 * @param {Mute} mute
 * @returns {unknown} A narrow screen shows the note here, because it hides that column.
 */
function renderTarget(mute) {
  return [link(getTargetUrl(mute), formatMuteTarget(mute)), h("div.faint.narrow-only", mute.note)];
}

/** @type {Column<Mute>[]} */
const COLUMNS = [
  ["Alerts of", renderTarget, "name", "target"],
  ["Note", ({ note }) => note, "wraps.secondary"],
  ["Muted by", ({ muted_by }) => muted_by, "name.faint.secondary", "muted_by"],
  ["Expires", ({ expires_at }) => ago(expires_at), "number", "expires_at"],
  ["Action", renderUnmuteButton, "number"],
];

/**
 * @param {ListPage<Mute>} page
 * @returns {unknown[]}
 */
function renderMutes(page) {
  const emptyText = FILTER_NAMES.some(query)
    ? "No mute matches."
    : "Nothing is muted. Use “Mute” on the page of a job or a pool.";
  return [
    heading("Mutes", "Alerts that are recorded, but not sent", renderMuteButton({}, "Mute a team")),
    h("div.row", renderNameFilter("Job", "job"), renderNameFilter("Team", "team")),
    card(null, renderList(page, COLUMNS, { noun: "mute", emptyText })),
  ];
}

export default () => ({
  title: "Mutes",
  load: () => fetchListPage("/mutes", Object.fromEntries(FILTER_NAMES.map((name) => [name, query(name)]))),
  view: renderMutes,
});
