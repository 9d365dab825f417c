"""The scans of a range of time, read back from the scans topic."""

from collections.abc import Iterator

import numpy as np

from radiofix.errors import RadiofixError
from radiofix.kafka.reader import decode_records, open_reader, read_between
from radiofix.kafka.records import Record
from radiofix.settings import Settings
from radiofix.signals.scans import Scans
from radiofix.signals.wire import ScanDecoder

MOST_MESSAGES = 120_000
_MOST_BYTES = 64 << 20
_STRETCHES = 6


async def read_recorded(settings: Settings, since_ms: int, until_ms: int, most: int = MOST_MESSAGES) -> Scans:
    """The scans that reached Kafka in this range. Of more than `most`, stretches spread evenly over it."""
    topic = settings.scans_topic
    async with open_reader(settings, topic) as consumer:
        partitions = sorted(consumer.assignment())
        ends = await consumer.end_offsets(partitions)
        starts, stops = [
            await consumer.offsets_for_times(dict.fromkeys(partitions, ms)) for ms in (since_ms, until_ms)
        ]
        spans = {
            each: (start.offset, stops[each].offset if stops[each] else ends[each])
            for each, start in starts.items()
            if start
        }
        total = sum(stop - start for start, stop in spans.values())
        records: list[Record] = []
        for partition, (start, stop) in spans.items():
            for first, last in _stretches(start, stop, most / max(total, 1)):
                most_bytes = _MOST_BYTES * (last - first) // min(total, most)
                records += await read_between(consumer, {partition: first}, {partition: last}, most_bytes)
    if not records:
        raise RadiofixError(f"{topic} holds no scans from that time. Kafka may have deleted them already.")
    return decode_records(records, ScanDecoder()).scans


def _stretches(start: int, stop: int, share: float) -> Iterator[tuple[int, int]]:
    """Runs of offsets that together hold this share of the range. Runs keep a device's scans together."""
    count = 1 if share >= 1 else _STRETCHES
    length = int(min(share, 1) * (stop - start) / count)
    for first in np.linspace(start, stop - length, count).astype(int).tolist():
        if length > 0:
            yield first, first + length
