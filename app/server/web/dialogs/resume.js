// @ts-check
// The preview of a job's Resume dialog.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { ago, count, time } from "../format.js";

/**
 * @param {string} job
 * @returns {Promise<unknown>}
 */
export async function previewJobResume(job) {
  const { next_at, backfill_times } = await get(path`/jobs/${job}/preview/resume`);
  return [
    h("p", next_at ? ["The next launch is at ", time(next_at), ", ", ago(next_at), "."] : "No launch is scheduled."),
    backfill_times > 0 && h("p", `Its backfills continue with ${count(backfill_times, "remaining time")}.`),
    h("p.faint", "Times that were due during the pause are skipped."),
  ];
}
