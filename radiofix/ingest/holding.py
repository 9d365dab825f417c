"""Puts each device's readings, which reach us on several partitions, back in time order. No I/O, no clock."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int64s, Texts

FOREVER_MS = 1 << 62
_MOST_IN_A_SCAN = 512  # with the longest ids, still a message that Kafka takes
_STAYS, _STARTS, _JOINS = range(3)


@dataclass(frozen=True)
class Items:
    """Readings to merge, or whole scans to re-key. Every array is (n,)."""

    device: Texts
    payload: Texts  # a reading's receiver, or a scan's message
    device_hash: Int64s
    payload_hash: Int64s
    rssi_dbm: Float32s
    time_ms: Int64s
    arrival_ms: Int64s
    fetched_s: Float64s  # on the caller's monotonic clock
    partition: Int64s
    offset: Int64s
    size: Int64s  # bytes of memory

    def __len__(self) -> int:
        return len(self.time_ms)

    def take(self, rows: Int64s) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))


class Horizon(NamedTuple):
    """An item is ripe when it is within all three: nothing from before it is expected any more."""

    fetched_s: float = np.inf
    time_ms: int = FOREVER_MS
    arrival_ms: int = FOREVER_MS


class Released(NamedTuple):
    """Items by device and time. Each scan's run of them begins at one of `starts`."""

    items: Items
    starts: Int64s


class Holding:
    """A scan takes its device's first item and those of the next `merge_ms`, each receiver once."""

    def __init__(self, merge_ms: int) -> None:
        self._merge_ms = merge_ms
        self._parts: list[Items] = []  # as they were fetched, so that a release copies only those it touches

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    @property
    def size(self) -> int:
        return sum(int(part.size.sum()) for part in self._parts)

    def add(self, items: Items) -> None:
        if len(items):
            self._parts.append(items)

    def first_offsets(self) -> dict[int, int]:
        """For each partition, the oldest message that is not wholly released."""
        first = np.full(max((part.partition.max() + 1 for part in self._parts), default=0), FOREVER_MS)
        for part in self._parts:
            np.minimum.at(first, part.partition, part.offset)
        return {partition: offset for partition, offset in enumerate(first.tolist()) if offset < FOREVER_MS}

    def release(self, horizon: Horizon) -> Released | None:
        """Each scan that starts no later than one of its device's ripe items."""
        ripe_ms = (part.time_ms[_ripe(part, horizon)] for part in self._parts)
        latest_ms = max((times.max() for times in ripe_ms if len(times)), default=None)
        if latest_ms is None:
            return None
        near: list[Items] = []
        far: list[Items] = []
        for part in self._parts:
            close = part.time_ms <= latest_ms + self._merge_ms
            if close.all() or not close.any():
                (near if close[0] else far).append(part)
            else:
                near.append(part.take(np.flatnonzero(close)))
                far.append(part.take(np.flatnonzero(~close)))
        items = Items.concat(near)
        order = np.lexsort((items.time_ms, items.device_hash))
        ripe = _ripe(items, horizon)
        fate = _fates(order, items.device_hash, items.payload_hash, items.time_ms, ripe, self._merge_ms)
        self._parts = []
        for part in (items.take(np.sort(order[fate == _STAYS])), *far):
            self.add(part)
        going = fate != _STAYS
        return Released(items.take(order[going]), np.flatnonzero(fate[going] == _STARTS))


def _ripe(items: Items, horizon: Horizon) -> Bools:
    return (
        (items.fetched_s <= horizon.fetched_s)
        & (items.time_ms <= horizon.time_ms)
        & (items.arrival_ms <= horizon.arrival_ms)
    )


@njit()
def _fates(
    order: Int64s, device: Int64s, receiver: Int64s, time_ms: Int64s, ripe: Bools, merge_ms: int
) -> Int64s:
    """What becomes of each item of `order`, which is sorted by device and time."""
    fate = np.full(len(order), _STAYS)
    first = 0
    while first < len(order):
        stop, last_ripe = first, -1
        while stop < len(order) and device[order[stop]] == device[order[first]]:
            if ripe[order[stop]]:
                last_ripe = stop
            stop += 1
        start = first
        for place in range(first, stop):
            item = order[place]
            joins = 0 < place - start < _MOST_IN_A_SCAN and time_ms[item] - time_ms[order[start]] < merge_ms
            for earlier in range(start, place):
                joins = joins and receiver[order[earlier]] != receiver[item]
            if joins:
                fate[place] = _JOINS
            elif place <= last_ripe:
                fate[place], start = _STARTS, place
            else:
                break
        first = stop
    return fate
