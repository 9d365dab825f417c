"""Watermarks: how far each partition has been read, and so what may be released and what to read next.

One fetch of a backlog may cover a minute of a busy partition and a day of a quiet one. Nothing is released
past the point that the least advanced partition has reached, by event time or by arrival.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from radiofix.ingest.buffer import FOREVER_MS, Watermark
from radiofix.ingest.pace import FOLD_MS
from radiofix.signals.arrays import Bools, Int64s
from radiofix.signals.wire import YEAR_2000_MS

_ALIGN_BYTES = 32 << 20  # with more than this held, read only the partitions that are behind
_LAST_MESSAGES = 64  # the median of these marks a partition's progress, whatever one sender's clock says
_IDLE_S = 10  # an offline partition must not hold up the others


@dataclass
class _Progress:
    moved_s: float  # when it last gave something, or had nothing to give
    time_ms: int = 0
    arrival_ms: int = 0


class Watermarks:
    def __init__(self, hold_ms: int) -> None:
        self._hold_ms = hold_ms
        self._progress: dict[int, _Progress] = {}
        self._lagging: dict[int, _Progress] = {}
        self._skipped: set[int] = set()

    @property
    def caught_up(self) -> bool:
        return not self._lagging

    def arrivals(self, partition: Int64s, record_ms: Int64s, is_known: Bools) -> Int64s:
        """A record cannot have arrived long before what we last read there: its producer's clock is slow."""
        read_ms = np.zeros(partition.max() + 1, np.int64)
        for number in self._progress.keys() & range(len(read_ms)):
            read_ms[number] = self._progress[number].arrival_ms
        is_slow = ~is_known & (record_ms >= YEAR_2000_MS) & (record_ms < read_ms[partition] - FOLD_MS)
        return np.where(is_slow, read_ms[partition], record_ms)

    def advance(self, partition: int, time_ms: Int64s, arrival_ms: Int64s, now_s: float) -> None:
        """Notes the good messages, if any, among those just read from a partition."""
        progress = self._progress.setdefault(partition, _Progress(now_s))
        progress.moved_s = now_s
        if len(time_ms):
            progress.time_ms = median_high(time_ms[-_LAST_MESSAGES:].tolist())
            progress.arrival_ms = median_high(arrival_ms[-_LAST_MESSAGES:].tolist())

    def note_lags(self, lags: Mapping[int, int | None], now_s: float, seen_ms: Mapping[int, int]) -> None:
        """`lags` counts each partition's unread messages as of `seen_ms`; None where not known yet."""
        self._lagging = {}
        for partition, lag in lags.items():
            progress = self._progress.setdefault(partition, _Progress(now_s))
            if lag == 0:
                progress.arrival_ms = seen_ms.get(partition, 0)
            if lag == 0 or partition in self._skipped:
                progress.moved_s = now_s
            if lag != 0 and now_s - progress.moved_s < _IDLE_S:
                self._lagging[partition] = progress

    def current(self, now_s: float, held_bytes: int) -> Watermark:
        """If the two orders disagree until memory fills, arrival is given up first, then event time."""
        by_time = self._lagging.values() if held_bytes < 8 * _ALIGN_BYTES else ()
        by_arrival = self._lagging.values() if held_bytes < 4 * _ALIGN_BYTES else ()
        return Watermark(
            fetched_s=now_s - self._hold_ms / 1000,
            time_ms=min((each.time_ms - self._hold_ms for each in by_time), default=FOREVER_MS),
            arrival_ms=min((each.arrival_ms for each in by_arrival), default=FOREVER_MS),
        )

    def to_skip(self, held_bytes: int) -> set[int]:
        """The partitions that are too far ahead to read now."""
        lagging = self._lagging
        self._skipped = set()
        if held_bytes > _ALIGN_BYTES:
            count = len(lagging) // 4 + 1
            self._skipped = set(sorted(lagging, key=lambda each: lagging[each].time_ms)[count:])
            if held_bytes < 4 * _ALIGN_BYTES:
                self._skipped -= set(sorted(lagging, key=lambda each: lagging[each].arrival_ms)[:count])
        return self._skipped
