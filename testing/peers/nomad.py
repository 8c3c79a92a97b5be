"""Benchmarks Nomad with periodic jobs that are due in the same minute. Run as root: nomad.py JOBS SERVERS

A launch is a child job, which Nomad timestamps just before committing it. Child jobs are not scheduled or executed.
"""

import http.client
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import herd

CLIENT_COUNT = 16


def start_server(nomad_directory: Path, index: int, server_count: int) -> subprocess.Popen[bytes]:
    ports = {"http": 4600 + index, "rpc": 4700 + index, "serf": 4800 + index}
    join = {
        "retry_join": [f"127.0.0.1:{4800 + peer_index}" for peer_index in range(server_count)],
        "retry_interval": "1s",
    }
    settings = {
        "name": f"server{index}",
        "data_dir": str(nomad_directory / f"data{index}"),
        "log_level": "warn",
        "bind_addr": "127.0.0.1",
        "ports": ports,
        "advertise": {kind: f"127.0.0.1:{port}" for kind, port in ports.items()},
        "disable_update_check": True,
        "disable_anonymous_signature": True,
        "consul": {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False},
        "server": {"enabled": True, "bootstrap_expect": server_count, "server_join": join, "num_schedulers": 0},
    }
    (nomad_directory / f"{index}.json").write_text(json.dumps(settings))
    command = [str(nomad_directory / "nomad"), "agent", f"-config={nomad_directory}/{index}.json"]
    # Run as the user nobody, so that Nomad cannot modify the host's cgroups.
    return subprocess.Popen(command, user="nobody", extra_groups=[], cwd=nomad_directory, stdout=subprocess.DEVNULL)


def open_connection() -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", 4600, timeout=120)


def send_request(connection: http.client.HTTPConnection, path: str, body: object = None) -> Any:  # noqa: ANN401 (arbitrary JSON)
    connection.request("POST" if body else "GET", f"/v1/{path}", json.dumps(body) if body else None)
    response = connection.getresponse()
    if response.status >= 300:
        raise http.client.HTTPException(f"request to /v1/{path} failed: HTTP {response.status}")
    return json.load(response)


def register_jobs(job_indexes: range, schedule: str) -> None:
    connection = open_connection()
    group = {"Name": "main", "Tasks": [{"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/true"}}]}
    job = {"Type": "batch", "Periodic": {"Enabled": True, "Spec": schedule}, "TaskGroups": [group]}
    for index in job_indexes:
        send_request(connection, "jobs", {"Job": {"ID": f"job{index}", **job}})


def get_applied_index() -> int:
    return int(send_request(open_connection(), "agent/self")["stats"]["raft"]["applied_index"])


def main(work_directory: Path, job_count: int, server_count: int) -> None:
    nomad_directory = work_directory / "nomad"
    nomad_directory.mkdir()
    shutil.chown(nomad_directory, "nobody")
    shutil.copy(herd.PEERS_DIRECTORY / "nomad/bin/nomad", nomad_directory)
    agents = [start_server(nomad_directory, index, server_count) for index in range(server_count)]
    herd.wait_until("a leader", lambda: send_request(open_connection(), "status/leader"))

    due_time, schedule = herd.choose_due_time(8 + job_count * server_count / 1000)
    start_time = time.monotonic()
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        list(
            executor.map(
                lambda first_index: register_jobs(range(first_index, job_count, CLIENT_COUNT), schedule),
                range(CLIENT_COUNT),
            )
        )
    print(f"{job_count / (time.monotonic() - start_time):.0f} jobs registered per second")

    # Each launch is one Raft log entry, and polling the applied index is much cheaper than listing the jobs.
    initial_index = get_applied_index()
    herd.wait_for_launches(due_time, lambda: get_applied_index() - initial_index >= job_count)
    print(f"peak RSS: {max(herd.read_peak_rss_mebibytes(agent.pid) for agent in agents)} MiB per server")
    print(
        herd.format_summary(
            due_time, [job["SubmitTime"] / 1e9 for job in send_request(open_connection(), "jobs") if job["ParentID"]]
        )
    )


with herd.enter_sandbox() as sandbox_directory:
    main(sandbox_directory, int(sys.argv[1]), int(sys.argv[2]))
