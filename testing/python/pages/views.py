"""The views of the data that `stagger_benchmarks::pages` generates."""

from datetime import UTC, datetime, timedelta

from .cluster import call_api


def find_items_launch() -> str:
    """Returns the launch name of the run with 10,000 items."""
    launch: str = call_api("/runs?job=scale.items")[0]["launch"]
    return launch


def list_views() -> dict[str, tuple[str, str]]:
    """Returns each view's path, and a regular expression for text that the view shows only if it covers all the data."""
    minutes = call_api(f"/launches/minutes?from={datetime.now(UTC) - timedelta(hours=6):%Y-%m-%dT%H:00:00Z}")
    spike_minute = max(minutes, key=lambda row: row["launches"] or 0)["minute"]
    backfill = call_api("/backfills?job=scale.hourly")[0]["backfill"]
    return {
        "overview": ("/?hours=24", r"100,\d{3} jobs\. The cluster"),
        "overview-spike": (f"/?minute={spike_minute}", r"1 to 10 of 10,\d{3} jobs"),
        "jobs": ("/jobs", r"1 to 50 of 100,\d{3} jobs"),
        "jobs-search": ("/jobs?search=fleet+job99&page=22", r"1,051 to 1,100 of 1,100 jobs"),
        "jobs-sorted": ("/jobs?sort=-next_at&page=1000", r"49,951 to 50,000 of 100,\d{3} jobs"),
        "job": ("/jobs/scale.hourly", r"of 8,7\d\d runs"),
        "grid": ("/jobs/scale.hourly/grid?range=all", r"1 to 40 of 8,7\d\d runs"),
        "grid-500-tasks": ("/jobs/scale.models/grid", r"1 to 50 of 500 tasks"),
        "job-dependencies": ("/jobs/fleet7.job1/dependencies", r"fleet7\.job4"),
        "runs": ("/runs", r"1 to 50 of [89],\d{3} runs"),
        "runs-failed": ("/runs?job=scale.hourly&state=failed&page=2", r"51 to 91 of 91 runs"),
        "run-10000-items": (f"/runs/{find_items_launch()}", r"Output of main \[9750\][\s\S]*of 10,000 attempts"),
        "run-500-tasks": ("/runs/" + call_api("/runs?job=scale.models")[0]["launch"], r"Output of model_250"),
        "backfills": ("/backfills", r"scale\.hourly"),
        "backfill": (f"/backfills/{backfill}", r"24 runs"),
        "dependencies": ("/dependencies", r"of [12],\d{3} dependencies"),
        "pools": ("/pools?search=scale", r"1 pool"),
        "pool": ("/pools/scale", r"scale\.hourly"),
        "cluster": ("/cluster", r"leader"),
        "forecast": ("/forecast", r"100,\d{3} jobs, from"),
        "audit": ("/audit", r"1 to 50 of [\d,]+ changes"),
        "sql": ("/sql", r"Examples"),
    }
