"""When a device took each scan, by our clock. Its own may be wrong, and its scans may come late.

The clocks differ by the least lag (arrival less the scan's time) that has been seen. A backlog never raises
it. It is trusted if the very first scans show none, or once it has held steady for a while, as a draining
backlog's does not; until then scans are held back. A time that jumps ahead or runs backwards starts the
estimate afresh, which is also trusted as soon as it comes back to the old one.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")

_JITTER_MS = 1_000
_STEADY_FOR_MS = 3_000
_SHORTEST_SILENCE_MS = 4_000
_FIRST_SILENCE_MS = 15_000  # until the device's pace is known
_LONGEST_BURST_MS = 30_000
_MAX_HELD = 10_000


@dataclass
class _Lag:
    """The estimate for one unbroken run of the device's clock."""

    before_ms: float = math.nan  # the run before's
    least_ms: float = math.inf
    trusted: bool = False
    newest_ms: int = 0  # by the device's clock
    level_ms: float = math.inf  # where it has stayed, within the jitter, since `level_since_ms`
    level_since_ms: int = 0

    def breaks_at(self, time_ms: int, now_ms: int) -> bool:
        jumped = now_ms - time_ms < self.least_ms - _JITTER_MS
        return self.trusted and (jumped or time_ms < self.newest_ms - _JITTER_MS)

    def observe(self, time_ms: int, now_ms: int) -> None:
        lag_ms = now_ms - time_ms
        if lag_ms < self.level_ms - _JITTER_MS:
            self.level_ms, self.level_since_ms = lag_ms, now_ms
        elif lag_ms <= self.level_ms + _JITTER_MS and now_ms - self.level_since_ms >= _STEADY_FOR_MS:
            self.trusted = True
        self.least_ms, self.newest_ms = min(self.least_ms, lag_ms), max(self.newest_ms, time_ms)
        if not self.trusted and abs(self.least_ms - self.before_ms) <= _JITTER_MS:
            self.trusted, self.least_ms = True, min(self.least_ms, self.before_ms)


class DeviceClock(Generic[Item]):
    """Takes what stands for each scan with `add`, and gives it back with its time from `release`."""

    def __init__(self, now_ms: int) -> None:
        self.heard_ms = now_ms
        self.taken_ms = 0  # of the newest scan released
        self._gaps_ms: deque[int] = deque(maxlen=8)  # between arrivals
        self._held: deque[tuple[int, Item]] = deque(maxlen=_MAX_HELD)  # with the device's time
        self._ready: list[tuple[int, Item]] = []  # with ours
        self._after_silence: list[tuple[int, Item]] = []  # a scan with no time that may head a backlog
        self._burst_until_ms = self._burst_gap_ms = 0
        self._lag = _Lag()

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._after_silence)

    def is_silent(self, now_ms: int) -> bool:
        """Whether a scan is overdue, at this device's own pace."""
        known = len(self._gaps_ms) > 1
        longest_ms = max(2 * self._period_ms(), _SHORTEST_SILENCE_MS) if known else _FIRST_SILENCE_MS
        return now_ms - self.heard_ms > longest_ms

    def add(self, time_ms: int | None, item: Item, now_ms: int) -> None:
        if time_ms is None:
            self._add_timeless(item, now_ms)
        else:
            self._add_timed(time_ms, item, now_ms)
        if now_ms > self.heard_ms:
            self._gaps_ms.append(now_ms - self.heard_ms)
            self.heard_ms = now_ms

    def release(self, now_ms: int) -> list[tuple[int, Item]]:
        """The scans whose time has become known. Call it after each batch, and while `is_holding`."""
        self._lag.trusted |= not self._gaps_ms and abs(self._lag.least_ms) <= _JITTER_MS
        self._settle()
        if now_ms - self.heard_ms >= self._burst_gap_ms:
            self._ready += self._after_silence
            self._after_silence = []
        released, self._ready = self._ready, []
        self.taken_ms = max([self.taken_ms, *(taken_ms for taken_ms, _ in released)])
        return released

    def _add_timed(self, time_ms: int, item: Item, now_ms: int) -> None:
        if self._lag.breaks_at(time_ms, now_ms):
            self._settle()
            self._lag = _Lag(before_ms=self._lag.least_ms)
        self._lag.observe(time_ms, now_ms)
        self._held.append((time_ms, item))

    def _add_timeless(self, item: Item, now_ms: int) -> None:
        """Arrival stands in for the time, except in a burst after a silence: that backlog has no place."""
        gap_ms = now_ms - self.heard_ms
        if now_ms < self._burst_until_ms and gap_ms < self._burst_gap_ms:
            self._after_silence = []
            return
        self._ready += self._after_silence
        self._after_silence, self._burst_until_ms = [], 0
        if self.is_silent(now_ms):
            self._after_silence = [(now_ms, item)]
            self._burst_until_ms = now_ms + min(gap_ms // 2, _LONGEST_BURST_MS)
            self._burst_gap_ms = min(max(self._period_ms() // 2, 100), _JITTER_MS)
        else:
            self._ready.append((now_ms, item))

    def _period_ms(self) -> int:
        """The second longest of the recent gaps, so that one outage does not count."""
        return sorted(self._gaps_ms)[-2] if len(self._gaps_ms) > 1 else 2 * _JITTER_MS

    def _settle(self) -> None:
        if self._lag.trusted:
            self._ready += [(time_ms + int(self._lag.least_ms), item) for time_ms, item in self._held]
            self._held.clear()
