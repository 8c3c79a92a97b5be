// @ts-check
// Applies a write exactly once across a failover, by sending it again with the same idempotency key.

import { verifyConnection, waitForRetry } from "./connection.js";
import { createTransientError, sendRequest } from "./requests.js";

/** @import { RequestError, RequestOptions } from "./requests.js" */

/** Counted from the first failure. It spans several elections, and the restart of a server. */
const RETRY_TIMEOUT_MILLISECONDS = 10_000;

/**
 * The keys of the requests that were sent, and have had no definite response.
 * @type {Set<string>}
 */
const unconfirmedKeys = new Set();

/** @returns {string} */
export const createIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/**
 * @param {RequestError} lastError
 * @param {string} key
 * @returns {Error}
 */
function describeOutcome(lastError, key) {
  // Only a leader that has rejected the request gives reasons.
  if (lastError.reasons) return lastError;
  const { message } = lastError;
  return new Error(
    unconfirmedKeys.has(key)
      ? `the action may or may not have been applied, because ${message}. For 10 minutes, it is safe to submit it again`
      : `the action was not sent, because ${message}`,
  );
}

/**
 * @param {string} method
 * @param {string} route
 * @param {RequestOptions} options
 * @returns {Promise<Response>} A successful response, whose body has arrived.
 */
export async function sendWrite(method, route, options) {
  const key = options.headers?.["Idempotency-Key"] ?? createIdempotencyKey();
  const headers = { ...options.headers, "Idempotency-Key": key };
  let deadline;
  for (;;) {
    try {
      // All tabs share the cookie, so the request could otherwise act as another user than the one that this tab shows.
      await verifyConnection();
      unconfirmedKeys.add(key);
      const response = await sendRequest(method, route, { ...options, headers });
      const body = response.clone().blob();
      await body.catch(() => Promise.reject(createTransientError("the server's response is incomplete")));
      unconfirmedKeys.delete(key);
      return response;
    } catch (thrown) {
      const error = /** @type {RequestError} */ (thrown);
      if (!error.isTransient) {
        unconfirmedKeys.delete(key);
        throw error;
      }
      deadline ??= Date.now() + RETRY_TIMEOUT_MILLISECONDS;
      if (Date.now() >= deadline) throw describeOutcome(error, key);
      await waitForRetry();
    }
  }
}
