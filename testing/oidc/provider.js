// @ts-check
// Runs `oidc-provider` for the tests of single sign-on, and logs each request.
//
// Usage: node provider.js ISSUER
// Each request rereads `provider.json` in the working directory. An https issuer uses `cert.pem` and `key.pem` there.

import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

/**
 * @typedef {object} Settings
 * @property {string[]} redirectUris
 * @property {string | null} clientSecret Null for a public client.
 * @property {Record<string, object>} accounts The claims of each subject.
 * @property {boolean} [hasClaimsInIdToken] Otherwise only the UserInfo endpoint returns the claims.
 * @property {string} [keyId] A change replaces the signing key.
 * @property {TokenFault} [fault]
 */

/**
 * @typedef {object} TokenFault A change to each ID token that the token endpoint returns.
 * @property {object} [header] Overrides of the JOSE header.
 * @property {object} [claims] Overrides of the claims.
 * @property {boolean} [usesForeignKey]
 * @property {boolean} [replaysToken] Returns the latest unchanged ID token instead.
 */

const issuer = new URL(process.argv[2]);
const LOGIN_PAGE = `<!doctype html><title>Provider</title><link rel="icon" href="data:,">
<form method="post"><label>Account <input name="account"></label><button>Log in</button></form>`;

/** @returns {Settings} */
const readSettings = () => JSON.parse(readFileSync("provider.json", "utf8"));
const generateKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
let latestIdToken = "";

/**
 * @param {string} idToken
 * @param {import("node:crypto").KeyObject} key
 */
function applyFault(idToken, key) {
  const { fault } = readSettings();
  if (!fault) latestIdToken = idToken;
  if (!fault || fault.replaysToken) return latestIdToken;
  const parts = [fault.header, fault.claims].map((overrides, index) => {
    const original = JSON.parse(Buffer.from(idToken.split(".")[index], "base64url").toString());
    return Buffer.from(JSON.stringify({ ...original, ...overrides })).toString("base64url");
  });
  const signature = sign("sha256", Buffer.from(parts.join(".")), fault.usesForeignKey ? generateKey() : key);
  return [...parts, signature.toString("base64url")].join(".");
}

/**
 * Replaces the built-in login page, which loads a font from the internet. An empty account denies the request.
 * @param {Provider} provider
 * @param {http.IncomingMessage} request
 * @param {http.ServerResponse} response
 */
async function handleLogin(provider, request, response) {
  if (request.method === "GET") return response.setHeader("Content-Type", "text/html").end(LOGIN_PAGE);
  const accountId = new URLSearchParams(await text(request)).get("account");
  if (!accountId) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: String(params.client_id) });
  grant.addOIDCScope(String(params.scope));
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

/** @param {Settings} settings */
function createProvider({ redirectUris, clientSecret, hasClaimsInIdToken, keyId = "first" }) {
  const key = generateKey();
  const provider = new Provider(issuer.origin, {
    clients: [
      {
        client_id: "stagger",
        client_secret: clientSecret ?? undefined,
        token_endpoint_auth_method: clientSecret ? "client_secret_basic" : "none",
        redirect_uris: redirectUris,
      },
    ],
    jwks: { keys: [{ ...key.export({ format: "jwk" }), kid: keyId }] },
    claims: { email: ["email", "email_verified"], profile: ["preferred_username"], groups: ["groups"] },
    conformIdTokenClaims: !hasClaimsInIdToken,
    pkce: { required: () => true },
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...readSettings().accounts[sub], sub }) }),
    renderError: (context, error) => {
      context.body = error;
    },
  });
  provider.use(async (context, next) => {
    await next();
    const body = /** @type {{ id_token?: string } | undefined} */ (context.body);
    if (body?.id_token) body.id_token = applyFault(body.id_token, key);
  });
  return provider;
}

let { keyId } = readSettings();
let provider = createProvider(readSettings());

/** @type {http.RequestListener} */
function handleRequest(request, response) {
  console.log(request.method, request.url);
  const settings = readSettings();
  if (settings.keyId !== keyId) [keyId, provider] = [settings.keyId, createProvider(settings)];
  if (request.url?.startsWith("/interaction/")) handleLogin(provider, request, response);
  else provider.callback()(request, response);
}

const server =
  issuer.protocol === "https:"
    ? https.createServer({ cert: readFileSync("cert.pem"), key: readFileSync("key.pem") }, handleRequest)
    : http.createServer(handleRequest);
// An idle connection stays open, so that its closing never races with a request.
server.keepAliveTimeout = 0;
server.listen(Number(issuer.port), issuer.hostname, () => console.log("listening"));
