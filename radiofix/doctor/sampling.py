"""The newest records of a topic."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
from aiokafka import AIOKafkaConsumer, TopicPartition

from radiofix.kafka.arrivals import log_times
from radiofix.kafka.reader import Offsets, decode_records, open_reader, read_between, timestamps_ms
from radiofix.kafka.records import Record
from radiofix.kafka.registry import Registry
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.arrays import Int64s
from radiofix.signals.wire import Decoded, ScanDecoder

WATCH_S = 1.5  # records that arrive meanwhile show whether their producers' clocks are right
_MOST_RECORDS = 60_000
_MOST_BYTES = 64 << 20
_READING_S = 20


@dataclass(frozen=True)
class TopicSample:
    records: list[Record]  # in each partition's order
    arrival_ms: Int64s  # of each: as seen, or else by its neighbours' timestamps
    first: dict[int, int]  # each partition's oldest offset
    end: dict[int, int]

    @property
    def age_s(self) -> float:
        """Of the newest record."""
        return float(now_ms() - self.arrival_ms.max(initial=0)) / 1000

    def decode(self, decoder: ScanDecoder) -> Decoded:
        latest_ms = np.maximum(timestamps_ms(self.records), self.arrival_ms)
        return decode_records(self.records, decoder, latest_ms)


async def sample_topic(
    settings: Settings, topic: str, partitions: Sequence[int], seconds: float
) -> TopicSample:
    """The records of the `seconds` up to the topic's newest."""
    assigned = [TopicPartition(topic, partition) for partition in partitions]
    async with open_reader(settings, topic) as consumer, asyncio.timeout(_READING_S):
        first, before = await consumer.beginning_offsets(assigned), await consumer.end_offsets(assigned)
        await asyncio.sleep(WATCH_S if first != before else 0)
        end, watched_ms = await consumer.end_offsets(assigned), now_ms()
        records = await _read_back(consumer, first, end, seconds)
    await Registry(settings).unwrap(records)
    seen = np.array([r.offset >= before[TopicPartition(topic, r.partition)] for r in records], bool)
    arrival_ms = np.where(seen, watched_ms, _log_times(records))
    kept = np.flatnonzero(arrival_ms >= arrival_ms.max(initial=0) - 1000 * seconds)
    return TopicSample(
        [records[row] for row in kept],
        arrival_ms[kept],
        {each.partition: offset for each, offset in first.items()},
        {each.partition: offset for each, offset in end.items()},
    )


async def _read_back(
    consumer: AIOKafkaConsumer, first: Offsets, end: Offsets, seconds: float
) -> list[Record]:
    """From the end back, so that records which are large, or slow to come, cost only the oldest."""
    records: list[Record] = []
    unread, until, step, size, newest_ms = {each for each in end if end[each] > first[each]}, end, 100, 0, 0
    while unread and size < _MOST_BYTES and len(records) < _MOST_RECORDS:
        since = {each: max(first[each], until[each] - step) for each in unread}
        older = sorted(await read_between(consumer, since, until, _MOST_BYTES), key=attrgetter("partition"))
        records[:0] = older
        size += sum(record.size for record in older)
        times_ms = _log_times(older)
        newest_ms = max(newest_ms, int(times_ms.max(initial=0)))
        done = {older[row].partition for row in np.flatnonzero(times_ms < newest_ms - 1000 * seconds)}
        unread = {each for each in unread if since[each] > first[each] and each.partition not in done}
        until, step = since, min(2 * step, 1600)
    return sorted(records, key=attrgetter("partition"))


def _log_times(records: Sequence[Record]) -> Int64s:
    """Of records that are sorted by partition."""
    times_ms = [log_times(timestamps_ms(list(own))) for _, own in groupby(records, attrgetter("partition"))]
    return np.minimum(np.concatenate([np.zeros(0, np.int64), *times_ms]), now_ms())
