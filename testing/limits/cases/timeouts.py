"""Timeouts of connections and queries. Those above two minutes are reached by advancing the server's clocks."""

import socket
import time

import psycopg

from ..assertions import assert_equal, wait_until
from ..cluster import TOOLS_DIRECTORY, Cluster
from ..raw_http import format_request_head, is_readable, open_socket, peek_status, send_request
from ..registry import MIB, register_case
from .sql import LARGE_QUERY, LARGE_ROW_COUNT, execute_statement

# The tolerance for a timeout, which allows for the load of the concurrent cases.
MARGIN_SECONDS = 4


def assert_response_time(clients: list[socket.socket], expected_seconds: int) -> None:
    """Asserts that the server first sends data to each of `clients`, or closes it, after `expected_seconds`."""
    time.sleep(expected_seconds - MARGIN_SECONDS)
    assert_equal([is_readable(client) for client in clients], [False] * len(clients))
    time.sleep(2 * MARGIN_SECONDS)
    assert_equal([is_readable(client) for client in clients], [True] * len(clients))


@register_case("security.md", "| no complete first request, or no PostgreSQL login | {10 s} |", is_concurrent=True)
def limit_login_time(cluster: Cluster, seconds: int) -> None:
    clients = [open_socket(cluster, cluster.http_port, b"GET / HT"), open_socket(cluster, cluster.sql_port)]
    assert_response_time(clients, seconds)


@register_case("security.md", "| no further HTTP request | {75 s} |", is_concurrent=True)
def limit_http_idle_time(cluster: Cluster, seconds: int) -> None:
    client = send_request(cluster, "/jobs", cluster.token)
    assert client.recv(MIB).endswith(b"[]")
    assert_response_time([client], seconds)


@register_case("security.md", "| no progress of an HTTP request body or response | {2 minutes} |", is_concurrent=True)
def limit_http_stall_time(cluster: Cluster, seconds: int) -> None:
    def is_response_complete(client: socket.socket) -> bool:
        try:
            with client.makefile("rb") as response:
                return b"0\r\n" in response
        except ConnectionResetError:
            return False

    cluster.apply_jobs({f"job{index}": {} for index in range(100_000)}).assert_success()
    early_reader, late_reader = (send_request(cluster, "/jobs", cluster.token) for _ in range(2))
    assert_equal([peek_status(early_reader), peek_status(late_reader)], [200, 200])
    head = format_request_head("POST", "/sql", cluster.token, "Content-Length: 2")
    writer = open_socket(cluster, cluster.http_port, head + b"{")
    time.sleep(seconds - 2 * MARGIN_SECONDS)
    assert is_response_complete(early_reader)
    assert not is_readable(writer)
    assert is_readable(writer, 3 * MARGIN_SECONDS)
    time.sleep(2 * MARGIN_SECONDS)
    assert not is_response_complete(late_reader)


@register_case("api.md", "waits up to N seconds for the run to finish. The maximum is {60}.", is_concurrent=True)
def limit_run_wait_time(cluster: Cluster, seconds: int) -> None:
    cluster.apply_jobs({"job": {"run": "true"}}).assert_success()
    path = f"/runs/{cluster.trigger_job('job')}?wait="
    clients = [send_request(cluster, f"{path}{wait}", cluster.token) for wait in [seconds, 2 * seconds]]
    assert_response_time(clients, seconds)


@register_case("security.md", "| query time | `--query-timeout`, {60 s} by default |", is_concurrent=True)
def limit_query_time(cluster: Cluster, seconds: int) -> None:
    early_rows, late_rows = (cluster.connect_sql().cursor().stream(LARGE_QUERY.encode()) for _ in range(2))
    next(late_rows)
    next(early_rows)
    time.sleep(seconds - 3 * MARGIN_SECONDS)
    assert_equal(sum(1 for _ in early_rows), LARGE_ROW_COUNT - 1)
    time.sleep(4 * MARGIN_SECONDS)
    try:
        row_count = sum(1 for _ in late_rows)
    except psycopg.Error as error:
        assert "exceeded the timeout of 1m" in str(error), error
    else:
        raise AssertionError(f"the query returned {row_count} rows after its timeout")


@register_case("sql-clients.md", "| time to compute each megabyte of a cursor's rows | `--query-timeout` |")
def limit_cursor_computation_time(cluster: Cluster) -> None:
    cluster.start_servers(STAGGER_QUERY_TIMEOUT="2s")
    connection = cluster.connect_sql()
    execute_statement(connection, f"BEGIN; DECLARE a CURSOR FOR {LARGE_QUERY}; FETCH 1 FROM a").assert_success()
    time.sleep(3)
    assert_equal(len(connection.execute("FETCH ALL FROM a").fetchall()), LARGE_ROW_COUNT - 1)
    statement = "DECLARE b CURSOR FOR SELECT sum(value) FROM range(9000000000000000); FETCH 1 FROM b"
    execute_statement(connection, statement).assert_rejection("exceeded the timeout of 2s")


def assert_idle_timeout(cluster: Cluster, seconds: int, setup: str, statement: str, expected_error: str) -> None:
    """Executes `setup` in two sessions, and then `statement` in one before the timeout and in the other after it."""

    def set_clock_offset(offset_seconds: int) -> None:
        cluster.write_file("clock.next", f"+{offset_seconds}\n").rename(cluster.directory / "clock")
        # The server's timers expire when its event loop next wakes.
        time.sleep(1)
        wait_until("the server responds", lambda: cluster.call_api("GET", "/jobs").is_success)

    cluster.start_servers(
        LD_PRELOAD=str(TOOLS_DIRECTORY / "libfaketimeMT.so.1"),
        FAKETIME_TIMESTAMP_FILE=str(cluster.write_file("clock", "+0\n")),
        FAKETIME_NO_CACHE="1",
    )
    early_session, late_session = cluster.connect_sql(), cluster.connect_sql()
    for session in [early_session, late_session]:
        execute_statement(session, setup).assert_success()
    # A cursor becomes idle once it has filled its buffers.
    time.sleep(MARGIN_SECONDS)
    set_clock_offset(seconds - 30)
    execute_statement(early_session, statement).assert_success()
    set_clock_offset(seconds)
    execute_statement(late_session, statement).assert_rejection(expected_error)


@register_case("sql-clients.md", "| time that such a cursor may stay unread | {10 minutes} |", is_concurrent=True)
def limit_cursor_idle_time(cluster: Cluster, seconds: int) -> None:
    setup = f"BEGIN; DECLARE a CURSOR FOR {LARGE_QUERY}; FETCH 1 FROM a"
    assert_idle_timeout(cluster, seconds, setup, "FETCH 50000 FROM a", f"idle timeout of {seconds // 60}m")


@register_case("sql-clients.md", "or a `REPEATABLE READ` snapshot may be idle | {1 hour} |", is_concurrent=True)
def limit_transaction_idle_time(cluster: Cluster, seconds: int) -> None:
    setup = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jobs"
    assert_idle_timeout(cluster, seconds, setup, "SELECT 1", "idle-in-transaction timeout")


@register_case("security.md", "| no statement in a PostgreSQL session | {12 hours} |", is_concurrent=True)
def limit_session_idle_time(cluster: Cluster, seconds: int) -> None:
    assert_idle_timeout(cluster, seconds, "SELECT 1", "SELECT 1", "idle-session timeout")
