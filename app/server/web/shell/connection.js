// @ts-check
// Checks that the server responds, that it has a leader, and that the session cookie still belongs to the same user.

import { createTransientError, failPendingRequests, reloadDocument, sendRequest } from "./requests.js";

/** @import { RequestError, RequestOptions } from "./requests.js" */

const PROBE_INTERVAL_MILLISECONDS = 2000;
/** Bounds the time that the web UI adds to an outage. */
const RETRY_DELAY_MILLISECONDS = 500;
/** Exceeds the 2 seconds for which other requests can occupy all of a browser's connections to a server that has no leader. */
const PROBE_TIMEOUT_MILLISECONDS = 3000;
/** About 17 seconds, after which a server is hung rather than slow. */
const MAX_UNANSWERED_PROBES = 5;
const NO_LEADER_ERROR = Object.assign(
  createTransientError("this server has no connection to a leader: it is cut off, or a majority of servers is down"),
  { status: 503 },
);

/** @type {RequestError | null} */
let connectionError = null;

/**
 * @param {{ needsLeader?: boolean }} page
 * @returns {RequestError | null} The error of the latest probe, if it affects `page`.
 */
export const getConnectionError = ({ needsLeader = true }) =>
  needsLeader || connectionError !== NO_LEADER_ERROR ? connectionError : null;

/** @returns {Promise<void>} */
export const waitForRetry = () => new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MILLISECONDS));

/**
 * @param {RequestOptions} [options]
 * @returns {Promise<{ hasLeader: boolean, identity: Record<string, any> }>}
 */
async function fetchSession(options) {
  const response = await sendRequest("GET", "/session", options);
  return { hasLeader: response.headers.get("x-has-leader") !== "false", identity: await response.json() };
}

/** @returns {Promise<Record<string, any>>} */
async function waitForIdentity() {
  for (;;) {
    try {
      const { hasLeader, identity } = await fetchSession();
      connectionError = hasLeader ? null : NO_LEADER_ERROR;
      return identity;
    } catch (error) {
      const text = `Stagger cannot start, because ${/** @type {Error} */ (error).message}. Retrying…`;
      document.querySelector("main")?.replaceChildren(text);
      await waitForRetry();
    }
  }
}

/** The user for whom this document shows its name and buttons. */
export const session = await waitForIdentity();

/**
 * Rejects unless the server has a leader. Reloads the document if another tab has signed out, or signed in as another user.
 * @returns {Promise<void>}
 */
export async function verifyConnection() {
  const { hasLeader, identity } = await fetchSession({ timeoutMilliseconds: PROBE_TIMEOUT_MILLISECONDS });
  if (JSON.stringify(identity) !== JSON.stringify(session)) {
    reloadDocument();
    throw new Error("the signed-in user has changed");
  }
  if (!hasLeader) throw NO_LEADER_ERROR;
}

/**
 * Resolves after the probe interval if the document is visible, and otherwise when it becomes visible.
 * @returns {Promise<void>}
 */
async function waitForNextProbe() {
  const { promise, resolve } = Promise.withResolvers();
  const resolveIfVisible = () => document.hidden || resolve(undefined);
  const timer = setTimeout(resolveIfVisible, connectionError ? RETRY_DELAY_MILLISECONDS : PROBE_INTERVAL_MILLISECONDS);
  document.addEventListener("visibilitychange", resolveIfVisible);
  await promise;
  document.removeEventListener("visibilitychange", resolveIfVisible);
  clearTimeout(timer);
}

/**
 * @param {(hasRecovered: boolean) => void} handleProbe Called after each probe.
 * @returns {Promise<never>}
 */
export async function monitorConnection(handleProbe) {
  let unansweredCount = 0;
  for (;;) {
    await waitForNextProbe();
    const hadError = connectionError !== null;
    connectionError = await verifyConnection().then(
      () => null,
      (error) => error,
    );
    unansweredCount = connectionError && !connectionError.status ? unansweredCount + 1 : 0;
    if (unansweredCount >= MAX_UNANSWERED_PROBES) {
      failPendingRequests(createTransientError("the server has stopped responding"));
    }
    handleProbe(hadError && !connectionError);
  }
}
