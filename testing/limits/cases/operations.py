"""Limits of triggers, backfills, reruns and forecasts."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from ..assertions import Response, assert_boundary, assert_equal, wait_until
from ..cluster import Cluster
from ..registry import DAY_SECONDS, KIB, MIB, register_case
from .tasks import ENCODING_MARGIN_BYTES, build_output_command

HOURLY_JOB = {"schedule": "@hourly", "run": "true", "paused": True}
UPSTREAM_JOBS = {f"upstream.job{index}": HOURLY_JOB for index in range(100)}


def send_backfill(cluster: Cluster, job: str, time_count: int, **options: object) -> Response:
    """Backfills the first `time_count` hours of 2020."""
    start = datetime(2020, 1, 1, tzinfo=UTC)
    bounds = {"from": f"{start:%FT%TZ}", "to": f"{start + timedelta(hours=time_count - 1):%FT%TZ}"}
    return cluster.call_api("POST", f"/jobs/{job}/backfills", bounds | options)


def build_tasks(task_count: int) -> Mapping[str, str]:
    return {f"task{index}": "true" for index in range(task_count)}


def create_cancelled_runs(cluster: Cluster, job: str, run_count: int) -> None:
    for _ in range(run_count):
        cluster.call_api("POST", f"/runs/{cluster.trigger_job(job)}/cancel").assert_success()


def rerun_cancelled_runs(cluster: Cluster, **options: object) -> Response:
    return cluster.call_api("POST", "/rerun", {"state": "cancelled", **options})


@register_case("security.md", "| parameters of a trigger | {32 KiB} |")
def limit_parameter_size(cluster: Cluster, max_bytes: int) -> None:
    command = f"test ${{#STAGGER_PARAM_A}} = {max_bytes - ENCODING_MARGIN_BYTES}"
    cluster.apply_jobs({"job": {"run": command, "params": {"a": ""}}}).assert_success()
    cluster.start_worker()
    response = assert_boundary(
        lambda size: cluster.send_trigger("job", a="x" * size), max_bytes, f"{max_bytes} bytes", ENCODING_MARGIN_BYTES
    )
    cluster.wait_for_run(response.parse_json()["launch"]).assert_success()


@register_case("security.md", "| scheduled times in a backfill | {10,000} |", "| runs in a rerun | {10,000} |")
def limit_backfill_and_rerun_length(cluster: Cluster, max_times: int, max_runs: int) -> None:
    def wait_for_failures(run_count: int) -> None:
        wait_until("the runs finish", lambda: not cluster.get_json("/jobs/job/backfills"))
        assert_equal(cluster.query_value("SELECT count(*) FROM runs WHERE state = 'failed'"), run_count)

    cluster.apply_jobs({"job": HOURLY_JOB | {"run": ["false"]}}).assert_success()
    cluster.start_worker(32)
    assert_boundary(
        lambda count: send_backfill(cluster, "job", count, parallel=100), max_times, f"limit of {max_times} scheduled"
    )
    wait_for_failures(max_runs)
    launch = cluster.trigger_job("job")
    cluster.wait_for_run(launch).assert_rejection("exit code 1")
    cluster.call_api("POST", "/rerun", {"state": "failed"}).assert_rejection(f"limit of {max_runs} runs")
    cluster.call_api("POST", "/rerun", {"launch": launch, "mark_succeeded": True}).assert_success()
    assert_equal(len(cluster.call_api("POST", "/rerun", {"state": "failed"}).parse_json()["runs"]), max_runs)


@register_case("security.md", "| tasks of those runs | {200,000} |")
def limit_rerun_task_count(cluster: Cluster, max_count: int) -> None:
    cluster.apply_jobs({"large": {"tasks": build_tasks(10_000)}, "small": {"run": "true"}}).assert_success()
    create_cancelled_runs(cluster, "large", max_count // 10_000)
    create_cancelled_runs(cluster, "small", 1)
    rerun_cancelled_runs(cluster).assert_rejection(f"limit of {max_count} tasks")
    runs = rerun_cancelled_runs(cluster, job="large").parse_json()["runs"]
    assert_equal(sum(len(run["tasks"]) for run in runs), max_count)


@register_case("security.md", "| a backfill, or a rerun including the outputs that it retains | {8 MiB} |")
def limit_operation_size(cluster: Cluster, max_bytes: int) -> None:
    # An operation is one log entry, which the leader must also be able to replicate.
    cluster.start_servers(3)
    expected_error = f"limit of {max_bytes} bytes"

    cluster.apply_jobs(UPSTREAM_JOBS | {"job": HOURLY_JOB | {"after": list(UPSTREAM_JOBS)}}).assert_success()
    [backfill_bytes] = re.findall(r"is (\d+) bytes", send_backfill(cluster, "job", 10_000).text)
    time_count = 10_000 * max_bytes // int(backfill_bytes)
    assert_boundary(lambda count: send_backfill(cluster, "job", count), time_count, expected_error, margin=1)

    def rerun_consumers(pair_count: int) -> Response:
        tasks: dict[str, object] = {f"a{index}": build_output_command(64 * KIB) for index in range(pair_count)}
        tasks |= {f"b{index}": {"run": "false", "needs": f"a{index}"} for index in range(pair_count)}
        name = f"pairs{pair_count}"
        cluster.run_job({"tasks": tasks}, name).assert_rejection("exit code 1")
        return cluster.call_api("POST", "/rerun", {"job": name, "state": "failed"})

    cluster.start_worker()
    assert_boundary(rerun_consumers, max_bytes // (64 * KIB), expected_error, margin=1)


@register_case("security.md", "| active backfills, shared between teams | {1,000} |")
def limit_backfill_count(cluster: Cluster, max_count: int) -> None:
    free_count = max_count
    for team in (f"team{index}" for index in range(max_count.bit_length() + 1)):
        share = free_count // 2
        cluster.apply_jobs({f"{team}.job{index}": HOURLY_JOB for index in range(share + 1)}).assert_success()
        for index in range(share):
            send_backfill(cluster, f"{team}.job{index}", 2).assert_success()
        send_backfill(cluster, f"{team}.job{share}", 2).assert_rejection(f"{max_count} active backfills")
        free_count -= share


@register_case("reruns.md", "and {256 MiB} of those times. Each time counts as {64 bytes}, plus {64} for each")
def limit_pending_backfill_memory(cluster: Cluster, max_bytes: int, time_bytes: int, upstream_bytes: int) -> None:
    time_count, free_bytes = 1_000, max_bytes
    bytes_per_time = time_bytes + len(UPSTREAM_JOBS) * upstream_bytes
    cluster.apply_jobs(UPSTREAM_JOBS).assert_success()
    for team in "abcd":
        share = free_bytes // 2 // (time_count * bytes_per_time)
        jobs = {f"{team}.job{index}": HOURLY_JOB | {"after": list(UPSTREAM_JOBS)} for index in range(share + 1)}
        cluster.apply_jobs(jobs).assert_success()
        for index in range(share):
            send_backfill(cluster, f"{team}.job{index}", time_count).assert_success()
        send_backfill(cluster, f"{team}.job{share}", time_count).assert_rejection(f"{max_bytes // MIB} MiB")
        free_bytes -= share * time_count * bytes_per_time


@register_case("security.md", "| days in a forecast | {92} |")
def limit_forecast_days(cluster: Cluster, max_days: int) -> None:
    jobs = {f"job{index}": {"schedule": "@hourly", "spread": "auto", "run": "true"} for index in range(1_000)}
    cluster.apply_jobs(jobs).assert_success()
    assert_boundary(lambda days: cluster.call_api("GET", f"/forecast?days={days}"), max_days, f"1 to {max_days}")


@register_case("security.md", "| launches that a forecast lists | {5,000,000} |")
def limit_listed_launch_count(cluster: Cluster, max_count: int) -> None:
    # The jobs start in 2090, so that they launch nothing during the case.
    path = "/forecast/launches?from=2090-06-01T00:00:00Z&days=1"
    schedules, remaining_count = list[str](), max_count
    for schedule, daily_count in [("* * * * * *", DAY_SECONDS), ("* * * * *", 1_440), ("0 12 * * *", 1)]:
        job_count, remaining_count = divmod(remaining_count, daily_count)
        schedules += [schedule] * job_count
    jobs = {f"job{index}": {"schedule": schedule} for index, schedule in enumerate(schedules)}
    cluster.apply_jobs(jobs, defaults={"start": "2090-01-01"}).assert_success()
    with cluster.open_request("GET", path) as response:
        assert_equal(sum(chunk.count(b"{") for chunk in iter(lambda: response.read(MIB), b"")), max_count)
    cluster.apply_jobs({"excess": {"schedule": "0 12 * * *", "start": "2090-01-01"}}).assert_success()
    cluster.call_api("GET", path).assert_rejection(f"limit of {max_count} listed launches")
