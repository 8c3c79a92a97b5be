"""Limits on the memory of open runs. No worker runs, so every run stays open with all of its tasks queued."""

from ..assertions import assert_equal, wait_until
from ..cluster import Cluster
from ..registry import KIB, register_case
from .operations import build_tasks, create_cancelled_runs, rerun_cancelled_runs, send_backfill

TASK_COUNT = 2_000
RUN_BYTES = KIB + TASK_COUNT * 1_280
EXPECTED_ERROR = "MiB for open runs"


def apply_wide_jobs(cluster: Cluster, names: list[str]) -> None:
    defaults = {
        "tasks": build_tasks(TASK_COUNT),
        "overlap": "allow",
        "schedule": "@hourly",
        "paused": True,
        "max_backlog": 1_000,
    }
    cluster.apply_jobs(dict.fromkeys(names), defaults=defaults).assert_success()


def assert_trigger_boundary(cluster: Cluster, jobs: list[str]) -> None:
    """Asserts that each of `jobs` can be triggered, except the last."""
    apply_wide_jobs(cluster, jobs)
    for job in jobs[:-1]:
        cluster.trigger_job(job)
    cluster.send_trigger(jobs[-1]).assert_rejection(EXPECTED_ERROR)


def assert_open_run_count(cluster: Cluster, expected_count: int) -> None:
    def count_open_runs() -> int:
        return int(cluster.query_value("SELECT count(*) FROM runs WHERE finished_at IS NULL"))

    wait_until(f"{expected_count} runs are open", lambda: count_open_runs() >= expected_count)
    # Each further log entry would open another run if the limit allowed it.
    for _ in range(10):
        cluster.assert_servers_respond()
    assert_equal(count_open_runs(), expected_count)


@register_case("security.md", "| memory of open runs, shared between teams | {768 MiB} |")
def limit_total_run_memory(cluster: Cluster, max_bytes: int) -> None:
    free_bytes = max_bytes
    for team in "abcdefg":
        run_count = 2 * free_bytes // 3 // RUN_BYTES
        assert_trigger_boundary(cluster, [f"{team}.job{index}" for index in range(run_count + 1)])
        free_bytes -= run_count * RUN_BYTES
    assert free_bytes < 2 * RUN_BYTES


@register_case("herd-control.md", "| of a job that has no open run | 2 | {512 MiB} |")
def limit_memory_of_first_runs(cluster: Cluster, max_bytes: int) -> None:
    assert_trigger_boundary(cluster, [f"job{index}" for index in range(max_bytes // RUN_BYTES + 1)])


@register_case("herd-control.md", "| of a job that has open runs | 1 | {384 MiB} |")
def limit_memory_of_additional_runs(cluster: Cluster, max_bytes: int) -> None:
    assert_trigger_boundary(cluster, ["job"] * (max_bytes // RUN_BYTES + 1))


@register_case("herd-control.md", "| of a rerun | 1/2 | {256 MiB} |")
def limit_rerun_memory(cluster: Cluster, max_bytes: int) -> None:
    # One rerun cannot have enough tasks to reach the limit, so the runs are reopened by two.
    apply_wide_jobs(cluster, ["a", "b", "excess"])
    run_count = max_bytes // RUN_BYTES
    for job, job_run_count in [("a", run_count // 2), ("b", run_count - run_count // 2), ("excess", 1)]:
        create_cancelled_runs(cluster, job, job_run_count)
    for job in ["a", "b"]:
        rerun_cancelled_runs(cluster, job=job).assert_success()
    rerun_cancelled_runs(cluster, job="excess").assert_rejection(EXPECTED_ERROR)


@register_case("herd-control.md", "| of a backfill that has no open run | 1/2 | {256 MiB} |")
def limit_memory_of_backfills(cluster: Cluster, max_bytes: int) -> None:
    jobs = [f"job{index}" for index in range(max_bytes // RUN_BYTES + 1)]
    apply_wide_jobs(cluster, jobs)
    for job in jobs:
        send_backfill(cluster, job, 1).assert_success()
    assert_open_run_count(cluster, max_bytes // RUN_BYTES)


@register_case("herd-control.md", "| of a backfill that has open runs | 1/8 | {85 MiB} |")
def limit_memory_of_parallel_backfill(cluster: Cluster, max_bytes: int) -> None:
    apply_wide_jobs(cluster, ["job"])
    send_backfill(cluster, "job", 1_000, parallel=1_000).assert_success()
    assert_open_run_count(cluster, max_bytes // RUN_BYTES)
