"""The loopback processes of one case, and clients for them."""

import contextlib
import http.client
import json
import multiprocessing
import os
import re
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import psycopg

from .assertions import WAIT_TIMEOUT_SECONDS, JsonValue, Response, assert_equal, wait_until
from .documentation import ROOT_DIRECTORY
from .registry import KIB, MIB

MAX_PROCESS_BYTES = 2048 * MIB
# Importing the largest manifests takes about a minute.
COMMAND_TIMEOUT_SECONDS = 300
TOOLS_DIRECTORY = ROOT_DIRECTORY / "target/tools"
LOOPBACK_HOST = "127.0.0.1"
# The forked processes of concurrent cases share this counter. It stays below the ephemeral ports, which clients use.
LAST_PORT = multiprocessing.Value("i", 20_000)


def allocate_port() -> int:
    while True:
        with LAST_PORT.get_lock():
            LAST_PORT.value += 1
            port = int(LAST_PORT.value)
        with contextlib.suppress(OSError), socket.create_server((LOOPBACK_HOST, port)):
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK_HOST, port)) == 0


def read_peak_bytes(pid: int) -> int:
    """Returns the peak resident memory of a process, or 0 if it has exited."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * KIB
    return 0


class Cluster:
    """Starts NATS and one server when a case first needs them, unless the case has started its own servers."""

    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.resources = contextlib.ExitStack()
        self.directory = Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="stagger-limits-")))
        self.token = secrets.token_hex(24)
        self.nats_port, self.http_port, self.sql_port = allocate_port(), allocate_port(), allocate_port()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "TMPDIR": str(self.directory),
            "STAGGER_TOKEN": self.token,
            "STAGGER_URL": f"http://{LOOPBACK_HOST}:{self.http_port}",
            "STAGGER_NATS": f"nats://{LOOPBACK_HOST}:{self.nats_port}",
        }
        self.servers: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()

    def build_command(self, *arguments: object, open_file_limit: int | None = None) -> list[str]:
        limits = [f"--data={MAX_PROCESS_BYTES}", "--core=0"]
        limits += [f"--nofile={open_file_limit}"] if open_file_limit else []
        return ["prlimit", *limits, str(self.binary), *map(str, arguments)]

    def start_process(self, name: str, command: Sequence[str], **environment: str) -> subprocess.Popen[bytes]:
        with (self.directory / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                env=self.environment | environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.resources.callback(process.wait)
        self.resources.callback(process.kill)
        return process

    def start_servers(self, server_count: int = 1, **environment: str) -> None:
        nats_arguments = ["-js", "-sd", "nats", "-a", LOOPBACK_HOST, "-p", str(self.nats_port)]
        self.start_process("nats", [str(TOOLS_DIRECTORY / "nats-server"), *nats_arguments])
        wait_until("NATS listens", lambda: is_listening(self.nats_port))
        ports = [self.http_port, *(allocate_port() for _ in range(1, server_count))]
        peers = ",".join(f"{server_id}={LOOPBACK_HOST}:{port}" for server_id, port in enumerate(ports, 1))
        for server_id, port in enumerate(ports, 1):
            flags = ["--sql-listen", f"{LOOPBACK_HOST}:{self.sql_port}"] if server_id == 1 else []
            self.start_server(server_id, port, "--peers", peers, *flags, **environment)
        wait_until("the cluster has a leader", lambda: self.call_api("GET", "/jobs").is_success)

    def start_server(self, server_id: int, port: int, *flags: str, **environment: str) -> None:
        name, address = f"server{server_id}", f"{LOOPBACK_HOST}:{port}"
        command = self.build_command("server", "--id", server_id, "--listen", address, "--data", name, *flags)
        self.servers.append(self.start_process(name, command, **environment))
        wait_until(f"{name} listens", lambda: is_listening(port) or self.servers[-1].poll() is not None)

    def ensure_server(self) -> None:
        if not self.servers:
            self.start_servers()

    def start_worker(self, slots: int = 8, *flags: str, open_file_limit: int | None = None) -> subprocess.Popen[bytes]:
        worker_count = self.get_json("/status")["workers"]
        name = f"worker{worker_count + 1}"
        arguments = ["worker", "--data", name, "--slots", slots, *flags]
        worker = self.start_process(name, self.build_command(*arguments, open_file_limit=open_file_limit))
        self.resources.callback(self.stop_worker, worker)
        wait_until(f"{name} registers", lambda: self.get_json("/status")["workers"] > worker_count)
        return worker

    def stop_worker(self, worker: subprocess.Popen[bytes]) -> None:
        """Kills a worker, and waits until its supervisor has stopped the attempts, which write to `directory`."""
        listing = subprocess.run(["pgrep", "--parent", str(worker.pid)], capture_output=True, check=False)
        child_pids = [int(pid) for pid in listing.stdout.split()]
        worker.kill()
        wait_until("the supervisor exits", lambda: not any(map(read_peak_bytes, child_pids)))

    def assert_servers_respond(self) -> None:
        assert_equal([server.poll() for server in self.servers], [None] * len(self.servers))
        if self.servers:
            self.get_json("/status")
            self.call_api("POST", "/pause", {"team": "unused"}).assert_success()

    def get_peak_server_bytes(self) -> int:
        return max((read_peak_bytes(server.pid) for server in self.servers), default=0)

    def format_log_tails(self) -> str:
        logs = [path for path in sorted(self.directory.glob("*.log")) if path.stem != "nats"]
        return "\n".join(f"{log.stem}: {line:.300}" for log in logs for line in log.read_text().splitlines()[-4:])

    def write_file(self, name: str, text: str) -> Path:
        (self.directory / name).write_text(text)
        return self.directory / name

    def run_offline_command(self, *arguments: object) -> Response:
        started_at = time.monotonic()
        result = subprocess.run(
            self.build_command(*arguments),
            env=self.environment,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
            check=False,
        )
        text = result.stderr + result.stdout if result.returncode else result.stdout
        return Response(result.returncode, result.returncode == 0, text, time.monotonic() - started_at)

    def run_command(self, *arguments: object) -> Response:
        self.ensure_server()
        return self.run_offline_command(*arguments)

    def open_request(self, method: str, path: str, body: object = None, token: str = "") -> http.client.HTTPResponse:
        """Returns a response whose body is unread. A `body` other than bytes is encoded as JSON."""
        self.ensure_server()
        connection = http.client.HTTPConnection(LOOPBACK_HOST, self.http_port, timeout=WAIT_TIMEOUT_SECONDS)
        body_bytes = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token or self.token}", "Connection": "close"}
        # The server may respond to an oversized request, and close the connection, before it has been sent.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, f"/api/v1{path}", body_bytes, headers)
        return connection.getresponse()

    def call_api(self, method: str, path: str, body: object = None, token: str = "") -> Response:
        started_at = time.monotonic()
        with self.open_request(method, path, body, token) as response:
            text = response.read().decode()
        return Response(response.status, response.status < 300, text, time.monotonic() - started_at)

    def get_json(self, path: str) -> JsonValue:
        return self.call_api("GET", path).parse_json()

    def apply_text(self, *texts: str, **options: object) -> Response:
        files = [{"path": f"jobs{index}.yaml", "text": text} for index, text in enumerate(texts)]
        return self.call_api("POST", "/apply", {"files": files, **options})

    def apply_jobs(self, jobs: Mapping[str, object], **sections: object) -> Response:
        return self.apply_text(json.dumps({"jobs": jobs, **sections}, indent=0))

    def create_team_token(self, team: str) -> str:
        body = {"name": team, "role": "deploy", "team": team}
        return str(self.call_api("POST", "/tokens", body).parse_json()["token"])

    def send_trigger(self, job: str, **params: str) -> Response:
        return self.call_api("POST", f"/jobs/{job}/trigger", {"params": params})

    def trigger_job(self, job: str, **params: str) -> str:
        return str(self.send_trigger(job, **params).parse_json()["launch"])

    def wait_for_run(self, launch: str) -> Response:
        """Returns a success if the run succeeds. The text has the reasons of its tasks and attempts."""
        started_at, path = time.monotonic(), f"/runs/{launch}"
        wait_until(f"{launch} finishes", lambda: self.get_json(f"{path}?wait=10")["finished_at"])
        rows = self.get_json(f"{path}/tasks") + self.get_json(f"{path}/attempts?troubled=true")
        reasons = "\n".join(row["reason"] for row in rows if row["reason"])
        return Response(200, self.get_json(path)["state"] == "succeeded", reasons, time.monotonic() - started_at)

    def run_job(self, definition: Mapping[str, object], name: str = "job") -> Response:
        """Applies a job and runs it once. Returns the first failure, or else the success of the run."""
        response = self.apply_jobs({name: definition})
        return self.wait_for_run(self.trigger_job(name)) if response.is_success else response

    def query_value(self, query: str) -> JsonValue:
        [row] = self.call_api("POST", "/sql", {"query": query}).parse_json()
        [value] = row.values()
        return value

    def connect_sql(self, token: str = "") -> psycopg.Connection[tuple[Any, ...]]:
        self.ensure_server()
        url = f"postgresql://test:{token or self.token}@{LOOPBACK_HOST}:{self.sql_port}/stagger?gssencmode=disable"
        connection = psycopg.connect(url, autocommit=True)
        self.resources.callback(connection.close)
        return connection
