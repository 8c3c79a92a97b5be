// @ts-check
// The controls that add and remove a mute, and the notice on the page of a muted job or pool.

import { ask, toast } from "../actions.js";
import { grants, may, post } from "../api.js";
import { h } from "../dom.js";
import { formatError } from "../errors.js";
import { time } from "../format.js";
import { button, link, notice } from "../parts.js";
import { refresh } from "../router.js";
import { ignoreRepeatedClicks } from "./repeated-clicks.js";

/**
 * @typedef {{ job?: string | null, pool?: string | null, team?: string | null }} MuteTarget
 * @typedef {MuteTarget & { muted_by: string, expires_at: string, note: string | null }} Mute
 */

const HOURS_BY_LABEL = { "30 minutes": 0.5, "2 hours": 2, "8 hours": 8, "1 day": 24, "3 days": 72, "7 days": 168 };
const DEFAULT_HOURS = 2;
/** A mute of a job, of its team and of a pool. The list of mutes has the others. */
export const MAX_MUTE_NOTICES = 3;

/**
 * @param {MuteTarget} target
 * @returns {string}
 */
export function formatMuteTarget({ job, pool, team }) {
  if (pool) return `pool ${pool}${team ? ` for team ${team}` : ""}`;
  return job ? `job ${job}` : `team ${team}`;
}

/** @type {(label: string, control: Element) => Element} */
const renderField = (label, control) => h("label.parameter", label, control);

/**
 * @param {string} label
 * @param {string} name
 * @param {Record<string, unknown>} attributes
 * @returns {Element}
 */
const renderTextField = (label, name, attributes) =>
  renderField(label, h("input", { name, autocomplete: "off", ...attributes }));

/**
 * @param {MuteTarget} target Without a job or a pool, the dialog mutes a team.
 * @returns {void}
 */
function openMuteDialog({ job, pool }) {
  const teams = grants.map((grant) => grant.split(":")[1]).filter((team) => may("operate", team));
  const isTeamOptional = Boolean(pool) && teams.includes("*");
  const teamAttributes = isTeamOptional
    ? { placeholder: "All teams" }
    : { required: true, value: teams.find((team) => team !== "*") };
  const options = Object.entries(HOURS_BY_LABEL).map(([label, hours]) =>
    h("option", { value: hours * 3600, selected: hours === DEFAULT_HOURS }, label),
  );
  const content = [
    h("p.faint", "Runs continue, and their alerts are recorded. Only the recovery of an earlier alert is still sent."),
    !job && renderTextField("Team", "team", teamAttributes),
    renderField("Duration", h("select", { name: "seconds" }, options)),
    renderTextField("Note", "note", { maxlength: 250 }),
  ];

  // The dialog's key could be that of a mute that has since been removed, whose outcome the server would only repeat.
  /** @type {(values: Record<string, string>) => Promise<string>} */
  const submitMute = async ({ team, seconds, note }) => {
    const target = { job, pool, team: team?.trim() || null };
    await post("/mute", { ...target, duration_seconds: Number(seconds), note });
    return `Muted ${formatMuteTarget(target)}`;
  };
  ask(`Mute ${job ?? pool ?? "a team"}`, "Mute", content, submitMute);
}

/**
 * @param {MuteTarget} target `team` is that of `job`. Any team may mute its own alerts for a pool.
 * @param {string} label
 * @returns {Element | false}
 */
export function renderMuteButton(target, label = "Mute") {
  return may("operate", target.team) && button(label, () => openMuteDialog(target));
}

/**
 * @param {Mute} mute
 * @returns {Element | false}
 */
export function renderUnmuteButton({ job, pool, team }) {
  const removeMute = async () => {
    ignoreRepeatedClicks();
    const request = post("/unmute", job ? { job } : { pool, team });
    toast(await request.then(() => `Unmuted ${formatMuteTarget({ job, pool, team })}`, formatError));
    refresh();
  };
  return may("operate", team ?? "*") && button("Unmute", removeMute);
}

/**
 * @param {Mute[]} mutes
 * @returns {Element[]}
 */
export function renderMuteNotices(mutes) {
  return mutes.map((mute) =>
    notice(
      "warn",
      [`The alerts of ${formatMuteTarget(mute)} are `, link("/mutes", "muted"), " until ", time(mute.expires_at)],
      `, by ${mute.muted_by}${mute.note ? `: ${mute.note}` : "."} `,
      renderUnmuteButton(mute),
    ),
  );
}
