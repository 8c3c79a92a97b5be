"""Limits of SQL queries, cursors and PostgreSQL messages."""

import time
from typing import Any

import psycopg

from ..assertions import Response, assert_boundary, assert_equal
from ..cluster import Cluster
from ..raw_http import is_readable, peek_status, send_request
from ..registry import KIB, MIB, register_case

# The result exceeds every buffer, so the query stays in progress without using a CPU while its client does not read.
LARGE_ROW_COUNT = 100_000
LARGE_QUERY = f"SELECT repeat('x', 1000) FROM range({LARGE_ROW_COUNT})"
# The time after which work that has not started counts as waiting for a permit.
PERMIT_WAIT_SECONDS = 1


def execute_statement(connection: psycopg.Connection[tuple[Any, ...]], statement: str, *parameters: str) -> Response:
    started_at = time.monotonic()
    try:
        cursor = connection.execute(statement.encode(), parameters or None)
        text = str(cursor.fetchall() if cursor.description else "")
    except psycopg.Error as error:
        return Response(1, False, f"{error.sqlstate}: {error}", time.monotonic() - started_at)
    return Response(0, True, text, time.monotonic() - started_at)


@register_case("security.md", "| query text | {64 KiB} |")
def limit_query_size(cluster: Cluster, max_bytes: int) -> None:
    def send_query(size: int) -> Response:
        values = ",".join(map(str, range(10_000, 10_000 + size // 6 - 10)))
        return cluster.run_command("sql", f"SELECT * FROM runs WHERE try IN ({values}".ljust(size - 1) + ")")

    assert_boundary(send_query, max_bytes, f"limit of {max_bytes} bytes")


@register_case("security.md", "| query memory | `--query-memory`, {1,024 MiB} by default |")
def limit_query_memory(cluster: Cluster, max_bytes: int) -> None:
    def sort_rows(total_bytes: int) -> Response:
        """The sort retains every row, and each has 1 KiB."""
        rows = f"SELECT lpad(value::text, {KIB}, 'x') AS text FROM range({total_bytes // KIB})"
        query = f"SELECT text FROM ({rows}) ORDER BY text OFFSET {total_bytes // KIB - 1}"
        return cluster.call_api("POST", "/sql", {"query": query})

    assert_boundary(sort_rows, max_bytes, f"memory limit of {max_bytes // MIB} MiB", margin=max_bytes // 5)


@register_case("security.md", "| one PostgreSQL message | {1 MiB} |")
def limit_postgres_message_size(cluster: Cluster, max_bytes: int) -> None:
    def send_parameter(size: int) -> Response:
        return execute_statement(cluster.connect_sql(), "SELECT length(%s)", "x" * size)

    response = assert_boundary(send_parameter, max_bytes, f"{max_bytes} bytes", margin=64)
    assert_equal(response.text, f"[({max_bytes - 64},)]")


@register_case("security.md", "| SQL queries | {4} | {2} |")
def limit_concurrent_queries(cluster: Cluster, shared_count: int, reserved_count: int) -> None:
    body, tokens = {"query": LARGE_QUERY}, [cluster.create_team_token(f"t{i}") for i in range(reserved_count + 2)]
    running_queries, waiting_queries = [], []
    for admitted_tokens, waiting_token in [([tokens[0]] * shared_count, tokens[0]), (tokens[1:-1], tokens[-1])]:
        for token in admitted_tokens:
            running_queries.append(send_request(cluster, "/sql", token, body))
            assert_equal(peek_status(running_queries[-1]), 200)
        waiting_queries.append(send_request(cluster, "/sql", waiting_token, body))
        assert not is_readable(waiting_queries[-1], PERMIT_WAIT_SECONDS)
    for query in running_queries:
        query.close()
    assert_equal([peek_status(query) for query in waiting_queries], [200, 200])


def open_unread_cursor(cluster: Cluster, token: str) -> Response:
    connection = cluster.connect_sql(token)
    execute_statement(connection, "SET statement_timeout = '3s'").assert_success()
    return execute_statement(connection, f"BEGIN; DECLARE a CURSOR FOR {LARGE_QUERY}; FETCH 1 FROM a")


@register_case("sql-clients.md", "| cursors on one server with more than a few megabytes unread | {4} |")
def limit_unread_cursors(cluster: Cluster, max_count: int) -> None:
    for _ in range(max_count):
        open_unread_cursor(cluster, cluster.token).assert_success()
    open_unread_cursor(cluster, cluster.token).assert_rejection(f"{max_count} other cursors")


@register_case("security.md", "| SQL cursors with unread rows | {4} | {2} |")
def limit_reserved_cursors(cluster: Cluster, shared_count: int, reserved_count: int) -> None:
    tokens = [cluster.create_team_token(f"team{index}") for index in range(reserved_count + 2)]
    for token in [tokens[0]] * shared_count + tokens[1:-1]:
        open_unread_cursor(cluster, token).assert_success()
    open_unread_cursor(cluster, tokens[-1]).assert_rejection(f"{shared_count} other cursors")


@register_case("sql-clients.md", "| cursors in one session | {64} |")
def limit_session_cursors(cluster: Cluster, max_count: int) -> None:
    connection = cluster.connect_sql()
    for index in range(max_count):
        execute_statement(connection, f"DECLARE c{index} CURSOR WITH HOLD FOR SELECT {index}").assert_success()
    response = execute_statement(connection, "DECLARE excess CURSOR WITH HOLD FOR SELECT 1")
    response.assert_rejection(f"at most {max_count} cursors")
    assert_equal(
        execute_statement(connection, f"FETCH 1 FROM c{max_count - 1}").assert_success(), f"[({max_count - 1},)]"
    )
