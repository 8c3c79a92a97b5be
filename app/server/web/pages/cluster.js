import { get } from "../api.js";
import { fetchWorkers, renderWorkers } from "../cluster/workers.js";
import { h } from "../dom.js";
import { duration, number, SECOND, sentence, time } from "../format.js";
import { badge, card, facts, heading, link, meter, notice, table } from "../parts.js";

const mebibytes = (bytes) => Math.ceil(bytes / 2 ** 20);

const listServerColumns = (hasLeader) => [
  ["Server", (server) => `${server.id}`],
  // Without a leader, a voter may be a follower or a candidate.
  ["Role", (server) => badge(!server.reachable ? "unreachable" : !hasLeader && server.role === "follower" ? "voter" : server.role)],
  ["Address", (server) => h("code", server.address), "name"],
  hasLeader && ["Entries behind", (server) => number(server.entries_behind), "number.secondary"],
  ["Format", (server) => number(server.format_version), "number.secondary"],
];

export default () => ({
  title: "Cluster",
  needsLeader: false,
  // With no leader there is no list of workers, and the status says why.
  async load() {
    const workers = fetchWorkers();
    workers.catch(() => {});
    const status = await get("/status", { omit_attention: true });
    return [status, status.leader === null ? null : await workers];
  },
  view: ([{ version, cluster_version, server, leader, servers, problems, history }, workers]) => [
    heading("Cluster", `Stagger ${version}, cluster version ${cluster_version}, as server ${server} sees it`, link("/api/v1/openapi.json", "OpenAPI document")),
    problems.map((problem) => notice("bad", sentence(problem))),
    h(
      "div.with-side",
      card("Servers", table(listServerColumns(leader !== null), servers, "This server has not joined a cluster.")),
      card(
        "History on this server",
        facts({
          Size: [meter(mebibytes(history.bytes), mebibytes(history.max_bytes)), " MiB"],
          Files: number(history.files),
          Since: time(history.since),
          "Expired up to": time(history.expired_through),
          Retention: duration(history.max_age_seconds * SECOND),
        }),
      ),
    ),
    renderWorkers(workers),
  ],
});
