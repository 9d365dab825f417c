"""Reading a topic with no group, which takes nothing from the workers and commits nothing."""

import math
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager

import numpy as np
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError

from radiofix.errors import RadiofixError
from radiofix.kafka.connection import REQUEST_TIMEOUT_MS, client_arguments, start_client
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.arrays import Int64s
from radiofix.signals.wire import Decoded, ScanDecoder

Offsets = Mapping[TopicPartition, int]


@asynccontextmanager
async def open_reader(settings: Settings, topic: str) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer that is assigned every partition of the topic."""
    consumer = AIOKafkaConsumer(
        **client_arguments(settings),
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        request_timeout_ms=REQUEST_TIMEOUT_MS,
        fetch_max_wait_ms=50,
    )
    try:
        await start_client(consumer, settings)
        if topic not in await consumer.topics():
            raise RadiofixError(f"Kafka has no topic {topic}. Name the scans topic with --scans-topic.")
        consumer.subscribe([topic])
        while not consumer.assignment():
            await consumer.getmany(timeout_ms=50, max_records=1)
        yield consumer
    except KafkaError as error:
        raise RadiofixError(f"Cannot read {topic} from Kafka: {error}") from error
    finally:
        await consumer.stop()


async def read_between(
    consumer: AIOKafkaConsumer, since: Offsets, until: Offsets, most_bytes: float = math.inf
) -> list[ConsumerRecord]:
    """The records from each partition's `since` up to its `until`. It stops soon after `most_bytes`."""
    consumer.pause(*consumer.assignment())
    consumer.resume(*since)
    for partition, offset in since.items():
        consumer.seek(partition, offset)
    records: list[ConsumerRecord] = []
    size, answered_s = 0, time.monotonic()
    # The position, not the last record, says when to stop: transactions leave gaps between offsets.
    while size <= most_bytes and (unread := [p for p in since if await consumer.position(p) < until[p]]):
        for partition, fetched in (await consumer.getmany(*unread, timeout_ms=100, max_records=1000)).items():
            wanted = [record for record in fetched if record.offset < until[partition]]
            records += wanted
            size, answered_s = size + sum(record.serialized_value_size for record in wanted), time.monotonic()
        if time.monotonic() - answered_s > REQUEST_TIMEOUT_MS / 1000:
            raise RadiofixError(
                f"Kafka stopped answering for partition {unread[0].partition} of {unread[0].topic}."
            )
    return records


def timestamps_ms(records: Sequence[ConsumerRecord]) -> Int64s:
    return np.array([record.timestamp or 0 for record in records], np.int64)


def decode_records(records: Sequence[ConsumerRecord], decoder: ScanDecoder) -> Decoded:
    return decoder.decode([record.value for record in records], timestamps_ms(records), now_ms())
