// Shows the page that the address names, and keeps it current.
//
// A page is a function of its path's parts. It returns `load`, which fetches its data, and `view`, which
// draws that. All that a link should share is in the address.

import { patch } from "./dom.js";
import { getConnectionError, monitorConnection } from "./shell/connection.js";
import { isRejection, renderNotices, renderPlaceholder, reportViewError } from "./shell/failures.js";
import { createPage, PENDING_PAGE, prefetchPages } from "./shell/pages.js";
import { restorePosition, savePosition } from "./shell/positions.js";
import { clearLostHistoryFile, runWithSignal } from "./shell/requests.js";

const POLL_MILLIS = 2000;
/** Limits the backoff after a slow response, which may have been slow only because of an outage. */
const MAX_POLL_MILLIS = 10_000;
/** The age, beyond a page's own poll interval, at which its data is marked as stale, even if no request has failed. */
const STALE_MILLIS = 2 * MAX_POLL_MILLIS;
const main = document.getElementById("main");
let routes, onMove, shown, timer, pendingLoad;

export const query = (name) => new URLSearchParams(location.search).get(name) ?? "";

/** This address with some parameters changed. An empty one is left out. */
export function withQuery(changes) {
  const all = Object.entries({ ...Object.fromEntries(new URLSearchParams(location.search)), ...changes });
  const search = new URLSearchParams(all.filter(([, value]) => value)).toString();
  return location.pathname + (search && `?${search}`);
}

export function go(address, { replace = false } = {}) {
  if (!replace) savePosition(shown.address);
  history[replace ? "replaceState" : "pushState"](null, "", address);
  return arrive();
}

/** Changes URL parameters that `load` does not read, without a request or a history entry. */
export function replaceViewParameters(changes) {
  history.replaceState(null, "", withQuery(changes));
  shown.address = getAddress();
}

/** Returns a signal that is aborted when the user leaves the current page. */
export const getPageSignal = () => shown.abortController.signal;

const getAddress = () => location.pathname + location.search;

const isStale = ({ page, data, error, loadedAt }) =>
  Boolean(data && (error || getConnectionError(page) || (page.isLive !== false && Date.now() - loadedAt > STALE_MILLIS + (page.pollMilliseconds ?? 0))));

export function redraw() {
  const { page, data, loadedAt, hasQueryChanged } = shown;
  let { error } = shown;
  let content;
  try {
    content = data && page.view(data);
  } catch (viewError) {
    // The data of the previous query string need not suit the current one, and is about to be replaced.
    if (!hasQueryChanged) error = reportViewError(viewError);
    else if (!error) return;
  }
  const isErrorInPlaceholder = !content && isRejection(error);
  patch(main, content || renderPlaceholder(page.title, error), renderNotices(isErrorInPlaceholder ? null : error, getConnectionError(page), isStale(shown) && loadedAt));
  main.ariaBusy = hasQueryChanged || (!data && !error);
}

/** After a change of query, the dimmed page and its focused field remain if a retry or an edit of that field may clear `error`. */
function getFailedLoadOutcome({ data, hasQueryChanged }, error) {
  const isDataRetained = Boolean(data) && (hasQueryChanged ? error.isTransient || error.status === 400 : !isRejection(error));
  return isDataRetained ? { error } : { data: null, error, hasQueryChanged: false };
}

export async function refresh() {
  clearTimeout(timer);
  pendingLoad?.abort();
  const [visit, { signal }, started] = [shown, (pendingLoad = new AbortController()), Date.now()];
  const outcome = await runWithSignal(signal, async () => visit.page.load(signal)).then(
    (data) => ({ data, error: null, loadedAt: Date.now(), hasQueryChanged: false }),
    (error) => getFailedLoadOutcome(visit, error),
  );
  if (signal.aborted) return;
  pendingLoad = null;
  Object.assign(visit, outcome, { isRecovering: false });
  // A slow answer is asked for less often.
  const delay = visit.error?.isTransient ? POLL_MILLIS / 2 : (visit.page.pollMilliseconds ?? Math.min(POLL_MILLIS + 4 * (Date.now() - started), MAX_POLL_MILLIS));
  if (visit.page.isLive !== false || visit.error?.isTransient) timer = setTimeout(poll, delay);
  redraw();
}

function handleProbe(hasRecovered) {
  if (hasRecovered || getConnectionError(shown.page) || isStale(shown)) redraw();
  // A pending load may be on a dead connection. It is restarted only once, because it may be what delays the probes.
  if (hasRecovered && !shown.isRecovering) {
    shown.isRecovering = true;
    refresh();
  }
}

const poll = () => (document.hidden ? (timer = setTimeout(poll, POLL_MILLIS)) : refresh());

async function arrive() {
  if (shown?.path !== location.pathname) {
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    if (shown) main.focus({ preventScroll: true });
    shown?.abortController.abort();
    const visit = (shown = { path: location.pathname, address: getAddress(), page: PENDING_PAGE, hasQueryChanged: false, abortController: new AbortController() });
    // This aborts the previous page's load.
    refresh();
    clearLostHistoryFile();
    main.replaceChildren();
    scrollTo(0, 0);
    onMove();
    redraw();
    const page = await createPage(routes, visit.path);
    if (visit !== shown) return;
    visit.page = page;
    document.title = `${page.title} · Stagger`;
    redraw();
  } else if (shown.address !== getAddress()) {
    shown.address = getAddress();
    main.ariaBusy = shown.hasQueryChanged = true;
  }
  await refresh();
}

async function traverseHistory() {
  const address = getAddress();
  // A link to a fragment also fires `popstate`.
  if (address === shown.address) return;
  savePosition(shown.address);
  // A focused field would retain its value.
  main.focus({ preventScroll: true });
  await arrive();
  if (address === shown.address) restorePosition(address);
}

export function start(...given) {
  [routes, onMove] = given;
  addEventListener("popstate", traverseHistory);
  document.addEventListener("visibilitychange", () => {
    if (document.hidden) return;
    if (isStale(shown)) redraw();
    if (!pendingLoad) refresh();
  });
  addEventListener("click", (event) => {
    const address = event.target.closest("a:not([download])")?.getAttribute("href");
    if (!address?.startsWith("/") || address.startsWith("/api") || event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(address);
  });
  monitorConnection(handleProbe);
  prefetchPages(routes);
  arrive();
}
