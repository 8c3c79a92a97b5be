"""Clients of the cluster under test."""

import contextlib
import json
import os
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = int(os.environ.get("PAGE_TEST_TIMEOUT_SECONDS", "60"))
SERVER_URL = os.environ["STAGGER_URL"]
# The working directory of tasks.
WORK_DIRECTORY = Path(os.environ["WORK_DIRECTORY"])
# The URL and the process ID of each server, by server ID.
SERVERS: dict[int, dict[str, Any]] = {server["id"]: server for server in json.loads(os.environ.get("SERVERS", "[]"))}


def call_api(path: str, body: object = None, method: str | None = None, server_url: str = SERVER_URL) -> Any:  # noqa: ANN401
    headers = {"Authorization": "Bearer " + os.environ["STAGGER_TOKEN"]}
    content = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(f"{server_url}/api/v1{path}", content, headers, method=method)
    with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        return json.loads(response.read() or "null")


def run_stagger(*arguments: str, token: str | None = None) -> str:
    environment = os.environ | ({"STAGGER_TOKEN": token} if token else {})
    result = subprocess.run(
        [os.environ["STAGGER_BINARY"], *arguments], env=environment, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise RuntimeError(f"stagger {' '.join(arguments)} exited with {result.returncode}: {result.stderr}")
    return result.stdout.strip()


def apply_jobs(name: str, job_yaml: str) -> None:
    path = WORK_DIRECTORY / f"{name}.yaml"
    path.write_text(job_yaml)
    run_stagger("apply", str(path))


def wait_until(description: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {TIMEOUT_SECONDS} s: {description}")
        time.sleep(0.1)


def trigger_job(job: str, expected_state: str | None = None) -> str:
    """Returns the launch name, once the run is in `expected_state` if that is given."""
    launch: str = call_api(f"/jobs/{job}/trigger", {})["launch"]
    if expected_state:
        wait_until(f"{launch} is {expected_state}", lambda: call_api(f"/runs/{launch}")["state"] == expected_state)
    return launch


def find_leader() -> int | None:
    """Returns the ID of the leader, if every server is reachable from it."""
    servers = call_api("/status")["servers"]
    is_complete = all(server["reachable"] for server in servers)
    return next((server["id"] for server in servers if is_complete and server["role"] == "leader"), None)


@contextlib.contextmanager
def suspend_servers(*server_ids: int) -> Iterator[None]:
    """Stops the servers' processes, and on exit waits until the cluster has recovered."""
    for server_id in server_ids:
        os.kill(SERVERS[server_id]["pid"], signal.SIGSTOP)
    try:
        yield
    finally:
        for server_id in server_ids:
            os.kill(SERVERS[server_id]["pid"], signal.SIGCONT)
        wait_until("the cluster has a leader", find_leader)
