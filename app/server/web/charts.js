import { h, patch } from "./dom.js";
import { clock, day, DAY, HOUR, MINUTE, number, zoneOffset } from "./format.js";

/** The least of 2, 4, 6, 8, 10, 20 and so on that is at least `value`, so that its half is round too. */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].map((times) => times * unit).find((top) => top >= value && top % 2 === 0);
}

/**
 * One bar for each value. `kindOf` gives a bar's class, `describe` its tooltip, and `ticks` and `marks` are
 * pairs of an index and a text. Arrow keys move along it, and Enter or a click calls `pick`.
 * `gaps` are pairs of a start and an exclusive end index, between which the values are unknown.
 */
export function bars({ label, values, describe, pick, kindOf = () => "", ticks = [], marks = [], gaps = [], height = 190, scale = number }) {
  const top = roundUp(values.reduce((most, value) => Math.max(most, value), 0));
  const bottom = values.some((value) => value < 0) ? -roundUp(-Math.min(...values)) : 0;
  const slots = Math.max(values.length, 24);
  const gap = slots > 200 ? 0 : 0.1;
  const outlines = Map.groupBy(values.keys().filter((index) => values[index]), kindOf);
  const bar = (index) => `M${index + gap} ${top}v${-(values[index] > 0 ? Math.max(values[index], top / 100) : values[index])}h${1 - 2 * gap}V${top}z`;
  const left = (index) => `left: ${(100 * (index + 0.5)) / slots}%`;

  const show = (area, index) => {
    area.cursor = index;
    const anchor = `translate: ${-100 * (index / slots)}%`;
    patch(area.lastChild, index != null && h("div.mark.cursor", { style: left(index) }, h("span", { style: anchor }, describe(index))));
  };
  // A spike may be thinner than a pixel, so the pointer takes the highest bar near it.
  const under = ({ currentTarget, clientX }) => {
    const box = currentTarget.getBoundingClientRect();
    const at = (x) => Math.max(0, Math.min(values.length - 1, Math.floor(((x - box.left) / box.width) * slots)));
    const reach = box.width / slots >= 4 ? 0 : matchMedia("(pointer: coarse)").matches ? 20 : 8;
    let best = at(clientX);
    for (let index = at(clientX - reach); index <= at(clientX + reach); index++) if (values[index] > values[best]) best = index;
    return best;
  };
  const onkeydown = (event) => {
    const area = event.currentTarget;
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -30, PageDown: 30, Enter: 0 }[event.key];
    if (step == null) return;
    event.preventDefault();
    const highest = values.indexOf(Math.max(...values));
    show(area, area.cursor == null ? highest : Math.max(0, Math.min(values.length - 1, area.cursor + step)));
    if (step === 0) pick?.(area.cursor);
  };
  const area = {
    tabindex: 0,
    role: "application",
    "aria-label": `${label}. Arrow keys move along it${pick ? ", and Enter chooses" : ""}.`,
    style: `height: ${height}px`,
    onkeydown,
    onclick: (event) => pick?.(under(event)),
    onpointermove: (event) => show(event.currentTarget, under(event)),
    onpointerleave: (event) => show(event.currentTarget, null),
    onblur: (event) => show(event.currentTarget, null),
  };
  return h(
    "div.plot",
    h("div.scale", [top, (top + bottom) / 2, bottom].map((value) => h("span", value ? scale(value) : "0"))),
    h(
      "div.area",
      area,
      h("div", gaps.map(([start, end]) => h("div.gap", { style: `left: ${(100 * start) / slots}%; width: ${(100 * (end - start)) / slots}%` }))),
      h(
        gap ? "svg" : "svg.dense",
        { viewBox: `0 0 ${slots} ${top - bottom}`, preserveAspectRatio: "none" },
        [...outlines].map(([kind, indexes]) => h(`path.${kind}`, { d: indexes.map(bar).join("") })),
      ),
      h("div", marks.map(([index, text]) => h("div.mark", { style: left(index) }, h("span", text)))),
      h("output", { "data-own": true }),
    ),
    h("div.ticks", ticks.map(([index, text]) => h("span", { style: left(index) }, text))),
  );
}

/** Round times along `length` values that are `step` apart. */
export function timeTicks(from, step, length) {
  const every = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY].find((gap) => (step * length) / gap <= 9) ?? 7 * DAY;
  const ticks = [];
  for (let at = Math.ceil((from + zoneOffset(from)) / every) * every - zoneOffset(from); at < from + step * length; at += every) {
    ticks.push([(at - from) / step, clock(at) === "00:00" ? day(at) : clock(at)]);
  }
  return ticks;
}
