"""Each receiver's pace and clock, learnt from when its reports arrive and how old their readings are.

A receiver that posts every 10 s brings readings up to 10 s old. To stay in time order, the devices that it
hears must wait that long; other devices need not. A post's *lag* is its arrival less its newest reading's
time, so a wrong clock shows in the lag, and batching in the span from its oldest reading to its newest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from radiofix.ingest.buffer import hashes
from radiofix.ingest.recent import Recent
from radiofix.signals.arrays import Int64s, Texts

FOLD_MS = 10_000  # a reading that is later than this is not taken for a current one
LONGEST_HOLD_MS = 120_000
_ONE_POST_MS = 250  # reports that arrive this close together were sent together
_STEADY_MS = 3_000
_JITTER_MS = 1_500


@dataclass(slots=True)
class _Receiver:
    arrival_ms: int  # of its last post
    gaps_ms: tuple[int, int]  # before its last two posts
    lag_ms: int  # the least since `steady_since_ms`
    steady_since_ms: int
    is_behind: bool = False  # its clock, against other receivers'

    @property
    def is_steady(self) -> bool:
        """A wrong clock stays equally far behind. A receiver that uploads old readings catches up."""
        return self.arrival_ms - self.steady_since_ms >= _STEADY_MS

    def note(self, arrival_ms: int, lag_ms: int) -> None:
        gap_ms = arrival_ms - self.arrival_ms
        if gap_ms > _ONE_POST_MS:
            self.gaps_ms = self.gaps_ms[1], gap_ms
        self.arrival_ms = arrival_ms
        if abs(lag_ms - self.lag_ms) > min(_JITTER_MS + (arrival_ms - self.steady_since_ms) // 4, FOLD_MS):
            self.lag_ms, self.steady_since_ms, self.is_behind = lag_ms, arrival_ms, False
        self.lag_ms = min(self.lag_ms, lag_ms)


class Paced(NamedTuple):
    """Per report."""

    hold_ms: Int64s  # how long after a reading is heard its receiver may still bring it
    lag_ms: Int64s  # of the post that it came in
    shift_ms: Int64s  # to add to its times, where its receiver's clock is known to be behind


class Pace:
    def __init__(self) -> None:
        self._receivers = Recent[str, _Receiver | None](None)

    def observe(self, receiver: Texts, arrival_ms: Int64s, oldest_ms: Int64s, newest_ms: Int64s) -> Paced:
        """Takes reports, each with the times of its oldest and its newest reading."""
        self._receivers.forget_old()
        number = hashes(receiver)
        order = np.lexsort((arrival_ms, number))
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(number[order]) != 0) | (np.diff(arrival_ms[order] // _ONE_POST_MS) != 0)
        starts = np.flatnonzero(is_first)
        lags_ms = np.minimum.reduceat((arrival_ms - newest_ms)[order], starts)
        spans_ms = np.maximum.reduceat((arrival_ms - oldest_ms)[order], starts) - lags_ms
        posts = zip(
            receiver[order[starts]], arrival_ms[order[starts]].tolist(), lags_ms.tolist(), strict=True
        )
        paces_ms, shifts_ms = np.array([self._note(*post) for post in posts], np.int64).reshape(-1, 2).T
        post = np.empty_like(order)
        post[order] = np.cumsum(is_first) - 1
        # A time in whole seconds is up to a second early, and other receivers may report that second later.
        rounding_ms = np.where(newest_ms % 1000 == 0, 1000, 0)
        hold_ms = np.minimum(spans_ms, paces_ms)[post] + rounding_ms
        return Paced(hold_ms, np.maximum(lags_ms[post] - rounding_ms, 0), shifts_ms[post])

    def blame_clock(self, name: str) -> bool:
        """Whether a receiver that is far too late has a wrong clock. If so, its later times are mended."""
        if receiver := self._receivers[name]:
            receiver.is_behind = receiver.is_steady and receiver.lag_ms > FOLD_MS
        return bool(receiver and receiver.is_behind)

    def _note(self, name: str, arrival_ms: int, lag_ms: int) -> tuple[int, int]:
        """The receiver's pace, and its shift. One long gap is an outage, and two are a pace."""
        if (receiver := self._receivers[name]) is None:
            guess_ms = FOLD_MS if lag_ms < FOLD_MS else 0  # a recording is played flat out
            receiver = _Receiver(arrival_ms, (LONGEST_HOLD_MS, guess_ms), lag_ms, arrival_ms)
        receiver.note(arrival_ms, lag_ms)
        self._receivers[name] = receiver
        return min(*receiver.gaps_ms, LONGEST_HOLD_MS), receiver.lag_ms if receiver.is_behind else 0
