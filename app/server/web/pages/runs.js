import { h } from "../dom.js";
import { renderDateFilter, renderNameFilter } from "../filters.js";
import { renderExpiryNote } from "../job/history.js";
import { listRunColumns } from "../job/run-columns.js";
import { fetchListPage, renderList, setListFilters } from "../list.js";
import { card, choices, heading, jobLink, link } from "../parts.js";
import { query, withQuery } from "../router.js";

const STATES = { "": "All", running: "Running", queued: "Queued", failed: "Failed", unknown: "Unknown", succeeded: "Succeeded", cancelled: "Cancelled" };
const FILTERS = ["job", "team", "state", "from_date", "to_date"];

function renderTriesNote() {
  const [verb, label, all_tries] = query("all_tries") === "true" ? ["included", "Omit them", ""] : ["omitted", "Include them", "true"];
  return h("p.list-note", `Tries that a rerun or a backfill has replaced are ${verb}. `, link(withQuery({ all_tries, page: "" }), label));
}

export default () => ({
  title: "Runs",
  load: () => fetchListPage("/runs", Object.fromEntries([...FILTERS, "all_tries"].map((name) => [name, query(name)]))),
  view(page) {
    return [
      heading("Runs", query("job") && ["Of ", jobLink(query("job"))]),
      h("div.row", renderNameFilter("Team", "team"), renderNameFilter("Job", "job"), renderDateFilter("Data date from", "from_date"), renderDateFilter("Data date to", "to_date")),
      h("div.row", choices("State", STATES, query("state"), (state) => setListFilters({ state }))),
      card(
        null,
        renderList(page, listRunColumns({ hasJobColumn: true }), { noun: "run", emptyText: FILTERS.some(query) ? "No run matches." : "There are no runs." }),
        ["failed", "succeeded", "cancelled"].includes(query("state")) && renderTriesNote(),
        renderExpiryNote(page, "runs", query("from_date")),
      ),
    ];
  },
});
