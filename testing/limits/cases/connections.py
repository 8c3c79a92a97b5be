"""Limits on concurrent connections, sessions and requests. They require an open file limit of at least 10,240."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg

from ..assertions import assert_equal, wait_until
from ..cluster import Cluster
from ..raw_http import is_readable, open_socket, peek_status, send_request
from ..registry import register_case
from .sql import PERMIT_WAIT_SECONDS


def assert_connection_boundary(cluster: Cluster, port: int, max_count: int) -> None:
    cluster.ensure_server()
    clients = [open_socket(cluster, port) for _ in range(max_count)]
    assert not is_readable(clients[0], PERMIT_WAIT_SECONDS)
    clients.append(open_socket(cluster, port))
    assert is_readable(clients[0], 3 * PERMIT_WAIT_SECONDS)
    assert_equal(sum(map(is_readable, clients)), 1)
    assert f"limit of {max_count}" in str(cluster.get_json("/status")["problems"])


def has_readable_socket(clients: list[socket.socket]) -> bool:
    return any(map(is_readable, clients))


def list_team_shares(total_count: int) -> list[int]:
    """A team is admitted while it uses less than is free. The share of the last team is 0."""
    shares = [(total_count + 1) // 2]
    return shares + list_team_shares(total_count - shares[0]) if total_count else shares


@register_case("security.md", "| HTTP connections | {5,120} |")
def limit_http_connections(cluster: Cluster, max_count: int) -> None:
    assert_connection_boundary(cluster, cluster.http_port, max_count)


@register_case("security.md", "| PostgreSQL connections | {640} |")
def limit_postgres_connections(cluster: Cluster, max_count: int) -> None:
    assert_connection_boundary(cluster, cluster.sql_port, max_count)


@register_case("security.md", "| authenticated HTTP requests in progress | {4,096} | {2,048} |")
def limit_concurrent_requests(cluster: Cluster, total_count: int, team_count: int) -> None:
    shares = list_team_shares(total_count)
    assert_equal(shares[0], team_count)
    teams = [f"team{index}" for index in range(len(shares))]
    cluster.apply_jobs({f"{team}.job": {"run": "true"} for team in teams}).assert_success()
    requests = [(f"/runs/{cluster.trigger_job(f'{t}.job')}?wait=60", cluster.create_team_token(t)) for t in teams]
    all_clients = []
    for (path, token), share in zip(requests, shares, strict=True):
        clients = [send_request(cluster, path, token) for _ in range(share + 1)]
        wait_until("a request is rejected", partial(has_readable_socket, clients))
        cluster.call_api("GET", "/status", token=token).assert_rejection("too many concurrent requests")
        all_clients += clients
    assert_equal([peek_status(client) for client in all_clients if is_readable(client)], [503] * len(shares))
    for client in all_clients:
        client.close()
    wait_until("the server admits requests", lambda: cluster.call_api("GET", "/status").is_success)


@register_case("security.md", "| authenticated PostgreSQL sessions | {512} | {256} |")
def limit_postgres_sessions(cluster: Cluster, total_count: int, team_count: int) -> None:
    shares = list_team_shares(total_count)
    assert_equal(shares[0], team_count)
    sessions = []
    for index, share in enumerate(shares):
        token = cluster.create_team_token(f"team{index}")
        sessions += [cluster.connect_sql(token) for _ in range(share)]
        try:
            cluster.connect_sql(token)
        except psycopg.OperationalError as error:
            assert "too many connections" in str(error), error
        else:
            raise AssertionError(f"team {index} opened more than {share} sessions")
    assert_equal(sessions[-1].execute("SELECT 1").fetchall(), [(1,)])


@register_case("security.md", "| reads of task logs | {6} | {2} |")
def limit_concurrent_log_reads(cluster: Cluster, shared_count: int, reserved_count: int) -> None:
    worker = cluster.start_worker()
    cluster.run_job({"run": "echo a"}).assert_success()
    path = f"/runs/{cluster.get_json('/runs')[0]['launch']}/log?attempt=1"
    # Each token without a team has its own share.
    bodies = [{"name": f"reader{index}", "role": "read"} for index in range(reserved_count + 2)]
    tokens = [cluster.call_api("POST", "/tokens", body).parse_json()["token"] for body in bodies]

    # A read from a stopped worker holds its permit until it times out, so a read that waits ends one timeout later.
    worker.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor(shared_count + len(tokens)) as executor:
        reads = []
        for token in [tokens[0]] * (shared_count + 1) + tokens[1:]:
            reads.append(executor.submit(cluster.call_api, "GET", path, token=token))
            time.sleep(0.05)
        durations = [read.result().duration_seconds for read in reads]
    has_waited = [duration > 1.4 * durations[0] for duration in durations]
    assert_equal(has_waited, [False] * shared_count + [True] + [False] * reserved_count + [True])
