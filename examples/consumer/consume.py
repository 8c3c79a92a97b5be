"""Processes each launch message, and resumes from the last acknowledged message after a restart.

pip install nats-py    # on Python 3.11 or later
NATS_URL=nats://subscriber:PASSWORD@127.0.0.1:4222 python consume.py [SUBJECT]
"""

import asyncio
import json
import os
import sys

import nats
from nats.js.api import ConsumerConfig

# NATS stores the consumer's position and initial SUBJECT under this name. Processes that use the same name
# share the messages. deploy/nats/nats.conf restricts each subscriber to one name.
DURABLE_NAME = os.environ.get("DURABLE_NAME", "example")
# The JetStream API prefix that deploy/nats/nats.conf exports to `subscriber`. In the stream's account, use $JS.API.
JETSTREAM_PREFIX = os.environ.get("JETSTREAM_PREFIX", "STAGGER.API")


async def process_launch(launch: dict[str, str]) -> None:
    # A crash before the ack redelivers the message, so use the launch name as the idempotency key of any side effect.
    print(launch["name"], launch["cause"], flush=True)


async def main(subject: str = "stagger.launch.>") -> None:
    connection = await nats.connect(os.environ["NATS_URL"], max_reconnect_attempts=-1)
    # A message is redelivered if processing exceeds ack_wait, unless the handler calls message.in_progress().
    subscription = await connection.jetstream(prefix=JETSTREAM_PREFIX).pull_subscribe(
        subject, DURABLE_NAME, stream="STAGGER_LAUNCHES", config=ConsumerConfig(ack_wait=30)
    )
    while True:
        try:
            # Fetch one message at a time, because the ack_wait timer starts for every fetched message.
            (message,) = await subscription.fetch(1)
        except TimeoutError:
            continue
        await process_launch(json.loads(message.data))
        await message.ack()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
