// @ts-check
// Creates the page of a path. A page's modules are imported when it is first needed, so that a first visit waits for no others.

import { createErrorPage, reportViewError } from "./failures.js";

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {boolean} [isLive] If false, the page is not polled.
 * @property {number} [pollMilliseconds] Replaces the default poll interval of about two seconds.
 * @property {boolean} [needsLeader] If false, the page stays current without a leader, and reports that itself.
 * @property {(signal: AbortSignal) => Promise<unknown>} load
 * @property {(data: any) => unknown} [view]
 */

/** @typedef {{ default: (name?: string) => Page }} PageModule */
/** @typedef {Record<string, () => Promise<PageModule>>} Routes */

/** Leaves the connections to the first page, whose log or forecast may arrive after it is drawn. */
const PREFETCH_DELAY_MILLISECONDS = 2000;

/**
 * Stands in for a page while its modules are imported.
 * @type {Page}
 */
export const PENDING_PAGE = { title: "", load: () => new Promise(() => {}) };

/**
 * Even for a loaded module, `import` would let the browser paint a frame without the page.
 * @type {Map<string, PageModule>}
 */
const modulesByRoute = new Map();

/**
 * @param {Routes} routes
 * @param {string} route
 * @returns {Promise<PageModule | undefined>} `undefined` if a module cannot be loaded.
 */
async function importPage(routes, route) {
  try {
    if (!modulesByRoute.has(route)) modulesByRoute.set(route, await routes[route]());
  } catch (error) {
    console.error(error);
  }
  return modulesByRoute.get(route);
}

/**
 * Imports one page at a time, so that API requests find a free connection.
 * @param {Routes} routes
 * @returns {void}
 */
export function prefetchPages(routes) {
  setTimeout(async () => {
    for (const route of Object.keys(routes)) await importPage(routes, route);
  }, PREFETCH_DELAY_MILLISECONDS);
}

/**
 * @param {Routes} routes
 * @param {string} path
 * @returns {Promise<Page>} The page of `path`, or a page that explains why there is none.
 */
export async function createPage(routes, path) {
  const [, section = "", name, ...subpages] = path.replace(/\/$/, "").split("/");
  const route = ["", section, ...(name === undefined ? [] : [name && "{name}"]), ...subpages].join("/");
  if (!(route in routes)) return createErrorPage(404, `there is no page at \`${path}\``);
  const module = await importPage(routes, route);
  // A browser does not repeat a failed import.
  if (!module) return createErrorPage(500, "the scripts of this page could not be loaded: reload the page");
  try {
    return module.default(name && decodeURIComponent(name));
  } catch (error) {
    if (error instanceof URIError) return createErrorPage(400, `\`${path}\` has an invalid percent escape`);
    return createErrorPage(500, reportViewError(error).message);
  }
}
