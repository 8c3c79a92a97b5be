// @ts-check
// Idempotency keys of dialogs. A key outlives its dialog, and a reload, until its request has succeeded.

import { createIdempotencyKey } from "./api.js";

/** The minimum time for which the server retains a key. */
const RETENTION_MILLISECONDS = 10 * 60 * 1000;

/**
 * @param {string} title
 * @returns {string}
 */
const getStorageKey = (title) => `idempotency-key ${title}`;

/**
 * @param {string} title The title of a dialog.
 * @returns {string} The key of its recent request that has not succeeded, or a new key.
 */
export function getDialogKey(title) {
  const stored = JSON.parse(sessionStorage.getItem(getStorageKey(title)) ?? "null");
  return stored?.expiresAt > Date.now() ? stored.key : createIdempotencyKey();
}

/**
 * @param {string} title The title of a dialog.
 * @param {string} key
 * @param {(key: string) => Promise<string>} sendRequest
 * @returns {Promise<string>} The result of `sendRequest`.
 */
export async function sendWithDialogKey(title, key, sendRequest) {
  sessionStorage.setItem(getStorageKey(title), JSON.stringify({ key, expiresAt: Date.now() + RETENTION_MILLISECONDS }));
  const result = await sendRequest(key);
  sessionStorage.removeItem(getStorageKey(title));
  return result;
}
