"""The newest records of a topic."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from aiokafka import TopicPartition

from radiofix.kafka.reader import open_reader, read_between, timestamps_ms
from radiofix.kafka.records import Record
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.wire import is_sane

_MOST_RECORDS = 60_000
_MOST_BYTES = 64 << 20
_READING_S = 20


@dataclass(frozen=True)
class Sample:
    records: list[Record]  # in each partition's order
    first: dict[int, int]  # each partition's oldest offset
    end: dict[int, int]
    age_s: float  # of the newest record


async def sample_topic(settings: Settings, topic: str, partitions: Sequence[int], seconds: float) -> Sample:
    """The records of the `seconds` up to the topic's newest."""
    records: list[Record] = []
    async with open_reader(settings, topic) as consumer:
        assigned = [TopicPartition(topic, partition) for partition in partitions]
        async with asyncio.timeout(_READING_S):
            first, end = await consumer.beginning_offsets(assigned), await consumer.end_offsets(assigned)
            unread = {each for each in assigned if end[each] > first[each]}
            # From the end back, so that records which are large, or slow to come, cost only the oldest.
            until, step, size = dict(end), 100, 0
            while unread and size < _MOST_BYTES and len(records) < _MOST_RECORDS:
                since = {each: max(first[each], until[each] - step) for each in unread}
                older = await read_between(consumer, since, until)
                records[:0] = older
                size += sum(len(record.value or b"") for record in older)
                oldest_ms = max((record.timestamp or 0 for record in records), default=0) - 1000 * seconds
                done = {record.partition for record in older if (record.timestamp or 0) < oldest_ms}
                unread = {each for each in unread if since[each] > first[each] and each.partition not in done}
                until, step = since, min(2 * step, 1600)

    stamps_ms = timestamps_ms(records)
    stamps_ms = np.where(is_sane(stamps_ms, now_ms()), stamps_ms, now_ms())
    newest_ms = stamps_ms.max(initial=0)
    return Sample(
        [records[row] for row in np.flatnonzero(stamps_ms >= newest_ms - 1000 * seconds)],
        {each.partition: offset for each, offset in first.items()},
        {each.partition: offset for each, offset in end.items()},
        (now_ms() - newest_ms) / 1000,
    )
