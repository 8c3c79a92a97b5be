import { session } from "./shell/connection.js";
import { sendRequest } from "./shell/requests.js";
import { createIdempotencyKey, sendWrite } from "./shell/writes.js";

export { createIdempotencyKey, session };

/** A path whose every value is one segment: path`/jobs/${name}`. */
export const path = (parts, ...values) =>
  String.raw(parts, ...values.map((value) => encodeURIComponent(value).replace(/%40|%3A/g, decodeURIComponent)));

/** `options.isReadOnly` marks a POST that changes nothing, so that it is not sent as a write. */
export function call(method, route, options = {}) {
  const isWrite = method !== "GET" && !options.isReadOnly && !options.body?.dry_run;
  return (isWrite ? sendWrite : sendRequest)(method, route, options);
}

export const get = async (route, query) => (await call("GET", route, { query })).json();

export async function post(route, body = {}, idempotencyKey = createIdempotencyKey()) {
  const response = await call("POST", route, { body, headers: { "Idempotency-Key": idempotencyKey } });
  return response.status === 204 ? null : response.json();
}

const ROLES = ["read", "operate", "deploy", "admin"];
export const grants = [`${session.role}:${session.team ?? "*"}`, ...(session.other_grants ?? [])];

/** Without `team`, returns whether the token has `role` for any team. */
export const may = (role, team) =>
  grants
    .map((grant) => grant.split(":"))
    .some(([grantRole, grantTeam]) => ROLES.indexOf(grantRole) >= ROLES.indexOf(role) && (!team || grantTeam === "*" || grantTeam === team));
