"""Labels the scans of a surveyor's device with where the surveyor was. It is handed the time."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from radiofix.errors import RadiofixError
from radiofix.signals.scans import Scans
from radiofix.signals.survey import DEFAULT_FLOOR
from radiofix.site.site import Site
from radiofix.web.survey.journal import Journal, LabelledScan

LONGEST_TAKE_S = 600
_HEARD_FOR_MS = 60_000
_CLOCK_KEPT_MS = 30_000


class Spot(NamedTuple):
    floor: str
    x: float
    y: float


def spot_on(site: Site, floor: str | None, x: float, y: float) -> Spot:
    """A mistyped floor would become a floor of the model, so only the site's own are taken."""
    if floor is None and len(site.floors) <= 1:
        floor = next(iter(site.floors), DEFAULT_FLOOR)
    if not floor or (site.floors and floor not in site.floors):
        raise RadiofixError(f"Name the floor: {', '.join(site.floors) or 'any label'}.")
    return Spot(floor, x, y)


@dataclass
class ScanningDevice:
    at_ms: int
    aps: int
    lag_ms: int  # its clock behind ours, from the scan with the least delay
    lag_at_ms: int


@dataclass
class Take:
    """A stand, or one leg of a walk at a steady pace. A leg has no `end` until the surveyor arrives."""

    number: int
    device: str
    start: Spot
    start_ms: int
    end: Spot | None
    end_ms: int
    scans: int = 0
    waiting: list[tuple[int, LabelledScan]] = field(
        default_factory=list
    )  # with our time, until `end` is known


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.heard: dict[str, ScanningDevice] = {}
        self._takes: deque[Take] = deque(maxlen=8)  # ended ones too, for scans that were on their way
        self._number = journal.takes[-1].number if journal.takes else 0

    def recording(self, now_ms: int) -> Take | None:
        return self._takes[-1] if self._takes and now_ms < self._takes[-1].end_ms else None

    def stand(self, device: str, spot: Spot, seconds: float, now_ms: int) -> Take:
        return self._begin(device, spot, spot, seconds, now_ms)

    def walk(self, device: str, spot: Spot, now_ms: int) -> Take:
        """The surveyor is at `spot` and walks on. That ends the leg under way, if there is one."""
        leg = self.recording(now_ms)
        if leg and leg.end is None and (leg.device, leg.start.floor) == (device, spot.floor):
            self.arrive(spot, now_ms)
        return self._begin(device, spot, None, LONGEST_TAKE_S, now_ms)

    def arrive(self, spot: Spot, now_ms: int) -> None:
        leg = self.recording(now_ms)
        if leg is None or leg.end is not None:
            raise RadiofixError(f"No walk is under way; one lapses after {LONGEST_TAKE_S} s.")
        leg.end, leg.end_ms = spot, now_ms
        self._save(leg)

    def stop(self, now_ms: int) -> None:
        """Ends a stand early. A leg that never arrived is dropped, since nobody knows where it went."""
        if take := self.recording(now_ms):
            take.end_ms = now_ms

    def undo(self, now_ms: int) -> int:
        """Removes the take under way or else the last one saved, and returns how many scans went."""
        take = self.recording(now_ms)
        self._takes.clear()
        if take and (take.end is None or not take.scans):
            return take.scans  # none of it is in the file
        saved = self.journal.undo()
        return saved.scans if saved else 0

    def hear(self, scans: Scans, now_ms: int) -> None:
        self.heard = {
            device: each for device, each in self.heard.items() if now_ms - each.at_ms < _HEARD_FOR_MS
        }
        sizes = np.diff(scans.indptr).tolist()
        for device, time_ms, aps in zip(scans.device, scans.time_ms.tolist(), sizes, strict=True):
            lag_ms = now_ms - time_ms
            heard = self.heard.setdefault(device, ScanningDevice(now_ms, aps, lag_ms, now_ms))
            heard.at_ms, heard.aps = now_ms, aps
            if lag_ms < heard.lag_ms or now_ms - heard.lag_at_ms > _CLOCK_KEPT_MS:
                heard.lag_ms, heard.lag_at_ms = lag_ms, now_ms
        for take in self._takes:
            for index in np.flatnonzero(scans.device == take.device).tolist():
                taken_ms = int(scans.time_ms[index]) + self.heard[take.device].lag_ms
                if sizes[index] and take.start_ms <= taken_ms < take.end_ms:
                    take.waiting.append((taken_ms, _row(take, scans, index)))
                    take.scans += 1
            self._save(take)

    def _begin(self, device: str, start: Spot, end: Spot | None, seconds: float, now_ms: int) -> Take:
        self.stop(now_ms)
        self._number += 1
        self._takes.append(Take(self._number, device, start, now_ms, end, now_ms + round(seconds * 1000)))
        return self._takes[-1]

    def _save(self, take: Take) -> None:
        if take.end is None or not take.waiting:
            return
        for taken_ms, row in take.waiting:
            share = (taken_ms - take.start_ms) / max(take.end_ms - take.start_ms, 1)
            row.x = round(take.start.x + share * (take.end.x - take.start.x), 2)
            row.y = round(take.start.y + share * (take.end.y - take.start.y), 2)
        # A late scan is not written after a later take, because undo truncates the file.
        if not self.journal.takes or self.journal.takes[-1].number <= take.number:
            self.journal.append([row for _, row in take.waiting])
        take.waiting.clear()


def _row(take: Take, scans: Scans, index: int) -> LabelledScan:
    """Its place is the take's start until `_save` sets it."""
    readings = slice(scans.indptr[index], scans.indptr[index + 1])
    levels = zip(scans.ap[readings].tolist(), scans.rssi_dbm[readings].tolist(), strict=True)
    heading = float(scans.heading_deg[index])
    return LabelledScan(
        take.number,
        take.device,
        int(scans.time_ms[index]),
        take.start.x,
        take.start.y,
        take.start.floor,
        {scans.aps[ap]: round(level, 2) for ap, level in levels},
        None if np.isnan(heading) else round(heading, 1),
    )
