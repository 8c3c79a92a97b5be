"""Limits of webhook delivery, tried against a loopback listener that never responds."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

from ..assertions import WAIT_TIMEOUT_SECONDS, assert_equal, wait_until
from ..cluster import LOOPBACK_HOST, Cluster
from ..raw_http import is_readable
from ..registry import MIB, register_case, register_untried_limit
from .timeouts import assert_response_time


class WebhookListener:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.socket = cluster.resources.enter_context(socket.create_server((LOOPBACK_HOST, 0), backlog=1_024))
        self.socket.settimeout(WAIT_TIMEOUT_SECONDS)
        cluster.start_worker(32)

    def raise_alerts(self, paths_by_job: dict[str, list[str]]) -> None:
        """Fails one run of each job, whose webhooks have the given paths on this listener."""
        base_url = f"http://{LOOPBACK_HOST}:{self.socket.getsockname()[1]}"
        jobs = {job: {"notify": [f"{base_url}/{path}" for path in paths]} for job, paths in paths_by_job.items()}
        self.cluster.apply_jobs(jobs, defaults={"run": ["false"]}).assert_success()
        with ThreadPoolExecutor(16) as executor:
            list(executor.map(self.cluster.trigger_job, jobs))

    def accept_request(self) -> tuple[socket.socket, str]:
        connection = self.cluster.resources.enter_context(self.socket.accept()[0])
        request = b""
        while not request.endswith(b"}") and (chunk := connection.recv(MIB)):
            request += chunk
        return connection, request.decode()

    def assert_request_count(self, expected_count: int) -> None:
        for _ in range(expected_count):
            self.accept_request()
        assert not is_readable(self.socket, 1.5), f"more than {expected_count} requests are in progress"


def build_team_webhooks(team: str, url_count: int) -> dict[str, list[str]]:
    """A job has at most 10 webhooks."""
    paths = [f"{team}/{index}" for index in range(url_count)]
    return {f"{team}.job{start}": paths[start : start + 10] for start in range(0, url_count, 10)}


@register_case("notifications.md", "| duration of a request | {10 s} |", is_concurrent=True)
def limit_webhook_time(cluster: Cluster, seconds: int) -> None:
    listener = WebhookListener(cluster)
    listener.raise_alerts({"job": ["path"]})
    connection, request = listener.accept_request()
    assert_response_time([connection], seconds)
    assert_equal(listener.accept_request()[1], request)


@register_case("notifications.md", "| concurrent requests of a team to one destination | {3} |")
def limit_destination_requests(cluster: Cluster, max_count: int) -> None:
    listener = WebhookListener(cluster)
    # Each incident of PagerDuty has its own request.
    url = f"http://{LOOPBACK_HOST}:{listener.socket.getsockname()[1]}/?routing_key=dummy"
    jobs = {f"a.job{index}": {"notify": {"url": url, "format": "pagerduty"}} for index in range(max_count + 1)}
    cluster.apply_jobs(jobs, defaults={"run": ["false"]}).assert_success()
    for job in jobs:
        cluster.trigger_job(job)
    listener.assert_request_count(max_count)


@register_case("notifications.md", "| concurrent requests that any team may use | {32} | a team may still have {4},")
def limit_team_webhook_requests(cluster: Cluster, shared_count: int, reserved_count: int) -> None:
    listener = WebhookListener(cluster)
    for team, request_count in [("a", shared_count), ("b", reserved_count)]:
        listener.raise_alerts(build_team_webhooks(team, request_count + 1))
        listener.assert_request_count(request_count)


@register_case("notifications.md", "| concurrent requests in total | {256} |")
def limit_total_webhook_requests(cluster: Cluster, max_count: int) -> None:
    listener = WebhookListener(cluster)
    listener.raise_alerts({f"team{index}.job": ["path"] for index in range(max_count + 1)})
    listener.assert_request_count(max_count)


@register_case("notifications.md", "| undelivered notifications of a team | {10,000} |")
def limit_undelivered_notifications(cluster: Cluster, max_count: int) -> None:
    def get_problems() -> str:
        return str(cluster.get_json("/status")["problems"])

    listener, webhooks = WebhookListener(cluster), build_team_webhooks("a", max_count)
    listener.raise_alerts(webhooks)
    wait_until("every run fails", lambda: cluster.query_value("SELECT count(*) FROM alerts") == len(webhooks))
    # The notification of an alert is created one second after it.
    time.sleep(2)
    assert "dropped" not in get_problems(), get_problems()
    listener.raise_alerts({"a.excess": ["excess"]})
    wait_until("a notification is dropped", lambda: "dropped" in get_problems())
    assert f"dropped 1 notification of team a, at the limit of {max_count}" in get_problems(), get_problems()


for text in [
    "| a message for Slack | 40,000 bytes |",
    "| a message for Teams | 28,000 bytes |",
    "| an e-mail, or `text` in the format `json` | 100,000 bytes |",
    "| a line, or a summary for PagerDuty | 1,024 bytes,",
]:
    register_untried_limit(
        "notifications.md",
        text,
        "a client does not control which alerts share a notification",
        "keeps_random_content_within_limits_of_each_service",
    )
register_untried_limit(
    "notifications.md",
    "each of at most 8 KiB",
    "the file is the server's configuration",
    "reads_trimmed_secret_of_own_team_within_size_limit",
)
