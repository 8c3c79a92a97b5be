// The pieces that pages are made of.

import { path } from "./api.js";
import { h } from "./dom.js";
import { number, prose, words } from "./format.js";

const TONES = {
  good: ["succeeded", "connected", "open", "leader", "balanced"],
  bad: ["failed", "dead", "failing", "held", "unreachable"],
  warn: ["unknown", "unresponsive", "late", "ramping", "upstream_failed", "learner"],
  busy: ["running"],
};

export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "quiet";
export const badge = (state) => state && h(`span.badge.${toneOf(state)}`, words(state));
export const link = (href, ...content) => h("a", { href }, content);
export const jobLink = (job) => link(path`/jobs/${job}`, job);
export const runLink = (launch, ...content) => link(path`/runs/${launch}`, content);
export const button = (label, onclick, kind = "") => h(`button.${kind}`, { type: "button", onclick }, label);
export const empty = (text) => h("p.empty", prose(text));
export const notice = (tone, ...content) => h(`p.notice.${tone}`, content);

export const heading = (title, subtitle, ...actions) =>
  h("header", h("div", h("h1.row", title), subtitle && h("p", subtitle)), h("div.row", actions));

/** `title` is a text, or a text and what stands to its right. */
export function card(title, ...content) {
  const [name, ...beside] = [title].flat();
  return h("section.card", name && h("header", h("h2", name), beside), content);
}

export const tile = (label, value, { href, tone = "" } = {}) =>
  h(`${href ? "a" : "div"}.card.tile.${tone}`, { href }, label, h("b", typeof value === "number" ? number(value) : value));

/** Each column is a title, a function from a row to a cell, and perhaps a class. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const shown = columns.filter(Boolean);
  const head = h("tr", shown.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title)));
  const body = rows.map((row) => h("tr", shown.map(([, cell, kind = ""]) => h(`td.${kind}`, cell(row)))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", body)));
}

/** Leaves out those with no value. */
export const facts = (pairs) =>
  h("dl.padded", Object.entries(pairs).map(([name, value]) => value && [h("dt", name), h("dd", value)]));

export const meter = (value, limit, tone = "") => [
  h(`span.meter.${tone}`, h("i", { style: `width: ${Math.min(100, (100 * value) / (limit || 1))}%` })),
  `${number(value)} of ${number(limit)}`,
];

/** `options` maps values to labels. */
export function choices(label, options, chosen, choose) {
  const option = ([value, text]) => h("button", { type: "button", "aria-pressed": `${value === chosen}`, onclick: () => choose(value) }, text);
  return h("div.choices", { role: "group", "aria-label": label }, Object.entries(options).map(option));
}

export const legend = (entries) => h("div.row.legend", Object.entries(entries).map(([text, kind]) => h("span", h(`i.${kind}`), text)));
