// @ts-check
// Sends one API request, within a timeout.

/** @import { ErrorReason } from "../errors.js" */

/**
 * @typedef {object} RequestOptions
 * @property {Record<string, unknown>} [query] Empty values are omitted.
 * @property {any} [body]
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 * @property {number} [timeoutMilliseconds]
 */

/**
 * An error with the fields of the response's body. `status` is absent if there was no response.
 * @typedef {Error & { status?: number, isTransient?: boolean, reasons?: ErrorReason[] }} RequestError
 */

/** Exceeds the time for which a server waits for an election and then for its replica, so that its own error arrives first. */
const READ_TIMEOUT_MILLISECONDS = 30_000;
/** For writes, queries, forecasts and logs. The server limits their work, and the connection monitor detects a hung server. */
const SLOW_REQUEST_TIMEOUT_MILLISECONDS = 60 * 60_000;
const SLOW_READ_ROUTE = /^\/forecast|\/log\b/;
/** A server responds with 503, and a proxy with the others. */
const TRANSIENT_STATUSES = [502, 503, 504];
/** Exceeds the time for which a sign-out waits for its commit. */
const NAVIGATION_TIMEOUT_MILLISECONDS = 10_000;

/** @type {AbortSignal | undefined} */
let defaultSignal;
let allRequests = new AbortController();
let navigationStartedAt = 0;
/** @type {string | null} */
let lostHistoryFile = null;

addEventListener("beforeunload", () => {
  navigationStartedAt = Date.now();
});

/**
 * Reloads the document, unless that would cancel a navigation.
 * @returns {void}
 */
export function reloadDocument() {
  if (Date.now() - navigationStartedAt > NAVIGATION_TIMEOUT_MILLISECONDS) location.reload();
}

/**
 * @param {string} message
 * @returns {RequestError} An error that a retry may clear.
 */
export const createTransientError = (message) => Object.assign(new Error(message), { isTransient: true });

/** @returns {string | null} The path of a lost history file, if a response since `clearLostHistoryFile` may lack its rows. */
export const getLostHistoryFile = () => lostHistoryFile;

/** @returns {void} */
export function clearLostHistoryFile() {
  lostHistoryFile = null;
}

/**
 * @param {RequestError} error
 * @returns {void}
 */
export function failPendingRequests(error) {
  allRequests.abort(error);
  allRequests = new AbortController();
}

/**
 * Makes `signal` the default of the requests that `startRequests` starts before its first `await`.
 * @template Result
 * @param {AbortSignal} signal
 * @param {() => Result} startRequests
 * @returns {Result}
 */
export function runWithSignal(signal, startRequests) {
  const previousSignal = defaultSignal;
  defaultSignal = signal;
  try {
    return startRequests();
  } finally {
    defaultSignal = previousSignal;
  }
}

/**
 * Unlike `AbortSignal.timeout`, it can be cancelled, and its reason is a message for the user.
 * @param {number} milliseconds
 * @returns {{ signal: AbortSignal, cancel: () => void }}
 */
function startTimeout(milliseconds) {
  const controller = new AbortController();
  const message = `the server did not respond within ${milliseconds / 1000} seconds`;
  const timer = setTimeout(() => controller.abort(createTransientError(message)), milliseconds);
  return { signal: controller.signal, cancel: () => clearTimeout(timer) };
}

/**
 * The timeout also covers reading the body. That of a slow request ends with the headers, so that polls accumulate no timers.
 * @param {string} method
 * @param {string} route
 * @param {RequestOptions} options
 * @returns {Promise<Response>} A successful response. Otherwise it rejects with a `RequestError`, or the reason of `signal`.
 */
export async function sendRequest(method, route, options = {}) {
  const { query = {}, body, headers, signal: callerSignal = defaultSignal, timeoutMilliseconds } = options;
  const isSlow = method !== "GET" || SLOW_READ_ROUTE.test(route);
  const defaultTimeout = isSlow ? SLOW_REQUEST_TIMEOUT_MILLISECONDS : READ_TIMEOUT_MILLISECONDS;
  const timeout = startTimeout(timeoutMilliseconds ?? defaultTimeout);
  const signals = [callerSignal, allRequests.signal, timeout.signal];
  const signal = AbortSignal.any(signals.filter((each) => each !== undefined));
  const parameters = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const url = `/api/v1${route}?${new URLSearchParams(parameters.map(([name, value]) => [name, `${value}`]))}`;

  const response = await fetch(url, { method, headers, signal, body: body && JSON.stringify(body) }).catch(() => {
    timeout.cancel();
    throw signal.reason ?? createTransientError("the server is unreachable");
  });
  if (isSlow) timeout.cancel();
  const { ok, status } = response;
  lostHistoryFile ??= response.headers.get("x-lost-history-file");
  // Without a session, the document's URL returns the sign-in form.
  if (status === 401) reloadDocument();
  if (ok) return response;
  const { error = `the server responded with status ${status}`, ...fields } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error), fields, { status, isTransient: TRANSIENT_STATUSES.includes(status) });
}
