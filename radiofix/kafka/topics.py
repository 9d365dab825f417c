"""Creating the topics that are missing."""

import asyncio
from collections.abc import Iterable, Sequence

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from radiofix.errors import RadiofixError
from radiofix.kafka.connection import open_admin
from radiofix.settings import Settings

PARTITIONS = 12  # of a topic that we create: it divides evenly among 1, 2, 3, 4, 6 or 12 workers
_TOPIC_WAITS_S = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def worker_topics(settings: Settings) -> list[str]:
    """The scans topic, then those that the worker writes to."""
    topics = settings.scans_topic, settings.events_topic, settings.rejects_topic, settings.fixes_topic
    return list(filter(None, topics))


async def ensure_topics(settings: Settings, topics: Iterable[str], partitions: int = PARTITIONS) -> None:
    """Creates those that are missing, with the broker's default replication. Names them where it may not."""
    async with open_admin(settings) as admin:
        # Asking for a topic by name would let the broker create it, with a single partition.
        missing = sorted(set(filter(None, topics)) - set(await admin.list_topics()))
        if not missing:
            return
        refusal = await _create(admin, missing, partitions)
        for wait_s in _TOPIC_WAITS_S:
            described = await admin.describe_topics(missing)
            missing = [topic["topic"] for topic in described if topic["error_code"]]
            if not missing:
                return
            await asyncio.sleep(wait_s)
    raise RadiofixError(
        f"Kafka shows no topic {', '.join(missing)}, and would not create any ({refusal or 'timed out'}). "
        "Ask its administrator for these topics and the rights to them, as docs/worker.md lists."
    )


async def _create(admin: AIOKafkaAdminClient, topics: Sequence[str], partitions: int) -> str:
    """The broker's objection, if it has one."""
    try:
        answer = await admin.create_topics([NewTopic(topic, partitions, -1, {}) for topic in topics])
    except (KafkaError, AttributeError) as error:  # the latter where a cluster names no controller
        return type(error).__name__
    for _, code, message in answer.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            return message or for_code(code).__name__
    return ""
