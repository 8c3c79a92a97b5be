// @ts-check
// One pool: the explanation of its state, its limits, and its current and recent use.

import { ask, pausePool } from "../actions.js";
import { get, may, path, post } from "../api.js";
import { MAX_MUTE_NOTICES, renderMuteButton, renderMuteNotices } from "../dialogs/mute.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { badge, button, card, facts, heading, link, meter } from "../parts.js";
import { renderConditions } from "../pool/conditions.js";
import { fetchEvents, renderEvents } from "../pool/events.js";
import { fetchAttempts, fetchTeams, renderAttempts, renderTeams } from "../pool/lists.js";
import { hasBreakerLimit, previewPoolRelease } from "../pool/release-preview.js";
import { fetchUsage, getRangeHours, JOB_PREFIX, renderUsage } from "../pool/usage.js";
import { Section } from "../section.js";

/**
 * @import { Mute } from "../dialogs/mute.js"
 * @import { ListPage } from "../list.js"
 * @import { Pool } from "../pool/conditions.js"
 * @import { PoolEvent } from "../pool/events.js"
 * @import { PoolAttempt, PoolTeam } from "../pool/lists.js"
 * @import { Usage } from "../pool/usage.js"
 */

/**
 * @param {string} name
 * @returns {void}
 */
function openEndHoldDialog(name) {
  // The dialog's key could be that of an earlier hold, whose outcome the server would only repeat.
  /** @type {() => Promise<string>} */
  const closeBreaker = async () => {
    const { changed } = await post(path`/pools/${name}/close-breaker`);
    return changed ? `Ended the hold of ${name}` : `The hold of ${name} had already ended`;
  };
  const preview = () => previewPoolRelease(name, { keepsPause: true });
  ask(`End the hold of ${name}`, "End the hold", null, closeBreaker, { preview });
}

/**
 * @param {Pool} pool
 * @returns {unknown[]}
 */
function renderActions(pool) {
  const isOperable = may("operate", pool.team) && !pool.is_removed;
  const auditQuery = new URLSearchParams({ target: `pool ${pool.pool}` });
  return [
    may("read", pool.team) && link(`/audit?${auditQuery}`, "Changes"),
    !pool.is_removed && renderMuteButton({ pool: pool.pool }),
    isOperable && pausePool(pool),
    isOperable && hasBreakerLimit(pool) && button("End hold", () => openEndHoldDialog(pool.pool), "primary"),
  ];
}

/**
 * @param {Pool} pool
 * @returns {Element}
 */
function renderLimits({
  in_use,
  slots,
  waiting,
  retries_deferred,
  per_team,
  team_weights,
  rate,
  retry_budget,
  breaker,
}) {
  return card(
    "Slots and limits",
    facts({
      "Slots in use": meter(in_use, slots, in_use >= slots ? "warn" : ""),
      Queued: number(waiting),
      "Deferred retries": number(retries_deferred),
      "Limit per team": per_team && count(per_team, "slot"),
      "Team weights": team_weights,
      Rate: rate ?? "Unlimited",
      "Retry budget": retry_budget === null ? "Unlimited" : `${retry_budget}% of first attempts`,
      Breaker: breaker ? "Enabled" : "Disabled",
    }),
  );
}

/** @param {string} name */
export default (name) => {
  /** @type {Section<Usage>} */
  const usage = new Section(JOB_PREFIX);
  return {
    title: name,
    load: () =>
      Promise.all([
        get(path`/pools/${name}`),
        fetchTeams(name),
        fetchAttempts(name),
        get("/mutes", { pool: name, limit: MAX_MUTE_NOTICES }),
        fetchEvents(name),
        usage.loadValue(() => fetchUsage(name), getRangeHours()),
      ]),
    /** @type {(data: [Pool, ListPage<PoolTeam>, ListPage<PoolAttempt>, Mute[], ListPage<PoolEvent>]) => unknown[]} */
    view: ([pool, teams, attempts, mutes, events]) => [
      heading(
        [name, badge(pool.state)],
        h("span.pool-owner", `A pool of team ${pool.team}`, pool.source && `, applied from ${pool.source}`),
        renderActions(pool),
      ),
      renderMuteNotices(mutes),
      renderConditions(pool),
      h("div.pool-summary", renderLimits(pool), renderTeams(teams)),
      renderAttempts(pool, attempts),
      renderUsage(usage),
      renderEvents(events),
    ],
  };
};
