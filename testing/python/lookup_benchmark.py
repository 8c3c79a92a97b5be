"""Times the commands and routes that read history, while the server is idle and while every query process is busy.

Usage: lookup_benchmark.py STAGGER_BINARY, with STAGGER_URL and STAGGER_TOKEN set for a server that has a worker.
It adds the job `benchmark.lookups` and the pool `lookups` to that server.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from functools import partial

JOB = "benchmark.lookups"
JOB_FILE = f"pools: {{ lookups: 2 }}\njobs: {{ {JOB}: {{ run: 'echo output; false', pool: lookups }} }}"
SLOW_QUERY = "SELECT sum(value) FROM range(9000000000000000)"
MAX_CONCURRENT_QUERIES = 4
REPETITION_COUNT = 15


def run_command(*arguments: str) -> str:
    return subprocess.run([sys.argv[1], *arguments], check=True, capture_output=True, text=True).stdout


def fetch_routes(*paths: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['STAGGER_TOKEN']}"}
    for path in paths:
        request = urllib.request.Request(f"{os.environ['STAGGER_URL']}/api/v1{path}", headers=headers)
        with urllib.request.urlopen(request) as response:
            response.read()


def measure_milliseconds(operation: Callable[[], object]) -> str:
    """Returns the median and the maximum duration, after one call that fills the caches."""
    operation()
    durations = []
    for _ in range(REPETITION_COUNT):
        started_at = time.perf_counter()
        operation()
        durations.append(1000 * (time.perf_counter() - started_at))
    return f"{statistics.median(durations):.0f} | {max(durations):.0f}"


def create_failed_run() -> str:
    """Returns the run's launch name."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as job_file:
        print(JOB_FILE, file=job_file, flush=True)
        run_command("apply", job_file.name)
    trigger = subprocess.run([sys.argv[1], "trigger", JOB, "--wait"], check=False, capture_output=True, text=True)
    return trigger.stdout.strip()


def main() -> None:
    launch = create_failed_run()
    operations: dict[str, Callable[[], object]] = {
        "`runs`": partial(run_command, "runs"),
        "`show`": partial(run_command, "show", launch),
        "`logs`": partial(run_command, "logs", launch),
        "`rerun --dry-run`": partial(run_command, "rerun", launch, "--dry-run"),
        "the Overview's routes": partial(fetch_routes, "/status", "/launches/minutes", "/forecast/minutes"),
        "the Pools page's routes": partial(fetch_routes, "/pools", "/pools/lookups/usage"),
    }
    idle_results = {name: measure_milliseconds(operation) for name, operation in operations.items()}

    queries = [subprocess.Popen([sys.argv[1], "sql", SLOW_QUERY]) for _ in range(MAX_CONCURRENT_QUERIES)]
    try:
        time.sleep(1)
        print("| operation | idle median, ms | idle maximum, ms | busy median, ms | busy maximum, ms |")
        for name, operation in operations.items():
            print(f"| {name} | {idle_results[name]} | {measure_milliseconds(operation)} |", flush=True)
        if any(query.poll() is not None for query in queries):
            sys.exit("a slow query ended during the measurement: raise the server's --query-timeout")
    finally:
        for query in queries:
            query.terminate()


if __name__ == "__main__":
    main()
