import { pausePool } from "../actions.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { badge, card, choices, heading, link, meter } from "../parts.js";
import { query } from "../router.js";

const STATE_LABELS = { "": "All", open: "Open", paused: "Paused", held: "Held", ramping: "Ramping" };

const budget = (pool) => (pool.retry_budget == null ? "none" : `${pool.retry_budget}%, ${number(pool.retries_left)} left`);

const COLUMNS = [
  ["Pool", (pool) => link(path`/pools/${pool.pool}`, pool.pool), "name", "pool"],
  ["State", (pool) => badge(pool.state), "", "state"],
  ["Slots in use", (pool) => meter(pool.in_use, pool.slots, pool.in_use >= pool.slots ? "warn" : ""), "secondary", "-in_use"],
  ["Queued", (pool) => number(pool.waiting), "number.secondary", "-waiting"],
  ["Rate", (pool) => pool.rate, "faint.secondary"],
  ["Retry budget", budget, "faint.secondary"],
  ["Deferred", (pool) => number(pool.retries_deferred), "number.secondary", "-retries_deferred"],
  ["Owner", (pool) => [pool.team, pool.source && ` (${pool.source})`], "name.faint.secondary", "team"],
  ["", (pool) => pausePool(pool), "number"],
];

export default () => ({
  title: "Pools",
  load: () => fetchListPage("/pools", { search: query("search"), state: query("state") }),
  view: (page) => [
    heading("Pools", "Shared resources, and the limits on their use"),
    h("div.row", renderSearchField("Search pools", { placeholder: "Search by name or owner" }), choices("State", STATE_LABELS, query("state"), (state) => setListFilters({ state }))),
    card(null, renderList(page, COLUMNS, { noun: "pool", emptyText: ["search", "state"].some(query) ? "No pool matches." : "There is no pool. Declare one under `pools` in a job file, and name it in a task's `pool`." })),
  ],
});
