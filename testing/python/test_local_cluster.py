"""Tests deploy/local/cluster, deploy/nats/nats.conf and the example consumer together."""

import asyncio
import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time
import unittest

import nats

PROJECT_DIRECTORY = pathlib.Path(__file__).resolve().parents[2]
STAGGER_BINARY = os.environ["STAGGER_BINARY"]
TOOLS_DIRECTORY = pathlib.Path(os.environ["STAGGER_TOOLS"])
HOST = os.environ["TEST_HOST"]
BASE_ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME")}
TIMEOUT_SECONDS = 120

STREAM = "STAGGER_LAUNCHES"
JOB_FILE = "jobs: { demo.env: { run: env } }"
STREAM_MUTATION_SUBJECTS = [
    f"{api}.STREAM.{verb}.{STREAM}"
    for api in ("$JS.API", "STAGGER.API")
    for verb in ("CREATE", "UPDATE", "PURGE", "DELETE", "MSG.DELETE")
]
SERVER_ONLY_SUBJECTS = [
    "stagger.launch.demo.env",
    "stagger.work.announce",
    "stagger.work.worker.a",
    "stagger.work.logs.a",
]
DENIED_SUBJECTS = {
    "worker": (
        [*STREAM_MUTATION_SUBJECTS, *SERVER_ONLY_SUBJECTS, f"$JS.API.CONSUMER.CREATE.{STREAM}"],
        [">", "stagger.launch.>", "_INBOX.>"],
    ),
    "subscriber": ([*STREAM_MUTATION_SUBJECTS, *SERVER_ONLY_SUBJECTS, "stagger.work.leader"], [">", "stagger.work.>"]),
}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {TIMEOUT_SECONDS} s"
        time.sleep(0.05)


class LocalClusterTest(unittest.TestCase):
    def setUp(self):
        self.temp_directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=BASE_ENVIRONMENT["HOME"])))
        self.data_directory = self.temp_directory / "the data"
        (self.temp_directory / "jobs").mkdir()
        (self.temp_directory / "jobs/jobs.yaml").write_text(JOB_FILE)

    @contextlib.contextmanager
    def start_process(self, command, variables):
        """Yields a function that asserts that the process is running and returns its stdout and stderr."""
        output_path = pathlib.Path(tempfile.mkdtemp(dir=self.temp_directory)) / "output"
        with output_path.open("w") as file:
            process = subprocess.Popen(command, env=BASE_ENVIRONMENT | variables, stdout=file, stderr=file)

        def read_output():
            self.assertIsNone(process.poll(), output_path.read_text())
            return output_path.read_text()

        try:
            yield read_output
        finally:
            process.terminate()
            process.wait(TIMEOUT_SECONDS)

    @contextlib.contextmanager
    def start_cluster(self):
        variables = {
            "CLUSTER_HOST": HOST,
            "CLUSTER_DATA": str(self.data_directory),
            "NATS_BINARY": str(TOOLS_DIRECTORY / "nats-server"),
        }
        # STAGGER_TLS_CERT simulates a variable exported for a different cluster, which the script must ignore.
        variables |= {"STAGGER_BINARY": STAGGER_BINARY, "STAGGER_TLS_CERT": "/nonexistent"}
        with self.start_process(
            [PROJECT_DIRECTORY / "deploy/local/cluster", self.temp_directory / "jobs"], variables
        ) as read_output:
            wait_until(lambda: "The cluster is ready" in read_output())
            self.assertIn("/sign-in?", read_output())
            self.exports = "\n".join(line for line in read_output().splitlines() if line.startswith("  export "))
            yield
        for port in (4222, 7401, 7402, 7403):
            self.assertRaises(ConnectionRefusedError, socket.create_connection, (HOST, port))

    def wrap_with_exports(self, *command):
        """Wraps `command` in a shell that first runs the `export` lines printed by the cluster script."""
        return ["bash", "-c", f'{self.exports}\nexec "$@"', "bash", *command]

    def run_stagger(self, *arguments):
        command = self.wrap_with_exports(STAGGER_BINARY, *arguments)
        result = subprocess.run(
            command, env=BASE_ENVIRONMENT, check=False, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.strip()

    def build_nats_url(self, user):
        password = (self.data_directory / f"nats-{user}.password").read_text().strip()
        return f"nats://{user}:{password}@{HOST}:4222"

    def send_request(self, user, subject, body=b""):
        async def fetch_response():
            async with await nats.connect(self.build_nats_url(user)) as connection:
                return json.loads((await connection.request(subject, body, timeout=TIMEOUT_SECONDS)).data)

        return asyncio.run(fetch_response())

    def run_consumer(self, launch):
        """Runs the example consumer until it has acknowledged `launch`, and returns its output."""
        command = self.wrap_with_exports(sys.executable, PROJECT_DIRECTORY / "examples/consumer/consume.py")
        with self.start_process(command, {}) as read_output:
            wait_until(lambda: launch in read_output())
            info_subject = f"STAGGER.API.CONSUMER.INFO.{STREAM}.example"
            wait_until(lambda: self.send_request("subscriber", info_subject)["num_ack_pending"] == 0)
            return read_output()

    def test_runs_jobs_and_consumer_across_restart_without_permission_violations(self):
        with self.start_cluster():
            first_launch = self.run_stagger("trigger", "demo.env", "--wait")
            log = self.run_stagger("logs", first_launch)
            self.assertIn(f"STAGGER_LAUNCH={first_launch}", log)
            self.assertNotRegex(log, "TOKEN|PASSWORD|nats:")
            self.assertEqual(self.run_consumer(first_launch), f"{first_launch} trigger\n")
        self.assertNotIn("Violation", (self.data_directory / "nats.log").read_text())

        with self.start_cluster():
            self.assertIn(first_launch, self.run_stagger("logs", first_launch))
            second_launch = self.run_stagger("trigger", "demo.env", "--wait")
            self.assertEqual(self.run_consumer(second_launch), f"{second_launch} trigger\n")
            self.assertTrue(self.send_request("subscriber", f"STAGGER.API.CONSUMER.DELETE.{STREAM}.example")["success"])
            # A new leader may read a stream message. No run here reliably triggers that, so test the permission directly.
            self.assertIn("message", self.send_request("server", f"$JS.API.STREAM.MSG.GET.{STREAM}", b'{"seq": 1}'))
        self.assertNotIn("Violation", (self.data_directory / "nats.log").read_text())
        self.assertTrue(list(self.data_directory.glob("archive/logs/*")))

    def test_denies_workers_and_subscribers_unauthorized_subjects(self):
        async def collect_violations(user, publish_subjects, subscribe_subjects):
            errors = []

            async def record_error(error):
                errors.append(str(error))

            async with await nats.connect(self.build_nats_url(user), error_cb=record_error) as connection:
                for subject in publish_subjects:
                    await connection.publish(subject)
                for subject in subscribe_subjects:
                    await connection.subscribe(subject)
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    while not any(f'subscription to "{subscribe_subjects[-1].lower()}"' in error for error in errors):
                        await asyncio.sleep(0.05)
            return [error.split('"')[1] for error in errors if "permissions violation" in error]

        async def request_reply_on_launch_subject():
            async with await nats.connect(self.build_nats_url("subscriber")) as connection:
                info_subject = f"STAGGER.API.CONSUMER.INFO.{STREAM}.example"
                await connection.publish(info_subject, reply="stagger.launch.demo.env")
                await connection.request(info_subject, timeout=TIMEOUT_SECONDS)

        with self.start_cluster():
            self.run_stagger("trigger", "demo.env", "--wait")
            for user, (publish_subjects, subscribe_subjects) in DENIED_SUBJECTS.items():
                denied_subjects = asyncio.run(collect_violations(user, publish_subjects, subscribe_subjects))
                self.assertEqual(
                    denied_subjects, [subject.lower() for subject in publish_subjects + subscribe_subjects]
                )
            asyncio.run(request_reply_on_launch_subject())
            self.run_stagger("trigger", "demo.env", "--wait")
            # A run can finish before its launch is published.
            query = "SELECT count(*) AS count FROM launches WHERE sequence IS NOT NULL"
            wait_until(lambda: json.loads(self.run_stagger("sql", "--format=json", query)) == [{"count": 2}])
            self.assertEqual(self.send_request("server", f"$JS.API.STREAM.INFO.{STREAM}")["state"]["messages"], 2)


if __name__ == "__main__":
    unittest.main()
