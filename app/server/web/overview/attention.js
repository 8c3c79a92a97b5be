// @ts-check
// The list of jobs, runs, pools and workers that require an operator's action.

import { call, get, may, path } from "../api.js";
import { h } from "../dom.js";
import { ago, count, number, prose } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { card, choices, jobLink, link, runLink } from "../parts.js";
import { query } from "../router.js";

/**
 * @typedef {object} AttentionItem
 * @property {string} kind
 * @property {string} name
 * @property {string | null} launch
 * @property {string | null} pool
 * @property {string | null} upstream_launch
 * @property {string | null} upstream_team
 * @property {string | null} reason
 * @property {string | null} since
 */

/**
 * @typedef {object} Attention
 * @property {import("../list.js").ListPage<AttentionItem>} page
 * @property {Record<string, number>} totals
 * @property {number} failureCount
 */

const PAGE_SIZE = 20;

/** @type {Record<string, { label: string, tone: string }>} */
const KINDS = {
  dead_worker: { label: "dead worker", tone: "bad" },
  open_breaker: { label: "breaker open", tone: "bad" },
  unknown: { label: "unknown", tone: "warn" },
  missing_worker: { label: "no worker", tone: "warn" },
  paused_pool: { label: "pool paused", tone: "warn" },
  blocked: { label: "blocked", tone: "warn" },
  late: { label: "late", tone: "warn" },
  failing: { label: "failing", tone: "bad" },
};

/** @returns {Promise<Attention>} */
export async function fetchAttention() {
  const [page, totals, failures] = await Promise.all([
    fetchListPage("/attention", { kind: query("kind"), search: query("search") }, { pageSize: PAGE_SIZE }),
    /** @type {Promise<{ kind: string, count: number }[]>} */ (get("/attention/totals")),
    call("GET", "/failures", { query: { limit: 1 } }),
  ]);
  const failureCount = Number(failures.headers.get("x-total-count"));
  return { page, totals: Object.fromEntries(totals.map(({ kind, count }) => [kind, count])), failureCount };
}

/**
 * @param {AttentionItem} item
 * @returns {Element}
 */
function renderSubjectLink({ kind, name, launch }) {
  if (launch) return runLink(launch, name);
  if (kind === "open_breaker") return link(path`/pools/${name}`, name);
  if (kind === "dead_worker") return link(`/cluster?${new URLSearchParams({ state: "dead", search: name })}`, name);
  return jobLink(name);
}

/**
 * @param {AttentionItem} item
 * @returns {unknown}
 */
function renderReason({ kind, pool, upstream_launch, upstream_team, reason }) {
  if (kind === "paused_pool") return link(path`/pools/${pool}`, reason);
  return upstream_launch && may("read", upstream_team) ? link(path`/runs/${upstream_launch}`, reason) : prose(reason);
}

/** @type {import("../list.js").Column<AttentionItem>[]} */
const COLUMNS = [
  ["State", ({ kind }) => h(`span.badge.${KINDS[kind].tone}`, KINDS[kind].label), "compact", "kind"],
  ["Name", renderSubjectLink, "name", "name"],
  ["Reason", renderReason, "wraps.faint.second-row"],
  ["Since", (item) => ago(item.since), "number.compact", "-since"],
];

/**
 * @param {Attention} attention
 * @returns {Element}
 */
export function renderAttention({ page, totals, failureCount }) {
  const selectedKind = query("kind");
  const itemCount = Object.values(totals).reduce((sum, count) => sum + count, 0);
  const kindOptions = Object.entries(KINDS)
    .filter(([kind]) => totals[kind] > 0 || kind === selectedKind)
    .map(([kind, { label }]) => [kind, `${label} ${number(totals[kind])}`]);
  const options = { "": `all ${number(itemCount)}`, ...Object.fromEntries(kindOptions) };
  const isFiltered = Boolean(selectedKind || query("search"));
  const filters =
    (itemCount > 0 || isFiltered) &&
    h(
      "div.row.attention-filters",
      choices("Filter by state", options, selectedKind, (/** @type {string} */ kind) => setListFilters({ kind })),
      renderSearchField("Search jobs, pools and workers", { placeholder: "Search" }),
    );
  const emptyText = isFiltered ? "No item matches the filters." : "Nothing is failing, late or blocked.";
  const failureLink = failureCount > 0 && link("/failures", count(failureCount, "unresolved failure"));
  const list = renderList(page, COLUMNS, { noun: "item", emptyText });
  return h("div.attention", card(["Needs attention", failureLink, filters], list));
}
