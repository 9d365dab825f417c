"""Creating topics on a broker that is slow about it."""

import asyncio

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import RequestTimedOutError

from radiofix.kafka import topics
from radiofix.kafka.connection import open_admin


async def test_a_slow_creation_is_waited_for_and_not_taken_for_a_refusal(settings, monkeypatch):
    create, creating = AIOKafkaAdminClient.create_topics, []

    async def late(admin, new_topics):
        await asyncio.sleep(0.5)
        await create(admin, new_topics)

    async def time_out(admin, new_topics):
        creating.append(asyncio.create_task(late(admin, new_topics)))
        raise RequestTimedOutError

    monkeypatch.setattr(AIOKafkaAdminClient, "create_topics", time_out)
    monkeypatch.setattr(topics, "_REFUSED_S", 0)
    await topics.ensure_topics(settings, [settings.scans_topic])
    async with open_admin(settings) as admin:
        (topic,) = await admin.describe_topics([settings.scans_topic])
    assert len(topic["partitions"]) == topics.PARTITIONS
