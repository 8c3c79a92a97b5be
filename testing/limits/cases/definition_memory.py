"""Limits on the memory of job definitions, in one apply and in a cluster."""

from itertools import cycle

from ..assertions import Response, assert_boundary, assert_equal
from ..cluster import Cluster
from ..registry import MIB, register_case
from .job_files import LARGE_VALUE_BYTES

# The estimated memory of a definition from `apply_distinct_jobs`, excluding its `stdin`.
DEFINITION_BYTES = 915


def apply_distinct_jobs(cluster: Cluster, teams: str, indexes: range, stdin_bytes: int) -> Response:
    """Each letter of `teams` is a team."""
    jobs = "".join(f" {team}.job{index}: {{ run: echo {team}{index} }}\n" for index, team in zip(indexes, cycle(teams)))
    return cluster.apply_text(f"defaults: {{ schedule: '@yearly', stdin: {'x' * stdin_bytes} }}\njobs:\n{jobs}")


def fill_team_shares(cluster: Cluster, max_bytes: int, multiple: int, job_bytes: int, stdin_bytes: int) -> None:
    """Asserts that two teams in turn can use `multiple` times the free memory, to within 1% of `max_bytes`."""
    free_bytes, margin_count = max_bytes, max_bytes // 100 // job_bytes
    for team in "ab":
        job_count = free_bytes * multiple // (multiple + 1) // job_bytes - margin_count
        part_length = 25 * margin_count
        for start in range(0, job_count, part_length):
            indexes = range(start, min(start + part_length, job_count))
            apply_distinct_jobs(cluster, team, indexes, stdin_bytes).assert_success()
        response = apply_distinct_jobs(cluster, team, range(job_count, job_count + 2 * margin_count), stdin_bytes)
        response.assert_rejection(f"{max_bytes // MIB} MiB")
        free_bytes -= job_count * job_bytes
    # A backup waits for a snapshot, which is the other large use of memory.
    cluster.run_command("backup", "backup").assert_success()


@register_case("security.md", "| memory of the definitions in an `apply` | {512 MiB}, plus {448 bytes} for each job |")
def limit_apply_of_large_definitions(cluster: Cluster, base_bytes: int, credit_bytes: int) -> None:
    def apply_jobs(job_count: int) -> Response:
        return apply_distinct_jobs(cluster, "a", range(job_count), LARGE_VALUE_BYTES)

    job_count = base_bytes // (LARGE_VALUE_BYTES + DEFINITION_BYTES - credit_bytes) + 1
    assert_boundary(apply_jobs, job_count, f"limit of {base_bytes + (job_count + 1) * credit_bytes} bytes", margin=10)


@register_case("job-files.md", "| memory of the definitions | {512 MiB}, plus {448 bytes} for each job up to a million")
def limit_apply_of_small_definitions(cluster: Cluster, base_bytes: int, credit_bytes: int) -> None:
    def apply_jobs(stdin_bytes: int) -> Response:
        # The jobs exceed the share of one team, so they belong to several.
        return apply_distinct_jobs(cluster, "abcd", range(job_count), stdin_bytes)

    job_count = 1_000_000
    max_bytes = base_bytes + job_count * credit_bytes
    assert_boundary(apply_jobs, max_bytes // job_count - DEFINITION_BYTES + 8, f"limit of {max_bytes} bytes", margin=16)


@register_case("security.md", "| memory of jobs and their definitions, shared between teams | {1,408 MiB} |")
@register_case("job-files.md", "| jobs at {448 bytes} each, and their definitions | 1,408 MiB | {16} | {1,325 MiB}:")
def limit_cluster_job_memory(cluster: Cluster, max_bytes: int, job_bytes: int, multiple: int, team_bytes: int) -> None:
    assert_equal(max_bytes * multiple // (multiple + 1) // MIB, team_bytes // MIB)
    fill_team_shares(cluster, max_bytes, multiple, job_bytes + DEFINITION_BYTES + 30, stdin_bytes=30)


@register_case("security.md", "| of that, large definitions | {768 MiB} |")
@register_case("job-files.md", "| large definitions, beyond the first 1.25 KiB of each | 768 MiB | {2} | {512 MiB} |")
def limit_cluster_large_definitions(cluster: Cluster, max_bytes: int, multiple: int, team_bytes: int) -> None:
    assert_equal(max_bytes * multiple // (multiple + 1), team_bytes)
    fill_team_shares(cluster, max_bytes, multiple, LARGE_VALUE_BYTES, LARGE_VALUE_BYTES)
