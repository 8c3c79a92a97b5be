// @ts-check
// States where a list that is read from history ends.

import { h } from "../dom.js";
import { DAY, time } from "../format.js";

/**
 * @param {{ headers: Headers }} page
 * @param {string} plural The noun of the list's rows.
 * @param {string} [firstDate] The first data date of the list's filter.
 * @returns {Element | false} A note, unless the list is complete.
 */
export function renderExpiryNote({ headers }, plural, firstDate = "") {
  const expiredThrough = headers.get("x-history-expired-through");
  // Every time zone is less than a day ahead of UTC.
  if (!expiredThrough || Date.parse(firstDate) - DAY > Date.parse(expiredThrough)) return false;
  return h("p.list-note", "History up to ", time(expiredThrough), ` has expired, so earlier ${plural} may be missing.`);
}
