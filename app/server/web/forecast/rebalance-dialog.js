// @ts-check
// The dialog that previews and applies a rebalance.

import { ask } from "../actions.js";
import { call, createIdempotencyKey, may, post } from "../api.js";
import { h } from "../dom.js";
import { count, duration, number, SECOND } from "../format.js";
import { listTeams } from "../overview/scope.js";
import { button, table } from "../parts.js";

/** @typedef {{ job: string, from_seconds: number, to_seconds: number, motive: string }} Move */
/** @typedef {{ aim: string, team?: string }} RebalanceOptions */
/** @typedef {{ search: string, offset: number }} MovePage */
/** @typedef {{ move_count: number, match_count: number, moves: Move[], peak_before: number, peak_after: number }} RebalancePreview */

const PAGE_SIZE = 8;
const FIRST_PAGE = { search: "", offset: 0 };

/** @type {Record<string, { label: string, emptyText: string }>} */
const MODES = {
  balance: { label: "Flatten the peaks", emptyText: "No move would lower a peak. Only jobs with a spread can move." },
  undo: { label: "Undo the latest rebalance", emptyText: "There is no rebalance to undo." },
  reset: { label: "Restore the hashed offsets", emptyText: "Every job has its hashed offset." },
};

/**
 * @param {number} seconds
 * @returns {string}
 */
const formatOffset = (seconds) => (seconds ? duration(seconds * SECOND) : "0s");

/** @type {import("../list.js").Column<Move>[]} */
const MOVE_COLUMNS = [
  ["Job", (move) => move.job, "name"],
  ["Reason", (move) => move.motive, "faint.secondary"],
  ["Offset", (move) => formatOffset(move.from_seconds), "number.secondary"],
  ["New offset", (move) => formatOffset(move.to_seconds), "number"],
];

/**
 * @param {RebalancePreview} preview
 * @param {MovePage} page
 * @param {(page: MovePage) => void} selectPage
 * @returns {unknown[]}
 */
function renderMovePage({ move_count, match_count, moves }, { search, offset }, selectPage) {
  /** @type {(label: string, target: number) => Element} */
  const renderPageButton = (label, target) => {
    const isDisabled = target < 0 || target >= match_count;
    const onclick = () => isDisabled || selectPage({ search, offset: target });
    // `aria-disabled` keeps the focus on a button that reaches the end of the list.
    return h("button", { type: "button", "aria-disabled": `${isDisabled}`, onclick }, label);
  };
  const searchField = h("input", {
    type: "search",
    value: search,
    placeholder: "Search jobs",
    "aria-label": "Search the moves",
    oninput: (/** @type {Event & { target: HTMLInputElement }} */ event) =>
      selectPage({ search: event.target.value, offset: 0 }),
    // Enter would submit the form.
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      if (event.key === "Enter") event.preventDefault();
    },
  });
  const range = `${number(offset + 1)} to ${number(offset + moves.length)} of ${count(match_count, "job")}`;
  const pageButtons = [renderPageButton("Previous", offset - PAGE_SIZE), renderPageButton("Next", offset + PAGE_SIZE)];
  return [
    (move_count > PAGE_SIZE || search !== "") && searchField,
    table(MOVE_COLUMNS, moves, "No job matches the search."),
    match_count > PAGE_SIZE && h("div.row.pager", h("span", range), h("div.row", pageButtons)),
  ];
}

/**
 * @param {RebalanceOptions} options
 * @param {MovePage} page If the list has shrunk below this page, fetches its first page.
 * @returns {Promise<[RebalancePreview, MovePage]>}
 */
async function fetchPreview(options, page) {
  const request = { query: { ...page, limit: PAGE_SIZE }, body: { ...options, dry_run: true } };
  /** @type {RebalancePreview} */
  const preview = await (await call("POST", "/rebalance/preview", request)).json();
  return page.offset > 0 && preview.moves.length === 0
    ? fetchPreview(options, { ...page, offset: 0 })
    : [preview, page];
}

/**
 * @param {RebalanceOptions} options
 * @param {MovePage} requestedPage
 * @param {(page: MovePage) => void} selectPage
 * @returns {Promise<unknown>}
 */
async function previewRebalance(options, requestedPage, selectPage) {
  const [preview, page] = await fetchPreview(options, requestedPage);
  if (preview.move_count === 0) return h("p", MODES[options.aim].emptyText);
  const peaks = `from ${number(preview.peak_before)} to ${count(preview.peak_after, "launch", "launches")}`;
  return [
    h("p", `${count(preview.move_count, "job")} will move, from the next period. The busiest minute goes ${peaks}.`),
    h("div.rebalance-moves", renderMovePage(preview, page, selectPage)),
  ];
}

/** @returns {void} */
function openRebalanceDialog() {
  const teams = listTeams("deploy");
  const modeOptions = Object.entries(MODES).map(([value, { label }]) => h("option", { value }, label));
  const teamOptions = teams?.map((team) => h("option", team));
  let page = FIRST_PAGE;
  const fields = h(
    "div.stack.rebalance-options",
    { oninput: () => (page = FIRST_PAGE) },
    h("label", "Action", h("select", { name: "aim" }, modeOptions)),
    teams && h("label", "Team", h("select", { name: "team" }, teamOptions)),
  );
  /** @type {(selectedPage: MovePage) => void} */
  const selectPage = (selectedPage) => {
    page = selectedPage;
    fields.closest("form")?.dispatchEvent(new Event("input"));
  };
  /** @type {(options: RebalanceOptions) => Promise<unknown>} */
  const preview = (options) => previewRebalance(options, page, selectPage);
  // With the key of an earlier dialog, the server would repeat that outcome instead of applying the previewed moves.
  const idempotencyKey = createIdempotencyKey();
  /** @type {(options: RebalanceOptions) => Promise<string>} */
  const applyRebalance = async (options) =>
    `Moved ${count((await post("/rebalance", options, idempotencyKey)).moves.length, "job")}`;
  ask("Rebalance", "Move jobs", fields, applyRebalance, { preview });
}

/** @returns {Element | false} */
export const renderRebalanceButton = () => may("deploy") && button("Rebalance", openRebalanceDialog, "primary");
