// @ts-check
// Coalesces a burst of calls.

/**
 * `scheduleCall` makes the first call of a burst immediately, and the last one after `delayMilliseconds` without another.
 * It drops the calls between them. `flushCall` makes a pending call immediately.
 * @param {number} delayMilliseconds
 * @returns {{ scheduleCall: (callback: () => void) => void, flushCall: () => void }}
 */
export function createDebouncer(delayMilliseconds) {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let timer;
  /** @type {(() => void) | undefined} */
  let pendingCallback;

  const flushCall = () => {
    const callback = pendingCallback;
    clearTimeout(timer);
    timer = pendingCallback = undefined;
    callback?.();
  };

  /** @type {(callback: () => void) => void} */
  const scheduleCall = (callback) => {
    const isInBurst = timer !== undefined;
    clearTimeout(timer);
    timer = setTimeout(flushCall, delayMilliseconds);
    if (isInBurst) pendingCallback = callback;
    else callback();
  };

  return { scheduleCall, flushCall };
}
