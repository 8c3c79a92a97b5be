"""Tests deploy/nats/start and the subscriber accounts of deploy/nats/nats.conf, without Stagger."""

import asyncio
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import unittest

import nats
from nats.errors import NoRespondersError

NATS_DIRECTORY = pathlib.Path(__file__).resolve().parents[2] / "deploy/nats"
HOST = os.environ["TEST_HOST"]
TIMEOUT_SECONDS = 120

STREAM = "STAGGER_LAUNCHES"
LAUNCH_SUBJECT = "stagger.launch.demo.job"
# Without quotes, NATS would parse some of these as a number or a boolean.
PASSWORDS = {"server": "12e5ab", "worker": "true", "subscriber": "4096", "billing": "billing-password"}
PASSWORD_VARIABLES = {f"NATS_{user.upper()}_PASSWORD": password for user, password in PASSWORDS.items()}
BASE_ENVIRONMENT = {"PATH": os.environ["PATH"], "NATS_BINARY": f"{os.environ['STAGGER_TOOLS']}/nats-server"}


def add_billing_subscriber(config):
    """Follows the procedure in nats.conf for adding a subscriber."""
    account = re.search(r"^  SUBSCRIBER_EXAMPLE \{.*?^  \}\n", config, re.DOTALL | re.MULTILINE)[0]
    copy = account.replace("EXAMPLE", "BILLING").replace("NATS_SUBSCRIBER", "NATS_BILLING")
    return config.replace(account, account + re.sub(r"\b(example|subscriber)\b", "billing", copy))


async def wait_until(condition):
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not await condition():
            await asyncio.sleep(0.05)


async def call_consumer_api(connection, operation, consumer, body=None):
    subject = f"STAGGER.API.CONSUMER.{operation}.{STREAM}.{consumer}"
    return await connection.request(subject, json.dumps(body).encode() if body else b"", timeout=TIMEOUT_SECONDS)


async def create_consumer(connection, subject_name, **config):
    body = {"stream_name": STREAM, "config": {"durable_name": subject_name, "ack_policy": "explicit"} | config}
    return json.loads((await call_consumer_api(connection, "CREATE", subject_name, body)).data)


async def get_consumer_info(connection, consumer):
    return json.loads((await call_consumer_api(connection, "INFO", consumer)).data)


class NatsConfigTest(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=os.environ["HOME"])))
        self.start_script = shutil.copy(NATS_DIRECTORY / "start", self.directory)
        self.config = add_billing_subscriber((NATS_DIRECTORY / "nats.conf").read_text())
        (self.directory / "nats.conf").write_text(self.config)

    async def connect_user(self, user):
        connection = await nats.connect(f"nats://{HOST}:4222", user=user, password=PASSWORDS[user])
        self.addAsyncCleanup(connection.close)
        return connection

    async def start_nats(self, has_v2_acks=False):
        """Starts NATS with a stream that contains one launch, and returns a connection of the user `server`."""
        flags = f"feature_flags {{ js_ack_fc_v2: {str(has_v2_acks).lower()} }}\n"
        (self.directory / "nats.conf").write_text(self.config + flags)
        log_path = self.directory / "nats.log"
        command = [self.start_script, "--addr", HOST, "--store_dir", self.directory / "data"]
        with log_path.open("w") as log:
            process = await asyncio.create_subprocess_exec(
                *command, env=BASE_ENVIRONMENT | PASSWORD_VARIABLES, stderr=log
            )
        self.addAsyncCleanup(process.wait)
        self.addCleanup(process.kill)

        async def is_ready():
            self.assertIsNone(process.returncode, log_path.read_text())
            return "Server is ready" in log_path.read_text()

        await wait_until(is_ready)
        server = await self.connect_user("server")
        jetstream = server.jetstream(timeout=TIMEOUT_SECONDS)
        await jetstream.add_stream(name=STREAM, subjects=["stagger.launch.>"])
        await jetstream.publish(LAUNCH_SUBJECT, b"launch")
        return server

    def test_start_rejects_each_missing_or_empty_password(self):
        for name in PASSWORD_VARIABLES:
            for password, cause in ((None, "is empty"), ("", "is empty"), (" ", "is empty"), ("''", "contains")):
                variables = BASE_ENVIRONMENT | PASSWORD_VARIABLES | {name: password}
                result = subprocess.run(
                    [self.start_script, "-t"],
                    env={key: value for key, value in variables.items() if value is not None},
                    check=False,
                    capture_output=True,
                    text=True,
                )
                self.assertEqual(result.returncode, 1)
                self.assertIn(f"{name} {cause}", result.stderr)

    async def assert_subscribers_isolated(self, has_v2_acks):
        await self.start_nats(has_v2_acks)
        example, billing = await self.connect_user("subscriber"), await self.connect_user("billing")
        example_inboxes = await example.subscribe("_INBOX.>")
        await example.flush()
        self.assertNotIn("error", await create_consumer(billing, "billing"))
        subscription = await billing.jetstream(prefix="STAGGER.API").pull_subscribe_bind("billing", STREAM)
        (message,) = await subscription.fetch(1, TIMEOUT_SECONDS)
        self.assertEqual((message.data, message.reply.split(".").index(STREAM)), (b"launch", 4 if has_v2_acks else 2))
        await example.flush()
        self.assertEqual(example_inboxes.pending_msgs, 0)
        await example_inboxes.unsubscribe()

        for operation in ("CREATE", "INFO", "MSG.NEXT", "DELETE"):
            with self.assertRaises(NoRespondersError):
                await call_consumer_api(example, operation, "billing")
        with self.assertRaises(NoRespondersError):
            await example.request(message.reply, b"+ACK", timeout=TIMEOUT_SECONDS)
        # The name in the body must not override the name in the subject.
        self.assertIn("error", await create_consumer(example, "example", durable_name="billing"))
        self.assertIn("error", await create_consumer(example, "example", durable_name="billing", name="billing"))
        self.assertEqual((await get_consumer_info(billing, "billing"))["num_ack_pending"], 1)

        async def is_acknowledged():
            return (await get_consumer_info(billing, "billing"))["num_ack_pending"] == 0

        await message.ack_sync(timeout=TIMEOUT_SECONDS)
        await wait_until(is_acknowledged)

    async def test_isolates_subscribers_with_v1_acknowledgements(self):
        await self.assert_subscribers_isolated(has_v2_acks=False)

    async def test_isolates_subscribers_with_v2_acknowledgements(self):
        await self.assert_subscribers_isolated(has_v2_acks=True)

    async def test_push_consumer_cannot_change_message_subject(self):
        """Servers match `on_message` against the subject, so a pushed launch triggers no job on `deliver_subject`."""
        server = await self.start_nats()
        subscription = await server.subscribe("sales.files")
        await server.flush()
        await create_consumer(await self.connect_user("subscriber"), "example", deliver_subject="sales.files")
        self.assertEqual((await subscription.next_msg(TIMEOUT_SECONDS)).subject, LAUNCH_SUBJECT)


if __name__ == "__main__":
    unittest.main()
