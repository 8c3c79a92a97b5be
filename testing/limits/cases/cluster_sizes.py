"""Limits on the number of objects in a cluster."""

from concurrent.futures import ThreadPoolExecutor

from ..assertions import Response, assert_boundary, assert_equal, wait_until
from ..cluster import LOOPBACK_HOST, Cluster, allocate_port
from ..registry import DAY_SECONDS, register_case


@register_case("security.md", "| jobs | {2,000,000} |")
def limit_job_count(cluster: Cluster, max_count: int) -> None:
    jobs = "".join(f" job{index}:\n" for index in range(max_count))
    cluster.apply_text(f"defaults: {{ schedule: '@yearly', run: 'true' }}\njobs:\n{jobs}").assert_success()
    cluster.apply_jobs({"excess": {}}).assert_rejection(f"{max_count} jobs")
    assert_equal(cluster.get_json("/status")["jobs"], max_count)
    cluster.start_worker()
    cluster.run_job({"run": "echo changed"}, "job0").assert_success()
    # A backup waits for a snapshot, which is the other large use of memory.
    cluster.run_command("backup", "backup").assert_success()


@register_case("security.md", "| pools | {10,000} |")
def limit_pool_count(cluster: Cluster, max_count: int) -> None:
    def apply_pools(pool_count: int) -> Response:
        return cluster.apply_jobs({}, pools={f"pool{index}": 1 for index in range(pool_count)})

    assert_boundary(apply_pools, max_count, f"{max_count} pools")
    cluster.apply_jobs({}, pools={"excess": 1}).assert_rejection(f"{max_count} pools")
    assert_equal(len(cluster.get_json("/pools")), max_count)


@register_case("security.md", "| tokens | {10,000} |")
def limit_token_count(cluster: Cluster, max_count: int) -> None:
    cluster.ensure_server()
    with ThreadPoolExecutor(16) as executor:
        tokens = list(executor.map(cluster.create_team_token, (f"team{index}" for index in range(max_count))))
    cluster.run_command("token", "create", "excess", "--role", "read").assert_rejection(f"limit of {max_count} tokens")
    cluster.call_api("GET", "/jobs", token=tokens[-1]).assert_success()


@register_case("security.md", "| grants of one token | {64} |")
def limit_grant_count(cluster: Cluster, max_count: int) -> None:
    def create_token(grant_count: int) -> Response:
        return cluster.run_command("token", "create", "a", *(f"--grant=read:t{index}" for index in range(grant_count)))

    token = assert_boundary(create_token, max_count, f"to {max_count} grants").text.strip()
    cluster.call_api("GET", "/jobs", token=token).assert_success()


@register_case("security.md", "| `--expires-in` | {3,653 days} |")
def limit_token_lifetime(cluster: Cluster, max_seconds: int) -> None:
    def create_token(seconds: int) -> Response:
        return cluster.run_command("token", "create", "a", "--role", "read", "--expires-in", f"{seconds}s")

    token = assert_boundary(create_token, max_seconds, f"to {max_seconds // DAY_SECONDS}d").text.strip()
    cluster.call_api("GET", "/jobs", token=token).assert_success()


@register_case("security.md", "| servers | {5} |")
def limit_server_count(cluster: Cluster, max_count: int) -> None:
    cluster.start_servers(max_count)
    wait_until("every server responds", lambda: all(row["reachable"] for row in cluster.get_json("/cluster/servers")))
    peers = [f"{row['id']}={row['address']}" for row in cluster.get_json("/cluster/servers")]
    assert_equal(len(peers), max_count)

    server_id, port = max_count + 1, allocate_port()
    address = f"{LOOPBACK_HOST}:{port}"
    flags = ["--id", server_id, "--listen", address, "--data", "excess"]
    response = cluster.run_command("server", *flags, "--peers", ",".join([*peers, f"{server_id}={address}"]))
    response.assert_rejection(f"limit of {max_count} servers")
    cluster.start_server(server_id, port, "--peers", f"{peers[0]},{peers[1]},{server_id}={address}")
    response = cluster.call_api("POST", "/cluster/servers", {"id": server_id, "address": address})
    response.assert_rejection(f"maximum of {max_count} servers")
