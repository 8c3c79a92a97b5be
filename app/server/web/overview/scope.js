// @ts-check
// Describes the teams to which the session is limited.

import { grants, may } from "../api.js";

/**
 * @param {string} role
 * @returns {string[] | null} The teams for which the session has `role`, or `null` if it has that role for all teams.
 */
export function listTeams(role) {
  const teams = [...new Set(grants.map((grant) => grant.split(":")[1]))].filter((team) => may(role, team));
  return teams.includes("*") ? null : teams.sort();
}

/** @returns {string} The teams whose jobs the session can read, such as "team sales" or "all teams". */
export function formatScope() {
  const teams = listTeams("read");
  return teams ? `${teams.length > 1 ? "teams" : "team"} ${new Intl.ListFormat("en").format(teams)}` : "all teams";
}

/** @returns {string} Such as " of team sales", or an empty string if the session can read all teams' jobs. */
export const formatScopeSuffix = () => (listTeams("read") ? ` of ${formatScope()}` : "");
