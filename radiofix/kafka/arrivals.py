"""When records reached a partition, judged so that no one producer's clock decides.

A record's timestamp is its producer's word. Two things are not: the order of offsets, and what a consumer
saw the end offset to be, by its own clock.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from radiofix.kafka.records import IN_TRANSIT_MS
from radiofix.signals.arrays import Int64s
from radiofix.signals.wire import YEAR_2000_MS

_NEIGHBOURS = 7  # on each side
_MOST_SIGHTINGS = 1000


def log_times(stamps_ms: Int64s) -> Int64s:
    """The running median of a partition's timestamps. Where they only rise, it is the timestamps."""
    padded = np.concatenate(
        [stamps_ms[:1].repeat(_NEIGHBOURS), stamps_ms, stamps_ms[-1:].repeat(_NEIGHBOURS)]
    )
    return np.sort(sliding_window_view(padded, 2 * _NEIGHBOURS + 1))[:, _NEIGHBOURS]


def estimate_arrivals(stamps_ms: Int64s, earliest_ms: Int64s, latest_ms: Int64s) -> Int64s:
    """Of one partition's records, each known to have arrived between these two times."""
    times_ms = log_times(stamps_ms)
    possible = (times_ms >= np.maximum(earliest_ms - IN_TRANSIT_MS, YEAR_2000_MS)) & (times_ms <= latest_ms)
    return np.where(possible, np.maximum(times_ms, earliest_ms), latest_ms)


class EndOffset(NamedTuple):
    end: int  # the partition's end offset
    since_ms: int  # the records before it had arrived by then
    until_ms: int  # and no other had by then


@dataclass
class Timeline:
    """What a consumer has seen of one partition's end, as far as it has not yet processed up to there."""

    caught_up_ms: int = 0  # every record that arrived before this is processed
    sightings: list[EndOffset] = field(default_factory=list)

    def note(self, sighting: EndOffset, done: int) -> None:
        """`done` is the next offset to process."""
        kept = [each for each in self.sightings if each.end < sighting.end]  # a recreated topic is shorter
        same = [each.since_ms for each in self.sightings if each.end == sighting.end]
        kept.append(sighting._replace(since_ms=min([sighting.since_ms, *same])))
        self.caught_up_ms = max([self.caught_up_ms, *(each.until_ms for each in kept if each.end <= done)])
        ahead = [each for each in kept if each.end > done]
        self.sightings = ahead[::2] if len(ahead) > _MOST_SIGHTINGS else ahead

    def bounds(self, offsets: Int64s, now_ms: int) -> tuple[Int64s, Int64s]:
        """The earliest and the latest that each of these records can have arrived."""
        ends, since_ms, until_ms = np.array(self.sightings, np.int64).reshape(-1, 3).T
        after = ends.searchsorted(offsets, "right")
        return np.append(self.caught_up_ms, until_ms)[after], np.append(since_ms, now_ms)[after]
