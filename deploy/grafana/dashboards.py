"""Generates the JSON files in dashboards/. Edit the panels in this file, then run it."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

METRICS_DATASOURCE = {"type": "prometheus", "uid": "stagger-metrics"}
SQL_DATASOURCE = {"type": "grafana-postgresql-datasource", "uid": "${sql_datasource}"}
GRID_WIDTH = 24

CLUSTER_VARIABLE = {
    "name": "cluster",
    "label": "Cluster",
    "type": "query",
    "datasource": METRICS_DATASOURCE,
    # Unlike the servers' own metrics, `up` also exists for a cluster that is down.
    "query": 'label_values(up{job="stagger"}, cluster)',
    "refresh": 2,  # When the time range changes.
}
SQL_DATASOURCE_VARIABLE = {
    "name": "sql_datasource",
    "label": "Data source of SQL panels",
    "type": "datasource",
    "query": SQL_DATASOURCE["type"],
    "regex": "/^Stagger/",
    "refresh": 1,  # When the dashboard loads.
}


@dataclass
class DashboardPanel:
    kind: str
    title: str
    targets: list[dict[str, Any]]
    defaults: dict[str, Any]
    width: int = 12
    height: int = 8
    options: dict[str, Any] = field(default_factory=dict)


def add_cluster_matcher(expr: str) -> str:
    """Restricts every selector in `expr` to the cluster that the variable `cluster` selects."""
    return re.sub(
        r"\b(stagger_\w+|up)\b(?:\{(.*?)\})?",
        lambda match: match[1] + "{" + ", ".join(filter(None, ['cluster="$cluster"', match[2]])) + "}",
        expr,
    )


def build_promql_targets(expressions: dict[str, str]) -> list[dict[str, Any]]:
    return [
        {"datasource": METRICS_DATASOURCE, "legendFormat": legend, "expr": add_cluster_matcher(expr)}
        for legend, expr in expressions.items()
    ]


def build_stat_panel(
    title: str, expr: str, unit: str = "short", *, red_below: int = 0, red_from: int | None = None
) -> DashboardPanel:
    steps: list[dict[str, Any]] = [{"color": "red", "value": None}, {"color": "green", "value": red_below}]
    if red_from is not None:
        steps.append({"color": "red", "value": red_from})
    defaults = {
        "unit": unit,
        "thresholds": {"mode": "absolute", "steps": steps},
        "noValue": "Unknown",
        "mappings": [
            {"type": "special", "options": {"match": "null+nan", "result": {"text": "Unknown", "color": "red"}}}
        ],
    }
    # With a range query, Grafana would show the last value in the dashboard's time range, however old it is.
    targets = [target | {"instant": True, "range": False} for target in build_promql_targets({title: expr})]
    return DashboardPanel("stat", title, targets, defaults, width=4, height=4, options={"graphMode": "none"})


def build_graph_panel(title: str, expressions: dict[str, str], unit: str = "short") -> DashboardPanel:
    return DashboardPanel(
        "timeseries", title, build_promql_targets(expressions), {"unit": unit, "min": 0, "custom": {"fillOpacity": 10}}
    )


def build_sql_panel(title: str, sql: str, *, as_bars: bool = False, width: int = GRID_WIDTH) -> DashboardPanel:
    result_format = "time_series" if as_bars else "table"
    target = {
        "datasource": SQL_DATASOURCE,
        "format": result_format,
        "rawQuery": True,
        "editorMode": "code",
        "rawSql": sql,
    }
    bar_defaults = {"custom": {"drawStyle": "bars", "fillOpacity": 100, "lineWidth": 0, "stacking": {"mode": "normal"}}}
    return DashboardPanel("timeseries" if as_bars else "table", title, [target], bar_defaults if as_bars else {}, width)


def build_rate_query(metric: str, group_by: str) -> str:
    """Only the leader increments counters, so the sum over all servers counts each event once."""
    return f"sum by ({group_by}) (rate({metric}[$__rate_interval]))"


def build_gauge_query(metric: str, group_by: str) -> str:
    """Every server reports the same gauge value, so the query takes the maximum over servers instead of the sum."""
    return f"max(sum by (instance, {group_by}) ({metric})) by ({group_by})"


def build_leader_query(metric: str) -> str:
    """Sums the series of `metric` on the leader. The result is empty without a leader, when followers report stale values."""
    return f"max(sum by (instance) ({metric} and on (instance) stagger_leader == 1))"


def build_quantile_query(quantile: float, histogram: str, group_by: str = "le") -> str:
    return f"histogram_quantile({quantile}, {build_rate_query(histogram + '_bucket', group_by)})"


CLUSTER_PANELS = [
    build_stat_panel("Leaders", "sum(stagger_leader) or vector(0)", red_below=1, red_from=2),
    build_stat_panel("Servers not ready", 'count(up{job="stagger"}) - (sum(stagger_ready) or vector(0))', red_from=1),
    build_stat_panel("Servers without NATS", "sum(1 - stagger_nats_connected)", red_from=1),
    build_stat_panel("Workers", build_leader_query("stagger_workers"), red_below=1),
    build_stat_panel("Launching blocked", build_leader_query("stagger_launching_held"), "bool_yes_no", red_from=1),
    build_stat_panel("Archive failing", build_leader_query("stagger_archive_failing"), "bool_yes_no", red_from=1),
    build_graph_panel(
        "Problems reported by stagger status",
        {"{{kind}}": "max by (kind) (stagger_problem) > 0", "total": "sum(max by (kind) (stagger_problem))"},
    ),
    build_graph_panel("Reachable servers", {"{{instance}}": 'up{job="stagger"}'}),
    build_graph_panel("Leader", {"{{instance}}": "stagger_leader"}),
    build_graph_panel("Elections in 15 minutes", {"elections": "max(changes(stagger_raft_term[15m]))"}),
    build_graph_panel(
        "Applied log entries per second", {"{{instance}}": "deriv(stagger_raft_applied_index[$__rate_interval])"}
    ),
    build_graph_panel(
        "Replication and delivery backlog",
        {
            "follower lag in entries": "max(stagger_raft_follower_lag_entries)",
            "unpublished launches": "max(stagger_unpublished_launches)",
            "undelivered notifications": "max(stagger_undelivered_notices)",
        },
    ),
    build_graph_panel(
        "Open runs",
        {"{{state}}": build_gauge_query("stagger_open_runs", "state"), "worker slots": "sum(stagger_worker_slots)"},
    ),
    build_graph_panel(
        "History size", {"{{instance}}": "stagger_history_bytes", "limit": "min(stagger_history_limit_bytes)"}, "bytes"
    ),
]

LAUNCH_PANELS = [
    build_stat_panel("Jobs", build_leader_query("stagger_jobs")),
    build_stat_panel(
        "Launches in the last hour", "round(sum(increase(stagger_launches_total[1h]))) and on () stagger_leader == 1"
    ),
    build_stat_panel("Launch delay", build_leader_query("stagger_launch_delay_seconds"), "s", red_from=60),
    build_stat_panel("Failing jobs", build_leader_query("stagger_failing_jobs"), red_from=1),
    build_stat_panel("Overdue jobs", build_leader_query("stagger_overdue_jobs"), red_from=1),
    build_stat_panel("Unknown outcomes", build_leader_query('stagger_open_runs{state="unknown"}'), red_from=1),
    build_sql_panel(
        "Launches per minute, by placement and cause",
        "SELECT minute AS time, fixed, hashed, balanced, catchup, triggered FROM launch_rate "
        "WHERE $__timeFilter(minute) ORDER BY 1",
        as_bars=True,
    ),
    build_sql_panel(
        "Spikes",
        "SELECT minute, launches, baseline, round(fixed_share, 2) AS fixed_share, "
        "round(catchup_share, 2) AS catchup_share, top_teams, top_jobs FROM spikes "
        "WHERE $__timeFilter(minute) ORDER BY launches DESC LIMIT 100",
    ),
    build_graph_panel("Launches per second, by team", {"{{team}}": build_rate_query("stagger_launches_total", "team")}),
    build_graph_panel(
        "Launch latency, from planned time to NATS publish",
        {
            "median": build_quantile_query(0.5, "stagger_launch_lag_seconds"),
            "p99": build_quantile_query(0.99, "stagger_launch_lag_seconds"),
        },
        "s",
    ),
    build_graph_panel("Skips per second", {"{{reason}}": build_rate_query("stagger_skips_total", "reason")}),
    build_graph_panel(
        "Finished runs per second", {"{{state}}": build_rate_query("stagger_runs_finished_total", "state")}
    ),
    build_graph_panel(
        "Age of the oldest open run", {"{{state}}": "max by (state) (stagger_oldest_open_run_age_seconds)"}, "s"
    ),
    build_graph_panel(
        "Time since last success, for jobs with per-job metrics",
        {"{{job_name}}": "topk(10, time() - max by (job_name) (stagger_job_last_success_timestamp_seconds > 0))"},
        "s",
    ),
]

POOL_PANELS = [
    build_graph_panel(
        "Slots in use",
        {"{{pool}}": "max by (pool) (stagger_pool_slots_in_use / stagger_pool_slots)"},
        "percentunit",
    ),
    build_graph_panel("Queued attempts", {"{{pool}}": "max by (pool) (stagger_pool_waiting_attempts)"}),
    build_graph_panel(
        "Queue wait time, p95", {"{{pool}}": build_quantile_query(0.95, "stagger_queue_wait_seconds", "le, pool")}, "s"
    ),
    build_graph_panel(
        "Breakers and pauses",
        {
            "{{pool}} breaker open": "max by (pool) (stagger_pool_held)",
            "{{pool}} paused": "max by (pool) (stagger_pool_paused)",
        },
    ),
    build_graph_panel(
        "Failures and retries per second",
        {
            "{{pool}} failed": build_rate_query('stagger_attempts_finished_total{state="failed"}', "pool"),
            "{{pool}} retried": build_rate_query("stagger_retries_finished_total", "pool"),
        },
    ),
    build_graph_panel(
        "Retry budgets",
        {
            "{{pool}} remaining": "max by (pool) (stagger_pool_retries_left)",
            "{{pool}} deferred": "max by (pool) (stagger_pool_retries_deferred)",
        },
    ),
    build_sql_panel(
        "Pool usage by job",
        "SELECT pool, job, round(sum(in_use), 1) AS slot_minutes, round(sum(queued), 1) AS minutes_waited "
        "FROM pool_load WHERE $__timeFilter(minute) GROUP BY 1, 2 ORDER BY 3 DESC LIMIT 50",
        width=12,
    ),
    build_sql_panel(
        "Recurring job collisions",
        "SELECT pool, job_a, job_b, beat_seconds, collisions, next_collision_at FROM moire "
        "ORDER BY slots * collisions DESC LIMIT 50",
        width=12,
    ),
    build_sql_panel(
        "Retry storms", "SELECT * FROM retry_storms WHERE $__timeFilter(minute) ORDER BY minute DESC LIMIT 100"
    ),
]


def build_dashboard(name: str, title: str, panels: list[DashboardPanel]) -> dict[str, Any]:
    panel_models, x, y = [], 0, 0
    for panel_id, panel in enumerate(panels, start=1):
        panel_models.append(
            {
                "id": panel_id,
                "type": panel.kind,
                "title": panel.title,
                "datasource": panel.targets[0]["datasource"],
                "gridPos": {"x": x, "y": y, "w": panel.width, "h": panel.height},
                "fieldConfig": {"defaults": panel.defaults, "overrides": []},
                "options": panel.options,
                "targets": [{"refId": chr(ord("A") + index), **target} for index, target in enumerate(panel.targets)],
            }
        )
        x = (x + panel.width) % GRID_WIDTH
        y += panel.height if x == 0 else 0
    has_sql_panel = any(panel["datasource"] == SQL_DATASOURCE for panel in panel_models)
    variables = [CLUSTER_VARIABLE, SQL_DATASOURCE_VARIABLE] if has_sql_panel else [CLUSTER_VARIABLE]
    return {
        "uid": f"stagger-{name}",
        "title": f"Stagger: {title}",
        "tags": ["stagger"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [{"type": "dashboards", "tags": ["stagger"], "keepTime": True, "includeVars": True}],
        "templating": {"list": variables},
        "panels": panel_models,
    }


def main() -> None:
    for name, title, panels in [
        ("cluster", "cluster health", CLUSTER_PANELS),
        ("launches", "launches and spikes", LAUNCH_PANELS),
        ("pools", "pools and retries", POOL_PANELS),
    ]:
        text = json.dumps(build_dashboard(name, title, panels), indent=1)
        (Path(__file__).parent / "dashboards" / f"{name}.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
