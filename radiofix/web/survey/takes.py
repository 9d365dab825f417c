"""Stands and legs, and the places that they give their scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from radiofix.web.survey.journal import LabelledScan, Xy

Timed = tuple[int, LabelledScan]  # when it was taken by our clock, and a scan that has no place yet


class Spot(NamedTuple):
    floor: str
    x: float
    y: float

    @property
    def xy(self) -> Xy:
        return round(self.x, 2), round(self.y, 2)


@dataclass(frozen=True)
class Take:
    """A stand, which ends where it starts, or one leg of a walk, with no `end` until the surveyor arrives."""

    device: str
    start: Spot
    end: Spot | None
    start_ms: int
    end_ms: int

    def scans(self, log: Sequence[Timed]) -> list[Timed]:
        """Those of the device's scans that were taken in its time, each once however often it was sent."""
        within = (timed for timed in log if self.start_ms <= timed[0] < self.end_ms)
        return list({(scan.time, *scan.rssi.items()): (ms, scan) for ms, scan in within}.values())

    def lines(self, number: int, log: Sequence[Timed]) -> list[bytes]:
        """Its lines in the survey file. A leg that has not arrived has none: nobody knows where it went."""
        if self.end is None or not (scans := self.scans(log)):
            return []
        ends = np.array([self.start.xy, self.end.xy])
        shares = (np.array([taken_ms for taken_ms, _ in scans]) - self.start_ms) / (
            self.end_ms - self.start_ms
        )
        places = ends[0] + shares[:, None] * (ends[1] - ends[0])
        leg = None if self.end.xy == self.start.xy else (self.start.xy, self.end.xy)
        return [
            _line(replace(scan, take=number, x=x, y=y, floor=self.start.floor, leg=leg))
            for (_, scan), (x, y) in zip(scans, places.round(2).tolist(), strict=True)
        ]


def moved_lines(lines: Sequence[bytes], old: tuple[Xy, Xy], start: Spot, end: Spot) -> list[bytes]:
    """Saved lines, shifted, turned and stretched so that their take has new ends. Other fields stay."""
    old_start, old_end, new_start, new_end = (complex(*xy) for xy in (*old, start.xy, end.xy))
    stretch = (new_end - new_start) / (old_end - old_start) if old_end != old_start else 1
    scans = list(map(msgspec.json.decode, lines))
    for scan in scans:
        place = new_start + stretch * (complex(scan["x"], scan["y"]) - old_start)
        scan.update(x=round(place.real, 2), y=round(place.imag, 2), floor=start.floor)
        if old_end != old_start:
            scan["leg"] = start.xy, end.xy
    return list(map(_line, scans))


def _line(scan: object) -> bytes:
    return msgspec.json.encode(scan) + b"\n"
