// @ts-check
// The values that an attempt wrote to STAGGER_OUTPUT.

import { path } from "../api.js";
import { h } from "../dom.js";

/** History has this summary instead of a large output. Its first member names the blob, whose id ends with its size. */
const BLOB_HEADER = /^\{"\$blob":\{"id":"\w+-(\d+)"[^}]*\},?/;

/**
 * @param {{ launch: string, task: string, item_index: number | null, attempt: number, output: string | null }} attempt
 * @returns {Element | null}
 */
export function renderOutput({ launch, task, item_index, attempt, output }) {
  if (!output) return null;
  const text = h("code.long-value", { tabindex: 0 }, output.replace(BLOB_HEADER, "{"));
  const byteCount = output.match(BLOB_HEADER)?.[1];
  if (!byteCount) return text;
  const parameters = new URLSearchParams({ task, item_index: `${item_index ?? 0}`, attempt: `${attempt}` });
  const href = `/api/v1${path`/runs/${launch}/output`}?${parameters}`;
  const size = `${(Number(byteCount) / 2 ** 20).toFixed(1)} MiB`;
  return h("div", text, h("a", { href, download: `${task}.output.txt` }, `Download all ${size}`));
}
