// @ts-check
// The symbol of each state, which identifies it without colour.

import { h } from "../dom.js";
import { words } from "../format.js";
import { toneOf } from "../parts.js";

/** @type {Record<string, string>} */
export const STATE_SYMBOLS = {
  succeeded: "✓",
  failed: "✕",
  upstream_failed: "↑",
  running: "▸",
  queued: "○",
  waiting: "…",
  skipped: "»",
  cancelled: "⊘",
  unknown: "?",
};

/** @returns {Element} */
export function renderLegend() {
  const entries = Object.entries(STATE_SYMBOLS).map(([state, symbol]) =>
    h(
      "li",
      h(`span.grid-state.${toneOf(state)}`, { "data-state": state, "aria-hidden": "true" }, symbol),
      words(state),
    ),
  );
  return h("ul.row.grid-legend", { "aria-label": "Legend" }, entries);
}
