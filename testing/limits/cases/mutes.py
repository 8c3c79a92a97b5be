"""Limits of mutes, and those of alert groups and incidents."""

from ..assertions import Response, assert_boundary
from ..cluster import Cluster
from ..registry import register_case, register_untried_limit


@register_case(
    "alerts.md", "| duration of a mute | {30} days |", "| note | {1,000} bytes |", "| mutes of a team | {1,000} |"
)
def limit_mutes(cluster: Cluster, max_days: int, max_note_bytes: int, max_count: int) -> None:
    def mute_job(index: int = 0, seconds: int = 3600, note: str = "") -> Response:
        return cluster.call_api("POST", "/mute", {"job": f"job{index}", "duration_seconds": seconds, "note": note})

    cluster.apply_jobs({f"job{index}": {"run": "true"} for index in range(max_count + 1)}).assert_success()
    assert_boundary(lambda seconds: mute_job(seconds=seconds), max_days * 86_400, f"from 1s to {max_days}d")
    assert_boundary(lambda size: mute_job(note="x" * size), max_note_bytes, f"at most {max_note_bytes} bytes")
    for index in range(max_count):
        mute_job(index).assert_success()
    mute_job(max_count).assert_rejection(f"limit of {max_count} mutes")


for text, test_name in [
    ("up to 10 lines and 1 KiB", "limits_log_tail_at_character_boundary"),
    ("20 groups of each kind", "limits_groups_of_each_kind_and_names_of_each_group"),
    ("names up to 1,000 other jobs", "limits_groups_of_each_kind_and_names_of_each_group"),
    ("more than 10,000 missing launches", "sends_no_recovery_above_limit_of_missing_launches"),
]:
    register_untried_limit("alerts.md", text, "it applies to the replicated queue of notifications", test_name)
