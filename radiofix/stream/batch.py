"""The records of a fetch that are still to be applied, and the scans in them, with their times."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from radiofix.kafka.arrivals import Timeline, estimate_arrivals
from radiofix.kafka.reader import decode_records, timestamps_ms
from radiofix.kafka.records import IN_TRANSIT_MS, Record
from radiofix.service.clock import now_ms
from radiofix.signals.arrays import Bools, Int64s
from radiofix.signals.scans import Scans
from radiofix.signals.wire import YEAR_2000_MS, Decoded, ScanDecoder

_FRESH_MS = 1_000  # a timestamp this near our own clock needs no second opinion


class TimedScans(NamedTuple):
    """Scans, and for each of them: its record's row in the batch, and that record's partition and times."""

    scans: Scans
    row: Int64s
    partition: Int64s
    sent_ms: Int64s
    arrival_ms: Int64s

    def without(self, dropped: Bools) -> "TimedScans":
        kept = np.flatnonzero(~dropped)
        return TimedScans(self.scans.take(kept), *(column[kept] for column in self[1:]))


@dataclass(frozen=True)
class Batch:
    records: list[Record]  # each partition's in order
    partition: Int64s
    sent_ms: Int64s  # the producer's word, but never in the future
    arrival_ms: Int64s  # our own estimate
    wrong_clocks: int  # how many records come from a producer whose clock is far off

    @classmethod
    def of(cls, fresh: Mapping[int, list[Record]], timelines: Mapping[int, Timeline]) -> Self:
        records = [record for own in fresh.values() for record in own]
        partition = np.array(list(fresh), np.int64).repeat([len(own) for own in fresh.values()])
        stamps_ms, at_ms = timestamps_ms(records), now_ms()
        sent_ms = np.minimum(stamps_ms, at_ms)
        arrival_ms = sent_ms.copy()
        for number in set(partition[np.abs(stamps_ms - at_ms) > _FRESH_MS].tolist()):
            rows, offsets = partition == number, np.array([record.offset for record in fresh[number]])
            arrival_ms[rows] = estimate_arrivals(stamps_ms[rows], *timelines[number].bounds(offsets, at_ms))
        off = np.flatnonzero(np.abs(stamps_ms - arrival_ms) > IN_TRANSIT_MS).tolist()
        sent_ms = np.where(stamps_ms < YEAR_2000_MS, arrival_ms, sent_ms)
        return cls(records, partition, sent_ms, arrival_ms, sum(records[row].shows_clock for row in off))

    def decode(self, decoder: ScanDecoder) -> tuple[Decoded, TimedScans]:
        """A scan's own time is believed up to its arrival. If it has none, its producer's stands in."""
        decoded = decode_records(self.records, decoder, np.maximum(self.sent_ms, self.arrival_ms))
        rows = decoded.rows
        sent_ms = self.sent_ms[rows]
        scans = replace(decoded.scans, time_ms=np.where(decoded.dated, decoded.scans.time_ms, sent_ms))
        return decoded, TimedScans(scans, rows, self.partition[rows], sent_ms, self.arrival_ms[rows])
