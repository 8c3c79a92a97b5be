// @ts-check
// The description, owner, tags and runbook of a job or a task.

import { h } from "./dom.js";
import { card, facts, link } from "./parts.js";

/**
 * @typedef {object} Metadata
 * @property {string | null} description
 * @property {string | null} owner
 * @property {string[]} tags
 * @property {string | null} runbook_url The server accepts only HTTP and HTTPS.
 */

/** @type {(filter: Record<string, string>) => string} */
const formatJobsPath = (filter) => `/jobs?${new URLSearchParams(filter)}`;

/**
 * @param {string | null} owner
 * @returns {Element | undefined} A link to the jobs of `owner`.
 */
export function renderOwner(owner) {
  return owner ? link(formatJobsPath({ owner }), owner) : undefined;
}

/**
 * @param {string[]} tags
 * @returns {Element | false} For each tag, a link to the jobs that have it.
 */
function renderTags(tags) {
  const links = tags.map((tag) => h("a.tag", { href: formatJobsPath({ tags: tag }) }, tag));
  return links.length > 0 && h("span.tags", links);
}

/**
 * @param {string | null} url
 * @param {string} [text] Defaults to `url` without its scheme.
 * @returns {Element | undefined}
 */
function renderRunbookLink(url, text = url?.replace(/^https?:\/\//, "")) {
  return url ? h("a", { href: url, target: "_blank", rel: "noreferrer" }, text) : undefined;
}

/**
 * @param {string} title
 * @param {Metadata} [metadata]
 * @returns {Element | false} False if `metadata` is empty.
 */
export function renderMetadataCard(title, metadata) {
  if (!metadata) return false;
  const { description, owner, tags, runbook_url } = metadata;
  const fields = { Owner: renderOwner(owner), Runbook: renderRunbookLink(runbook_url), Tags: renderTags(tags) };
  const content = [
    description && h("p.description", description),
    Object.values(fields).some(Boolean) && facts(fields),
  ];
  return content.some(Boolean) && card(title, content);
}

/**
 * @param {Metadata} metadata
 * @returns {unknown} The lines below the name in a row of a list.
 */
export function renderMetadataSummary({ description, tags, runbook_url }) {
  const links = [renderTags(tags), renderRunbookLink(runbook_url, "Runbook")];
  return [
    description && h("div.description-summary.faint", { title: description }, description),
    links.some(Boolean) && h("div.tags", links),
  ];
}
