// @ts-check
// The list of workers on the Cluster page.

import { h } from "../dom.js";
import { duration, number, SECOND } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { badge, card, choices, empty, meter } from "../parts.js";
import { query } from "../router.js";

/** @import { Column, ListPage } from "../list.js" */

/**
 * @typedef {object} Worker
 * @property {string} worker
 * @property {"connected" | "unresponsive" | "dead"} state
 * @property {Record<string, string>} labels
 * @property {number} slots
 * @property {number} running
 * @property {number} waiting
 * @property {number} silent_seconds
 * @property {number} format_version
 */

const STATE_LABELS = { "": "All", connected: "Connected", unresponsive: "Unresponsive", dead: "Dead" };

/**
 * @param {Worker} worker
 * @returns {unknown[]}
 */
const renderLabels = ({ labels }) => Object.entries(labels).map(([key, value]) => [h("code", `${key}=${value}`), " "]);

/**
 * @param {Worker} worker
 * @returns {string}
 */
const formatHeartbeatAge = ({ silent_seconds }) => `${silent_seconds ? duration(silent_seconds * SECOND) : "<1s"} ago`;

/** @type {Column<Worker>[]} */
const COLUMNS = [
  ["Worker", (worker) => worker.worker, "name", "worker"],
  ["State", (worker) => badge(worker.state), "", "state"],
  ["Running", (worker) => worker.state !== "dead" && meter(worker.running, worker.slots), "", "-running"],
  ["Eligible attempts", (worker) => worker.state !== "dead" && number(worker.waiting), "number.optional", "-waiting"],
  ["Labels", renderLabels, "wraps.optional"],
  ["Last heartbeat", formatHeartbeatAge, "number.faint.secondary", "-silent_seconds"],
  ["Format", (worker) => number(worker.format_version), "number.optional"],
];

/** @returns {Promise<ListPage<Worker>>} */
export const fetchWorkers = () =>
  fetchListPage("/workers", { search: query("search"), state: query("state"), include_dead: true });

/**
 * @param {ListPage<Worker> | null} page `null` if the server has no leader.
 * @returns {Element}
 */
export function renderWorkers(page) {
  if (!page) return card("Workers", empty("The workers are unknown, because only a leader receives their heartbeats."));
  const filters = h(
    "div.row.worker-filters",
    renderSearchField("Search workers", { placeholder: "Search by name or label" }),
    choices("State", STATE_LABELS, query("state"), (/** @type {string} */ state) => setListFilters({ state })),
  );
  const emptyText = ["search", "state"].some(query)
    ? "No worker matches the filters."
    : "No worker is connected. Start one with `stagger worker --nats URL`.";
  return card(["Workers", filters], h("div.workers", renderList(page, COLUMNS, { noun: "worker", emptyText })));
}
