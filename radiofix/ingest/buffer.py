"""Puts each device's readings, which reach us on several partitions, back in time order. No I/O, no clock."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int64s, Texts

FOREVER_MS = 1 << 62
_MOST_IN_A_SCAN = 512  # with the longest ids, still a message that Kafka takes
_HELD, _STARTS_SCAN, _JOINS_SCAN = range(3)


class Watermark(NamedTuple):
    """Nothing from before this is expected any more. An element is due once all three have passed it."""

    fetched_s: float = np.inf
    time_ms: int = FOREVER_MS
    arrival_ms: int = FOREVER_MS  # which an element's `due_ms` is held against


@dataclass(frozen=True)
class Elements:
    """Readings to merge, or whole scans to re-key. Every array is (n,)."""

    device: Texts
    value: Texts  # a reading's receiver, or a scan's message
    device_hash: Int64s
    value_hash: Int64s
    rssi_dbm: Float32s
    time_ms: Int64s
    arrival_ms: Int64s
    due_ms: Int64s  # the arrival, or later if it waits for slower receivers
    fetched_s: Float64s  # on the caller's monotonic clock, and later by what was left of that wait
    partition: Int64s
    offset: Int64s
    size: Int64s  # bytes of memory

    def __len__(self) -> int:
        return len(self.time_ms)

    def take(self, rows: Int64s | Bools | slice) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def due(self, watermark: Watermark) -> Bools:
        return (
            (self.fetched_s <= watermark.fetched_s)
            & (self.time_ms <= watermark.time_ms)
            & (self.due_ms <= watermark.arrival_ms)
        )


def hashes(texts: Texts) -> Int64s:
    return np.fromiter(map(hash, texts), np.int64, len(texts))


class Released(NamedTuple):
    """Elements by device and time. Each scan's run of them begins at one of `starts`."""

    elements: Elements
    starts: Int64s


class ReorderBuffer:
    """A scan takes its device's first element and those of the next `merge_ms`, each receiver once."""

    def __init__(self, merge_ms: int) -> None:
        self._merge_ms = merge_ms
        self._parts: list[
            Elements
        ] = []  # one a fetch, in time order, so that a release copies only its heads

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @property
    def size(self) -> int:
        return sum(int(part.size.sum()) for part in self._parts)

    def add(self, elements: Elements) -> None:
        if len(elements):
            self._parts.append(elements.take(np.argsort(elements.time_ms, kind="stable")))

    def first_offsets(self) -> dict[int, int]:
        """For each partition, the oldest message that is not wholly released."""
        first = np.full(max((part.partition.max() + 1 for part in self._parts), default=0), FOREVER_MS)
        for part in self._parts:
            np.minimum.at(first, part.partition, part.offset)
        return {partition: offset for partition, offset in enumerate(first.tolist()) if offset < FOREVER_MS}

    def release(self, watermark: Watermark) -> Released | None:
        """Each scan that starts no later than one of its device's due elements."""
        latest_ms = max((part.time_ms[part.due(watermark)].max(initial=0) for part in self._parts), default=0)
        if not latest_ms:
            return None
        cuts = [(it, np.searchsorted(it.time_ms, latest_ms + self._merge_ms, "right")) for it in self._parts]
        held = Elements.concat([part.take(slice(cut)) for part, cut in cuts if cut])
        order = np.lexsort((held.partition, held.time_ms, held.device_hash))  # whichever was fetched first
        due = held.due(watermark)
        role = _split_into_scans(order, held.device_hash, held.value_hash, held.time_ms, due, self._merge_ms)
        self._parts = []
        self.add(held.take(order[role == _HELD]))
        self._parts += [part.take(slice(cut, None)) if cut else part for part, cut in cuts if cut < len(part)]
        going = role != _HELD
        return Released(held.take(order[going]), np.flatnonzero(role[going] == _STARTS_SCAN))


@njit()
def _split_into_scans(
    order: Int64s, device: Int64s, receiver: Int64s, time_ms: Int64s, due: Bools, merge_ms: int
) -> Int64s:
    """Whether each element of `order`, which is by device and time, is held, starts a scan or joins one."""
    role = np.full(len(order), _HELD)
    first = 0
    while first < len(order):
        stop, last_due = first, -1
        while stop < len(order) and device[order[stop]] == device[order[first]]:
            if due[order[stop]]:
                last_due = stop
            stop += 1
        start = first
        for place in range(first, stop):
            row = order[place]
            joins = 0 < place - start < _MOST_IN_A_SCAN and time_ms[row] - time_ms[order[start]] < merge_ms
            for earlier in range(start, place):
                joins = joins and receiver[order[earlier]] != receiver[row]
            if joins:
                role[place] = _JOINS_SCAN
            elif place <= last_due:
                role[place], start = _STARTS_SCAN, place
            else:
                break
        first = stop
    return role
