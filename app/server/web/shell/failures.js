// @ts-check
// What the router shows instead of a page that cannot be loaded, and above one whose data is stale or incomplete.

import { h } from "../dom.js";
import { formatError } from "../errors.js";
import { ago, sentence } from "../format.js";
import { card, heading, link, notice } from "../parts.js";
import { getLostHistoryFile } from "./requests.js";

/** @import { Page } from "./pages.js" */
/** @import { RequestError } from "./requests.js" */

/** @type {Record<number, string>} */
const STATUS_TITLES = { 400: "Invalid URL", 403: "No access", 404: "Not found" };

/**
 * @param {RequestError | null | undefined} error
 * @returns {boolean} Whether the server has rejected what the URL names, so that earlier data for it is no longer true.
 */
export const isRejection = (error) => (error?.status ?? 0) in STATUS_TITLES;

/**
 * @param {number} status
 * @param {string} message
 * @returns {Page}
 */
export function createErrorPage(status, message) {
  const load = () => Promise.reject(Object.assign(new Error(message), { status }));
  return { title: STATUS_TITLES[status] ?? "Error", isLive: false, load };
}

/**
 * @param {unknown} error An exception that a page has thrown.
 * @returns {Error} The error to show.
 */
export function reportViewError(error) {
  reportError(error);
  return new Error(`this page cannot be shown, because of a bug in Stagger (${error})`);
}

/** @returns {Element[]} Links to the lists that may have what the URL names. */
function renderSuggestions() {
  const [, section, name] = location.pathname.split("/");
  const job = name?.split("@")[0];
  /** @type {Record<string, Record<string, string>>} */
  const targetsBySection = {
    jobs: { "Search for similar jobs": `/jobs?search=${job}`, "All jobs": "/jobs" },
    runs: { "Runs of this job": `/runs?job=${job}`, "All runs": "/runs" },
    pools: { "All pools": "/pools" },
    backfills: { "All backfills": "/backfills" },
  };
  const targets = {
    ...(location.search && { "Clear the URL's parameters": location.pathname }),
    ...(name && targetsBySection[section]),
    "Go to the overview": "/",
  };
  return Object.entries(targets).map(([label, href]) => link(href, label));
}

/**
 * @param {string} title
 * @param {RequestError | null | undefined} error
 * @returns {unknown[]} The content of a page that has no data.
 */
export function renderPlaceholder(title, error) {
  if (!error || !isRejection(error)) return [heading(title), !error && h("p.empty", "Loading…")];
  // The suggestions replace the remedy, which may name a command.
  const cause = error.reasons?.[0]?.cause ?? error.message.replace(/: [^:`]*`stagger .*/, "");
  const explanation = h("p", { role: "alert" }, sentence(cause));
  return [
    heading(STATUS_TITLES[Number(error.status)]),
    card(null, h("div.rejection", explanation, h("div.row", renderSuggestions()))),
  ];
}

/**
 * @param {RequestError | null | undefined} pageError
 * @param {RequestError | null} connectionError
 * @param {number | false} staleSince The time at which the data was loaded, if it is stale.
 * @returns {unknown[]}
 */
export function renderNotices(pageError, connectionError, staleSince) {
  const lostFile = getLostHistoryFile();
  const clusterLink = location.pathname !== "/cluster" && [" ", link("/cluster", "See the servers' status")];
  // A connection error explains a transient error of the page.
  const isPageErrorShown = pageError && !(connectionError && pageError.isTransient);
  const errors = [
    connectionError && notice("bad", sentence(connectionError.message), connectionError.status && clusterLink),
    isPageErrorShown && notice("bad", sentence(formatError(pageError))),
  ];
  const lostFileMessage = `this page may be incomplete, because the history file \`${lostFile}\` is lost`;
  return [
    errors.some(Boolean) && h("div.stack.problem", { role: "alert" }, errors),
    lostFile && h("div.lost-history", notice("warn", sentence(lostFileMessage), clusterLink)),
    staleSince && h("p.stale-marker", "Stale data: last updated ", ago(staleSince)),
  ];
}
