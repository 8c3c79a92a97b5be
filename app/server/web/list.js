// @ts-check
// Lists that the server pages, sorts and filters. A list's state is in the URL, so that a link shares it.

import { call } from "./api.js";
import { createDebouncer } from "./debounce.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { table } from "./parts.js";
import { go, query, withQuery } from "./router.js";

const DEFAULT_PAGE_SIZE = 50;
/** Longer than the interval between keystrokes. The server completes an aborted search, so each keystroke must not start one. */
const SEARCH_DELAY_MILLISECONDS = 200;

/** Only the focused search field can have a pending change, so all fields share it. */
const searchDebouncer = createDebouncer(SEARCH_DELAY_MILLISECONDS);

/**
 * @template Row
 * @typedef {object} ListPage
 * @property {Row[]} rows
 * @property {number} total The number of rows on all pages.
 * @property {number} offset
 * @property {number} pageSize
 * @property {string} prefix The prefix of the list's URL parameters, which distinguishes the lists of one view.
 * @property {Headers} headers
 */

/**
 * A title, a function that renders a row's cell, a class, and the API's name of the column if the list can be sorted by it.
 * With a leading `-` in that name, the first click sorts in descending order.
 * @template Row
 * @typedef {[title: string, renderCell: (row: Row) => unknown, className?: string, sortKey?: string]} Column
 */

/**
 * Fetches the page that the URL selects. If the list has shrunk below that page, fetches its last page.
 * @template Row
 * @param {string} route
 * @param {Record<string, unknown>} filters
 * @param {{ prefix?: string, pageSize?: number }} options
 * @returns {Promise<ListPage<Row>>}
 */
export async function fetchListPage(route, filters = {}, { prefix = "", pageSize = DEFAULT_PAGE_SIZE } = {}) {
  const sortKey = query(`${prefix}sort`);
  const order = { sort: sortKey.replace(/^-/, ""), descending: sortKey.startsWith("-") || null };

  /** @type {(pageIndex: number) => Promise<ListPage<Row>>} */
  const fetchPage = async (pageIndex) => {
    const offset = pageIndex * pageSize;
    const response = await call("GET", route, { query: { ...filters, ...order, offset, limit: pageSize } });
    const { headers } = response;
    return {
      rows: await response.json(),
      total: Number(headers.get("x-total-count")),
      offset,
      pageSize,
      prefix,
      headers,
    };
  };

  const page = await fetchPage(Math.max(0, Number.parseInt(query(`${prefix}page`), 10) - 1 || 0));
  return page.offset > 0 && page.offset >= page.total
    ? fetchPage(Math.max(0, Math.ceil(page.total / pageSize) - 1))
    : page;
}

/**
 * Changes URL parameters, and returns the list to its first page.
 * @param {Record<string, string>} changes
 * @param {string} prefix
 * @returns {void}
 */
export function setListFilters(changes, prefix = "") {
  go(withQuery({ ...changes, [`${prefix}page`]: "" }), { replace: true });
}

/**
 * @param {string} label
 * @param {{ prefix?: string, name?: string, placeholder?: string }} options `name` is the URL parameter, after `prefix`.
 * @returns {Element}
 */
export function renderSearchField(label, { prefix = "", name = "search", placeholder = label } = {}) {
  /** @type {(event: Event & { target: HTMLInputElement }) => void} */
  const oninput = ({ target: { value } }) => {
    const { href } = location;
    searchDebouncer.scheduleCall(() => href === location.href && setListFilters({ [prefix + name]: value }, prefix));
  };
  const handlers = { oninput, onblur: searchDebouncer.flushCall };
  return h("input", { type: "search", value: query(prefix + name), placeholder, "aria-label": label, ...handlers });
}

/**
 * @param {string} title
 * @param {string} sortKey
 * @param {string} prefix
 * @returns {Element}
 */
function renderSortButton(title, sortKey, prefix) {
  const [selectedKey, column] = [query(`${prefix}sort`), sortKey.replace(/^-/, "")];
  const direction = { [column]: "ascending", [`-${column}`]: "descending" }[selectedKey];
  const nextKey = direction ? (direction === "ascending" ? `-${column}` : column) : sortKey;
  const onclick = () => setListFilters({ [`${prefix}sort`]: nextKey }, prefix);
  const label = direction ? `${title}, sorted ${direction}` : `Sort by ${title}`;
  return h("button.sort", { type: "button", "aria-label": label, "data-direction": direction, onclick }, title);
}

/**
 * @param {Omit<ListPage<unknown>, "headers">} page
 * @param {string} noun
 * @param {string} [plural]
 * @returns {Element | false} The range of the page's rows, the total, and links to the other pages.
 */
export function renderPager({ rows, total, offset, pageSize, prefix }, noun, plural) {
  const [pageNumber, pageCount] = [offset / pageSize + 1, Math.ceil(total / pageSize)];
  const range = pageCount > 1 && `${number(offset + 1)} to ${number(offset + rows.length)} of `;

  /** @type {(label: string, target: number) => Element} */
  const renderPageLink = (label, target) =>
    target === pageNumber || target < 1 || target > pageCount
      ? h("span.unavailable", { "aria-hidden": "true", "data-label": label })
      : h(
          "a",
          { href: withQuery({ [`${prefix}page`]: target > 1 ? `${target}` : "" }), "aria-label": `${label} page` },
          label,
        );

  const targets = { First: 1, Previous: pageNumber - 1, Next: pageNumber + 1, Last: pageCount };
  const links = pageCount > 1 && Object.entries(targets).map(([label, target]) => renderPageLink(label, target));
  return total > 0 && h("div.row.pager", h("span", range, count(total, noun, plural)), h("div.row", links));
}

/**
 * @template Row
 * @param {ListPage<Row>} page
 * @param {(Column<Row> | false)[]} columns
 * @param {{ noun: string, plural?: string, emptyText: string }} labels
 * @returns {(Element | false)[]} The table and its pager.
 */
export function renderList(page, columns, { noun, plural, emptyText }) {
  const tableColumns = columns
    .filter((column) => column !== false)
    .map(([title, renderCell, className, sortKey]) => [
      sortKey ? renderSortButton(title, sortKey, page.prefix) : title,
      renderCell,
      className,
    ]);
  return [table(tableColumns, page.rows, emptyText), renderPager(page, noun, plural)];
}
