import { h } from "../dom.js";
import { renderFilter, renderNameFilter } from "../filters.js";
import { ago } from "../format.js";
import { fetchListPage, renderList, renderSearchField, setListFilters } from "../list.js";
import { renderMetadataSummary, renderOwner } from "../metadata.js";
import { badge, card, choices, heading, jobLink, runLink } from "../parts.js";
import { query } from "../router.js";

const renderPause = (pause) => pause?.note && h("div.description-summary", `Paused by ${pause.actor}: ${pause.note}`);

const OWNER_COLUMN = ["Owner", (job) => renderOwner(job.owner), "name.owner.secondary"];
const COLUMNS = [
  ["Job", (job) => [h("span.row", jobLink(job.job), job.paused && badge("paused"), job.overdue_since && badge("late")), renderPause(job.pause), renderMetadataSummary(job)], "name", "job"],
  ["Schedule", (job) => job.in_words ?? h("span.faint", "Only when triggered"), "wraps.secondary"],
  ["Spread", (job) => job.spread, "faint.secondary"],
  ["Last run", (job) => job.last_launch && runLink(job.last_launch, badge(job.last_state), " ", h("span.faint.secondary", ago(job.last_finished_at))), "", "-last_finished_at"],
  ["Next launch", (job) => ago(job.next_at), "number", "next_at"],
];

export default () => ({
  title: "Jobs",
  load: () => fetchListPage("/jobs", { search: query("search"), state: query("state"), team: query("team"), owner: query("owner"), tags: query("tags") }),
  view(page) {
    const isNarrowed = ["search", "state", "team", "owner", "tags"].some(query);
    const columns = page.rows.some((job) => job.owner) ? COLUMNS.toSpliced(1, 0, OWNER_COLUMN) : COLUMNS;
    return [
      heading("Jobs"),
      h(
        "div.row",
        renderSearchField("Search jobs", { placeholder: "Name, description, owner or tag" }),
        renderNameFilter("Team", "team"),
        renderFilter("Owner", "owner", { placeholder: "Any owner", size: 14 }),
        renderFilter("Tags", "tags", { placeholder: "Any tags", size: 14, title: "Tags, separated by commas" }),
        choices("State", { "": "All", failing: "Failing", late: "Late", paused: "Paused" }, query("state"), (state) => setListFilters({ state })),
      ),
      card(
        null,
        renderList(page, columns, { noun: "job", emptyText: isNarrowed ? "No job matches." : "There is no job yet. `stagger apply PATH` adds those of a job file." }),
      ),
    ];
  },
});
