// @ts-check
// The content of the Pause dialog.

import { h } from "../dom.js";

/** The server's limit, which is in bytes. */
const MAX_NOTE_LENGTH = 256;

const EFFECTS = {
  job: "Its scheduled times are skipped and its backfills wait until it is resumed. Open runs continue.",
  pool: "No attempt starts in it until it is resumed. Running attempts finish. Every team can read the note.",
};

/**
 * @param {"job" | "pool"} target
 * @returns {Element[]}
 */
export function renderPauseFields(target) {
  const attributes = { name: "note", maxlength: MAX_NOTE_LENGTH, placeholder: "Optional: why, and until when" };
  return [h("p.faint", EFFECTS[target]), h("label", "Note", h("input", attributes))];
}
