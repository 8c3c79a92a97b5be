"""Benchmarks Debian's cron with commands that are due in the same minute. Run as root: cron.py JOBS

Each command appends its start timestamp to a file.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import herd

CRON_DIRECTORY = herd.PEERS_DIRECTORY / "cron"
LINES_PER_FILE = 1000  # Cron rejects much longer crontabs.


def mask_system_crontabs(work_directory: Path) -> None:
    for name in "cron.d", "spool/cron/crontabs", "run":
        (work_directory / name).mkdir(parents=True)
    (work_directory / "crontab").touch()
    shutil.copytree("/etc/pam.d", work_directory / "pam.d")
    shutil.copy(CRON_DIRECTORY / "etc/pam.d/cron", work_directory / "pam.d")
    for target in "/etc/cron.d", "/etc/crontab", "/etc/pam.d", "/var/spool", "/run":
        if os.path.exists(target):
            subprocess.run(["mount", "--no-mtab", "--bind", os.path.basename(target), target], check=True)


def main(work_directory: Path, job_count: int) -> None:
    mask_system_crontabs(work_directory)
    timestamp_file = work_directory / "timestamps"
    due_time, schedule = herd.choose_due_time(5)
    line = rf"{schedule} root date +\%s.\%N >> {timestamp_file}" + "\n"
    for first_index in range(0, job_count, LINES_PER_FILE):
        (work_directory / f"cron.d/herd{first_index}").write_text(
            'MAILTO=""\n' + line * min(LINES_PER_FILE, job_count - first_index)
        )
    subprocess.Popen([CRON_DIRECTORY / "usr/sbin/cron", "-f", "-L", "0"])
    herd.wait_for_launches(due_time, lambda: len(timestamp_file.read_text().split()) >= job_count)
    print(herd.format_summary(due_time, [float(timestamp) for timestamp in timestamp_file.read_text().split()]))


with herd.enter_sandbox() as sandbox_directory:
    main(sandbox_directory, int(sys.argv[1]))
