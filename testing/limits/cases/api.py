"""Limits of single HTTP requests and responses."""

import http.client
import json
from datetime import UTC, datetime, timedelta

from ..assertions import Response, assert_boundary, assert_equal
from ..cluster import Cluster
from ..raw_http import format_request_head, open_socket, peek_status, send_request
from ..registry import KIB, MIB, register_case


@register_case("security.md", "| request headers | {32 KiB} |")
def limit_header_size(cluster: Cluster, max_bytes: int) -> None:
    base_bytes = len(format_request_head("GET", "/status", cluster.token, "A: "))
    for head_bytes, expected_status in [(max_bytes + 1, 431), (max_bytes, 200)]:
        head = format_request_head("GET", "/status", cluster.token, "A: " + "x" * (head_bytes - base_bytes))
        assert_equal(peek_status(open_socket(cluster, cluster.http_port, head)), expected_status)


@register_case("security.md", "| request body | {1 MiB} |")
def limit_body_size(cluster: Cluster, max_bytes: int) -> None:
    def send_body(size: int) -> Response:
        return cluster.call_api("POST", "/sql", b'{"query": "SELECT 1"}'.ljust(size))

    assert_boundary(send_body, max_bytes, f"the limit is {max_bytes // MIB} MiB")


@register_case("security.md", "| request body of `apply` | {256 MiB}.")
def limit_apply_body_size(cluster: Cluster, max_bytes: int) -> None:
    job_count = max_bytes // (64 * KIB) - 4
    jobs = [f" job{index}: {{ run: cat, stdin: {index:0{64 * KIB}} }}\n" for index in range(job_count)]
    files = [{"path": f"{index}.yaml", "text": "jobs:\n" + "".join(jobs[index::4])} for index in range(4)]
    body = json.dumps({"files": files}).encode()
    response = assert_boundary(
        lambda size: cluster.call_api("POST", "/apply", body.ljust(size)),
        max_bytes,
        f"the limit is {max_bytes // MIB} MiB",
    )
    assert_equal(response.parse_json()["added"], job_count)


@register_case("security.md", "while their bodies total as much as remains of {512 MiB}")
def limit_concurrent_apply_bodies(cluster: Cluster, total_bytes: int) -> None:
    token, other_token = map(cluster.create_team_token, ["a", "b"])

    def start_apply(body_bytes: int) -> None:
        head = format_request_head("POST", "/apply", token, f"Content-Length: {body_bytes}", "Expect: 100-continue")
        assert_equal(peek_status(open_socket(cluster, cluster.http_port, head)), 100)

    body = {"files": [{"path": "jobs.yaml", "text": "jobs:"}], "dry_run": True}
    start_apply(total_bytes // 2 - 1)
    start_apply(1)
    cluster.call_api("POST", "/apply", body, token).assert_rejection(f"{total_bytes // MIB} MiB")
    cluster.call_api("POST", "/apply", body, other_token).assert_success()


@register_case("security.md", "| note of an `apply` or a `pause` | {256 bytes} |")
def limit_note_size(cluster: Cluster, max_bytes: int) -> None:
    assert_boundary(
        lambda size: cluster.apply_text("jobs: { a: {} }", note="x" * size), max_bytes, f"{max_bytes} bytes"
    )


@register_case("security.md", "| streamed response over HTTP/1.0, which is buffered in a temporary file | {1 GiB} |")
def limit_buffered_response_size(cluster: Cluster, max_bytes: int) -> None:
    def send_query(row_count: int) -> http.client.HTTPResponse:
        """Each row has 1 KiB including its line break, and the header adds 2 bytes."""
        body = {"query": f"SELECT repeat('x', {KIB - 1}) AS a FROM range({row_count})", "format": "csv"}
        response = http.client.HTTPResponse(send_request(cluster, "/sql", cluster.token, body, version="1.0"))
        response.begin()
        return response

    error = send_query(max_bytes // KIB).read(KIB).decode()
    assert f"over {max_bytes // MIB} MiB requires HTTP/1.1" in error, error
    response = send_query(max_bytes // KIB - 1)
    assert_equal(sum(map(len, iter(lambda: response.read(MIB), b""))), max_bytes - KIB + 2)


@register_case("security.md", "| memory of unread responses over {128 KiB} | {512 MiB} | {256 MiB} |")
def limit_unread_responses(cluster: Cluster, large_bytes: int, total_bytes: int, team_bytes: int) -> None:
    cluster.apply_jobs({f"{team}.job{index}": {} for team in "ab" for index in range(50_000)}).assert_success()
    initial_bytes = cluster.get_peak_server_bytes()

    def open_unread_responses(token: str) -> int:
        response_count = 0
        while peek_status(send_request(cluster, "/jobs", token)) == 200:
            response_count += 1
            assert response_count * large_bytes <= team_bytes
        return response_count

    token, other_token = map(cluster.create_team_token, ["a", "b"])
    response_count = open_unread_responses(token)
    assert cluster.get_peak_server_bytes() - initial_bytes < team_bytes
    cluster.call_api("GET", "/jobs", token=token).assert_rejection(f"{total_bytes // MIB} MiB")
    cluster.call_api("GET", "/jobs?limit=10", token=token).assert_success()
    # A stream counts as 4 to 6 MiB, and the second team gets half of the remainder.
    assert team_bytes // (6 * MIB) <= response_count <= team_bytes // (4 * MIB), response_count
    assert abs(2 * open_unread_responses(other_token) - response_count) <= 4


@register_case("api.md", "A range of more than {48 hours}, or a `limit` above {1,000}, returns status 400")
def limit_recent_activity(cluster: Cluster, max_seconds: int, max_rows: int) -> None:
    def request_range(seconds: int) -> Response:
        end = datetime.now(UTC)
        return cluster.call_api("GET", f"/launches/minutes?from={end - timedelta(0, seconds):%FT%TZ}&to={end:%FT%TZ}")

    assert_boundary(request_range, max_seconds, f"{max_seconds // 3600} hours")
    cluster.apply_jobs({"job": {}}).assert_success()
    assert_boundary(lambda rows: cluster.call_api("GET", f"/jobs/job/launches?limit={rows}"), max_rows, f"{max_rows},")
