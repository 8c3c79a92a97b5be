"""Shared helpers for the benchmarks of other schedulers: sandboxing, due time selection and result formatting."""

import contextlib
import http.client
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PEERS_DIRECTORY = Path(__file__).resolve().parents[2] / "target/peers"


@contextlib.contextmanager
def enter_sandbox() -> Iterator[Path]:
    """Re-executes the script in new network, mount and PID namespaces, so that no process or mount outlives it."""
    if "PEERS_SANDBOX" in os.environ:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        yield Path(os.environ["PEERS_SANDBOX"])
        return
    with tempfile.TemporaryDirectory() as work_directory:
        os.chmod(work_directory, 0o755)
        environment = {"PATH": os.environ["PATH"], "PEERS_SANDBOX": work_directory, "HOME": work_directory, "TZ": "UTC"}
        unshare = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = [sys.executable, "-B", os.path.abspath(sys.argv[0]), *sys.argv[1:]]
        exit_code = subprocess.run(unshare + script, cwd=work_directory, env=environment, check=False).returncode
    sys.exit(exit_code)


def wait_until(description: str, condition: Callable[[], object], timeout_seconds: float = 60) -> None:
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, http.client.HTTPException):
            if condition():
                return
        time.sleep(1)
    sys.exit(f"timed out after {timeout_seconds} s waiting for {description}")


def choose_due_time(lead_seconds: float) -> tuple[int, str]:
    """Returns the first whole minute at least `lead_seconds` from now, and a daily cron schedule for that minute."""
    due_time = math.ceil((time.time() + lead_seconds) / 60) * 60
    return due_time, time.strftime("%-M %-H * * *", time.gmtime(due_time))


def wait_for_launches(due_time: int, is_complete: Callable[[], bool]) -> None:
    if time.time() > due_time - 2:
        sys.exit("job registration did not finish at least 2 s before the due time")
    time.sleep(due_time - time.time() + 1)
    wait_until("all launches", is_complete, timeout_seconds=600)


def read_peak_rss_mebibytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) // 1024


def format_summary(due_time: int, launch_times: list[float]) -> str:
    min_delay, max_delay = min(launch_times) - due_time, max(launch_times) - due_time
    return f"{len(launch_times)} launches, from {min_delay:.1f} s to {max_delay:.1f} s late: {len(launch_times) / max_delay:.0f} per second"
