"""Limits of unresolved failures."""

from ..assertions import Response, assert_boundary
from ..cluster import Cluster
from ..registry import register_case, register_untried_limit


@register_case("alerts.md", "a `--note` of up to {1,000} bytes")
def limit_acknowledgement_note(cluster: Cluster, max_bytes: int) -> None:
    def acknowledge_job(size: int) -> Response:
        return cluster.call_api("POST", "/acknowledge", {"job": "job", "note": "x" * size})

    cluster.apply_jobs({"job": {"run": "true"}}).assert_success()
    assert_boundary(acknowledge_job, max_bytes, f"at most {max_bytes} bytes")


for text in ["up to 100 rows of scheduled times and 100 of triggered runs", "a team has 100,000 rows"]:
    register_untried_limit(
        "alerts.md", text, "it applies to the replicated state", "merges_oldest_failures_at_limits_of_job_and_team"
    )
