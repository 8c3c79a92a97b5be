// @ts-check
// Restores the scroll position and the focused link after Back or Forward. The browser would do so before the data is drawn.

history.scrollRestoration = "manual";

/** @type {Map<string, { top: number, focusedHref: string | null | undefined }>} */
const positionsByAddress = new Map();

/**
 * @param {string} address The path and query string of the page that is being left.
 * @returns {void}
 */
export function savePosition(address) {
  const focusedHref = document.querySelector("main a:focus")?.getAttribute("href");
  positionsByAddress.set(address, { top: scrollY, focusedHref });
}

/**
 * @param {string} address
 * @returns {void}
 */
export function restorePosition(address) {
  const { top = 0, focusedHref } = positionsByAddress.get(address) ?? {};
  const links = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("main a[href]"));
  [...links].find((link) => link.getAttribute("href") === focusedHref)?.focus({ preventScroll: true });
  scrollTo(0, top);
}
