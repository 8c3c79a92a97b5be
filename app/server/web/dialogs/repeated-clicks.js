// @ts-check
// An action changes what is under the pointer, so the second click of a double click would activate another control.

let isIgnoring = false;

/**
 * Ignores the remaining clicks of the current double click, on whichever element they land.
 * @returns {void}
 */
export function ignoreRepeatedClicks() {
  isIgnoring = true;
}

/**
 * @param {Event} event
 * @returns {void}
 */
function discardEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// `detail` counts consecutive clicks by their time and position, so a redraw does not reset it. It is 0 for a key press.
for (const type of /** @type {const} */ (["mousedown", "click"])) {
  addEventListener(
    type,
    (event) => {
      isIgnoring &&= event.detail > 1;
      if (isIgnoring) discardEvent(event);
    },
    { capture: true },
  );
}

// Likewise, holding Enter would open a dialog and then submit it.
addEventListener(
  "keydown",
  (event) => {
    isIgnoring &&= event.repeat;
    if (isIgnoring && event.key === "Enter") discardEvent(event);
  },
  { capture: true },
);
