"""Reading a topic with no group, which takes nothing from the workers and commits nothing."""

import math
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from radiofix.errors import RadiofixError, UnavailableError
from radiofix.kafka.connection import REQUEST_TIMEOUT_MS, start_client
from radiofix.kafka.consumer import new_consumer
from radiofix.kafka.records import Record
from radiofix.kafka.registry import Registry
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.arrays import Int64s
from radiofix.signals.wire import Decoded, Reject, ScanDecoder

Offsets = Mapping[TopicPartition, int]


@asynccontextmanager
async def open_reader(settings: Settings, topic: str, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    """A consumer that is assigned every partition of the topic. `options` are aiokafka's."""
    consumer = new_consumer(settings, **{"fetch_max_wait_ms": 50} | options)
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
) -> list[Record]:
    """The records from each partition's `since` up to its `until`. It stops soon after `most_bytes`."""
    consumer.pause(*consumer.assignment())
    consumer.resume(*since)
    for partition, offset in since.items():
        consumer.seek(partition, offset)
    records: list[Record] = []
    size, answered_s = 0, time.monotonic()
    # The position, not the last record, says when to stop: transactions leave gaps between offsets.
    while size <= most_bytes and (unread := [p for p in since if await consumer.position(p) < until[p]]):
        for partition, fetched in (await consumer.getmany(*unread, timeout_ms=100, max_records=1000)).items():
            wanted = [record for record in fetched if record.offset < until[partition]]
            records += wanted
            size, answered_s = size + sum(record.size for record in wanted), time.monotonic()
        if time.monotonic() - answered_s > REQUEST_TIMEOUT_MS / 1000:
            raise RadiofixError(
                f"Kafka stopped answering for partition {unread[0].partition} of {unread[0].topic}."
            )
    return records


async def read_one(settings: Settings, source: TopicPartition, offset: int) -> tuple[int, Record | None]:
    """A partition's end offset, and its record at this offset if it has one. Failures may pass."""
    try:
        async with open_reader(settings, source.topic, max_partition_fetch_bytes=1 << 16) as consumer:
            (end,) = (await consumer.end_offsets([source])).values()
            records = (
                await read_between(consumer, {source: offset}, {source: offset + 1}) if offset < end else []
            )
    except RadiofixError as error:
        raise UnavailableError(str(error)) from None
    await Registry(settings).unwrap(records)
    return end, next((record for record in records if record.offset == offset), None)


def timestamps_ms(records: Sequence[Record]) -> Int64s:
    return np.array([record.timestamp for record in records], np.int64)


def decode_records(
    records: Sequence[Record], decoder: ScanDecoder, arrival_ms: Int64s | None = None
) -> Decoded:
    """Unless `arrival_ms` is given, the records' timestamps stand for it."""
    arrival_ms = timestamps_ms(records) if arrival_ms is None else arrival_ms
    decoded = decoder.decode([record.value for record in records], arrival_ms, now_ms())
    explain_faults(records, decoded.rejects)
    return decoded


def explain_faults(records: Sequence[Record], rejects: list[Reject]) -> None:
    """A decoder takes a record that could not be read for an empty message. This puts the cause in."""
    for number, reject in enumerate(rejects):
        if fault := records[reject.row].fault:
            rejects[number] = Reject(reject.row, fault.reason, fault.detail)
