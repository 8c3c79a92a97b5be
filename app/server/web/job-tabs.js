// @ts-check
// The links between the views of one job.

import { path } from "./api.js";
import { h } from "./dom.js";

/**
 * @param {string} job
 * @returns {Element}
 */
export function renderJobTabs(job) {
  const tabs = {
    Summary: path`/jobs/${job}`,
    Grid: path`/jobs/${job}/grid`,
    Dependencies: path`/jobs/${job}/dependencies`,
    Impact: path`/jobs/${job}/impact`,
  };
  const links = Object.entries(tabs).map(([label, href]) =>
    h("a", { href, "aria-current": href === location.pathname && "page" }, label),
  );
  return h("div.tabs", { role: "navigation", "aria-label": "Views of the job" }, links);
}
