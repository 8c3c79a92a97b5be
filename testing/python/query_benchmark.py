"""Benchmarks queries in Stagger and in DuckDB over the same launches, and checks that the results are equal.

Stagger is timed end to end, as one `stagger sql` command against `stagger up`. DuckDB is timed
in this process, on an open connection, over a Parquet file written by DuckDB.
"""

import argparse
import csv
import io
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb

ResultRows = list[list[str]]

IS_LAUNCHED_SQL = "launched_at IS NOT NULL"
LATENESS_SQL = "date_part('epoch', launched_at) - date_part('epoch', planned_at)"

# The `spikes` view in plain SQL. It omits the view's special handling of the start and end of the history.
DUCKDB_SPIKES = """
WITH counts AS (
    SELECT date_trunc('minute', launched_at) AS minute, count(*) AS launches,
           count(*) FILTER (cause = 'schedule' AND placement = 'fixed') AS fixed
    FROM launches WHERE launched_at >= TIMESTAMPTZ '{start}' - INTERVAL 30 MINUTE GROUP BY 1
), around AS (
    SELECT *, list_sort(list((launches, minute)) OVER (
        ORDER BY minute ROWS BETWEEN 30 PRECEDING AND 30 FOLLOWING EXCLUDE CURRENT ROW))[31] AS usual
    FROM counts
), spikes AS MATERIALIZED (
    SELECT minute, launches, fixed, usual[1] AS baseline, usual[2] AS usual FROM around
    WHERE minute >= '{start}' AND minute < '{end}'
      AND launches >= 2 * usual[1] AND launches >= usual[1] + 4 * sqrt(usual[1]) + 10
), signs AS (
    SELECT minute, minute AS counted, 1 AS sign FROM spikes UNION ALL SELECT minute, usual, -1 FROM spikes
), counted AS MATERIALIZED (
    SELECT minute, job, sign, CASE WHEN cause = 'catchup' THEN 3 WHEN cause <> 'schedule' THEN 4
        WHEN placement = 'fixed' THEN 0 WHEN placement = 'hashed' THEN 1 ELSE 2 END AS kind
    FROM launches JOIN signs ON date_trunc('minute', launched_at) = counted
    WHERE launched_at >= TIMESTAMPTZ '{start}' - INTERVAL 30 MINUTE
), added AS (
    SELECT minute, job, sum(sign) AS added, min(kind) FILTER (sign = 1) AS kind
    FROM counted GROUP BY 1, 2 HAVING added > 0
), kinds AS (
    SELECT minute, kind, sum(sign) AS growth FROM counted GROUP BY 1, 2
), top AS (
    SELECT minute, array_to_string(min_by(job || ' (' || added || ')', (-added, -growth, job), 5), ', ') AS top_jobs
    FROM added JOIN kinds USING (minute, kind) GROUP BY 1
)
SELECT minute, launches, baseline, top_jobs, fixed / launches FROM spikes JOIN top USING (minute) ORDER BY 1
"""
STAGGER_SPIKES = """
SELECT minute, launches, baseline, top_jobs, fixed_share FROM spikes
WHERE minute >= '{start}' AND minute < '{end}' ORDER BY 1
"""


def normalize_cell(cell: object) -> str:
    """Formats a Stagger or DuckDB value in a canonical form for comparison."""
    text = "" if cell is None else str(cell)
    try:
        return f"{float(text):.9g}"
    except ValueError:
        pass
    try:
        return datetime.fromisoformat(text).astimezone(UTC).isoformat()
    except ValueError:
        return text


def measure_median_ms(operation: Callable[[], object], repeat_count: int) -> float:
    """Calls `operation` `repeat_count` times and returns the median duration in milliseconds."""
    samples = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        operation()
        samples.append(1000 * (time.perf_counter() - start_time))
    return statistics.median(samples)


class QueryBenchmark:
    def __init__(self, stagger: Path, parquet: Path, repeat_count: int) -> None:
        self.stagger, self.repeat_count = stagger, repeat_count
        self.duckdb = duckdb.connect()
        self.duckdb.execute("SET TimeZone = 'UTC'")
        if not parquet.exists():
            export = parquet.with_suffix(".export")
            with export.open("wb") as file:
                command = [str(stagger), "sql", "--format", "parquet", "SELECT * FROM launches"]
                subprocess.run(command, stdout=file, check=True)
            self.duckdb.read_parquet(str(export)).order("planned_at").write_parquet(str(parquet))
            export.unlink()
        self.duckdb.read_parquet(str(parquet)).create_view("launches")

    def run_command(self, *arguments: str) -> str:
        command = [str(self.stagger), *arguments, "--format", "csv"]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout

    def query_stagger(self, query: str) -> ResultRows:
        return list(csv.reader(io.StringIO(self.run_command("sql", query))))[1:]

    def compare_query(self, name: str, query: str, duckdb_query: str | None = None) -> None:
        def query_duckdb() -> list[dict[str, object]]:
            rows: list[dict[str, object]] = self.duckdb.sql(duckdb_query or query).to_arrow_table().to_pylist()
            return rows

        stagger_rows = [[normalize_cell(cell) for cell in row] for row in self.query_stagger(query)]
        duckdb_rows = [[normalize_cell(cell) for cell in row.values()] for row in query_duckdb()]
        if not stagger_rows or stagger_rows != duckdb_rows:
            first_mismatch = next(
                (pair for pair in zip(stagger_rows, duckdb_rows, strict=False) if pair[0] != pair[1]), None
            )
            raise SystemExit(
                f"{name}: results are empty or differ: {len(stagger_rows)} Stagger rows, {len(duckdb_rows)} DuckDB rows, "
                f"first mismatch: {first_mismatch}"
            )
        stagger_ms, duckdb_ms = (
            measure_median_ms(lambda: self.query_stagger(query), self.repeat_count),
            measure_median_ms(query_duckdb, self.repeat_count),
        )
        print(
            f"| {name} | {len(stagger_rows)} | {stagger_ms:,.0f} | {duckdb_ms:,.0f} | {duckdb_ms / stagger_ms:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the server's data directory")
    parser.add_argument("parquet", type=Path, help="the Parquet file for DuckDB, created if it does not exist")
    parser.add_argument("--stagger", type=Path, default=Path("target/release/stagger"))
    parser.add_argument("--times", type=int, default=5)
    arguments = parser.parse_args()
    benchmark = QueryBenchmark(arguments.stagger, arguments.parquet, arguments.times)

    [[row_count, first_launch_time, last_launch_time]] = benchmark.query_stagger(
        "SELECT count(*), min(launched_at), max(launched_at) FROM launches"
    )
    history_bytes = sum(os.path.getsize(file) for file in (arguments.data / "history/launches").glob("*.arrow"))
    parquet_bytes = os.path.getsize(arguments.parquet)
    print(f"{int(row_count):,} rows from {first_launch_time} to {last_launch_time}")
    print(
        f"{history_bytes / int(row_count):.1f} bytes per row, and {parquet_bytes / int(row_count):.1f} in DuckDB's Parquet\n"
    )
    print("| query | rows | Stagger, ms | DuckDB, ms | ratio |\n|---|---|---|---|---|")

    end = datetime.fromisoformat(last_launch_time).replace(second=0, microsecond=0) - timedelta(hours=1)
    week_start, month_start = ((end - timedelta(days=days)).isoformat() for days in (7, 30))
    jobs_by_launch_count = benchmark.query_stagger(
        "SELECT job FROM launches GROUP BY 1 HAVING count(*) >= 20 ORDER BY count(*), job"
    )
    jobs = {
        "rarest": jobs_by_launch_count[0][0],
        "median": jobs_by_launch_count[len(jobs_by_launch_count) // 2][0],
        "busiest": jobs_by_launch_count[-1][0],
    }
    [[jobs["daily"]]] = benchmark.query_stagger(
        "SELECT job FROM launches GROUP BY 1 HAVING count(*) >= 100 ORDER BY count(*), job LIMIT 1"
    )
    for kind, job in jobs.items():
        query = f"SELECT * FROM launches WHERE job = '{job}' ORDER BY scheduled_at DESC LIMIT 100"

        benchmark.compare_query(f"last 100 launches of the {kind} job", query)
    time_range = {"start": month_start, "end": end.isoformat()}
    benchmark.compare_query(
        "`spikes` of 30 days", STAGGER_SPIKES.format(**time_range), DUCKDB_SPIKES.format(**time_range)
    )

    for name, query in {
        "skips by team and reason": "SELECT team, reason, sum(times) FROM launches "
        "WHERE outcome = 'skipped' GROUP BY 1, 2 ORDER BY 1, 2",
        "ten busiest jobs": "SELECT job, count(*) AS n FROM launches GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
        "launches by day and placement": "SELECT date_trunc('day', launched_at) AS day, placement, count(*) "
        f"FROM launches WHERE {IS_LAUNCHED_SQL} GROUP BY 1, 2 ORDER BY 1, 2",
        "worst lateness by team, 7 days": f"SELECT team, round(max({LATENESS_SQL}), 4) FROM launches "
        f"WHERE launched_at >= '{week_start}' GROUP BY 1 ORDER BY 1",
        "distinct jobs by hour, 30 days": "SELECT date_trunc('hour', launched_at) AS hour, count(DISTINCT job) "
        f"FROM launches WHERE launched_at >= '{month_start}' GROUP BY 1 ORDER BY 1",
    }.items():
        benchmark.compare_query(name, query)

    for kind, job in jobs.items():
        print(f"`stagger runs` of the {kind} job: {measure_runs_command(benchmark, job):.0f} ms")


def measure_runs_command(benchmark: QueryBenchmark, job: str) -> float:
    return measure_median_ms(lambda: benchmark.run_command("runs", job, "--limit", "100"), benchmark.repeat_count)


if __name__ == "__main__":
    main()
