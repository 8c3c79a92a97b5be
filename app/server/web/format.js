import { h } from "./dom.js";

export const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];

export const isLocal = () => localStorage.zone === "local";

/** What to add to an instant for the chosen zone's clocks. */
export const zoneOffset = (at) => (isLocal() ? -new Date(at).getTimezoneOffset() * MINUTE : 0);

const wall = (at) => new Date(+new Date(at) + zoneOffset(at));
export const clock = (at) => wall(at).toISOString().slice(11, 16);
// Unlike `Intl.DateTimeFormat`, `toUTCString` loads no locale data.
export const day = (at) => wall(at).toUTCString().slice(0, 3) + " " + wall(at).getUTCDate();
export const stamp = (at) => wall(at).toISOString().slice(0, 19).replace("T", " ");
export const iso = (at) => new Date(at).toISOString();

export const time = (at) => at && h("time", { datetime: iso(at), title: distance(at) }, stamp(at));
export const ago = (at) => at && h("time", { datetime: iso(at), title: stamp(at) }, distance(at));

function distance(at) {
  const ahead = new Date(at) - Date.now();
  const length = duration(Math.max(SECOND, Math.round(Math.abs(ahead) / SECOND) * SECOND)).split(" ")[0];
  return ahead > 0 ? `in ${length}` : `${length} ago`;
}

export function duration(millis) {
  if (millis < SECOND) return `${Math.max(0, Math.round(millis))}ms`;
  if (millis < MINUTE) return `${+(millis / SECOND).toFixed(millis < 10 * SECOND ? 1 : 0)}s`;
  const units = [[DAY, "d"], [HOUR, "h"], [MINUTE, "m"], [SECOND, "s"]];
  const [[large, name], [small, smallName]] = units.filter(([length]) => millis >= length);
  const rest = Math.floor((millis % large) / small);
  return `${Math.floor(millis / large)}${name}${rest ? ` ${rest}${smallName}` : ""}`;
}

/** In milliseconds, up to now if it is still running. */
export function lengthOf({ started_at, finished_at, state }) {
  const end = finished_at ?? (state === "running" ? Date.now() : null);
  return started_at && end ? new Date(end) - new Date(started_at) : null;
}

export const took = (row) => (lengthOf(row) == null ? "" : duration(lengthOf(row)));
// `toLocaleString` with options would create a formatter for each number.
const NUMBER_FORMAT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
export const number = (value) => (typeof value === "number" ? NUMBER_FORMAT.format(value) : value?.toString());
export const count = (value, noun, plural = `${noun}s`) => `${number(value)} ${value === 1 ? noun : plural}`;
export const words = (keyword) => keyword?.replaceAll("_", " ");

/** A message of the server's, with what it puts in backticks as code. */
export const prose = (text) => text?.split("`").map((part, index) => (index % 2 ? h("code", part) : part));
export const sentence = (text) => prose(text.replace(/^[a-z](?=[a-z']* )/, (letter) => letter.toUpperCase()) + ".");
