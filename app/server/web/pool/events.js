// @ts-check
// A pool's pauses, breaker transitions and limit changes.

import { path } from "../api.js";
import { time, words } from "../format.js";
import { renderExpiryNote } from "../job/history.js";
import { fetchListPage, renderList } from "../list.js";
import { card } from "../parts.js";

/**
 * @import { Column, ListPage } from "../list.js"
 * @typedef {{ at: string, kind: string, team: string, reason: string | null }} PoolEvent
 */

const PAGE_SIZE = 10;

/** @type {Column<PoolEvent>[]} */
const COLUMNS = [
  ["Time", ({ at }) => time(at), "", "at"],
  ["Event", ({ kind, team }) => [words(kind), team !== "*" && ` for team ${team}`], "wraps"],
  ["Reason", ({ reason }) => reason, "wraps.faint"],
];

/** @type {(pool: string) => Promise<ListPage<PoolEvent>>} */
export const fetchEvents = (pool) =>
  fetchListPage(path`/pools/${pool}/events`, {}, { prefix: "events_", pageSize: PAGE_SIZE });

/**
 * @param {ListPage<PoolEvent>} page
 * @returns {Element}
 */
export function renderEvents(page) {
  const list = renderList(page, COLUMNS, { noun: "event", emptyText: "History has no event of this pool." });
  return card("Events", list, renderExpiryNote(page, "events"));
}
