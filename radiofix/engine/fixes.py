"""What the engine gives out: fixes and events, as arrays and as messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Self

import msgspec
import numpy as np

from radiofix.signals.arrays import Float32s, Float64s, Int64s, Texts


class Fix(msgspec.Struct, gc=False, omit_defaults=True):
    device: str
    time: int
    x: float
    y: float
    floor: str
    accuracy: float
    zone: str | None
    model: str
    lat: float | None = None
    lon: float | None = None


class Event(msgspec.Struct, gc=False):
    """A device entered or left a zone, or was lost, which ends its stay in every zone."""

    id: str  # the same whenever the same scans are processed again
    type: str
    device: str
    time: int  # of the scan that proved the crossing; for "lost", of the last scan
    zone: str | None
    floor: str
    x: float
    y: float


@dataclass(frozen=True)
class Fixes:
    """n fixes, grouped by device, each device's oldest first."""

    row: Int64s  # of the newest scan used, in the batch that was processed
    device: Texts
    time_ms: Int64s
    xy: Float64s  # (n, 2)
    floor: Texts
    accuracy_m: Float32s
    zone: Texts  # None outside every zone
    lat_lon: Float64s | None  # (n, 2), NaN on a floor with no place on Earth; None if no floor has one
    model: str

    def __len__(self) -> int:
        return len(self.row)

    def newest(self) -> Self:
        """Each device's last fix."""
        last = np.ones(len(self), bool)
        last[:-1] = self.device[:-1] != self.device[1:]
        if last.all():
            return self
        arrays: dict[str, Any] = {
            name: a[last] for name, a in vars(self).items() if isinstance(a, np.ndarray)
        }
        return replace(self, **arrays)

    def messages(self) -> list[bytes]:
        """Each fix as JSON, to the millimetre."""
        x, y = self.xy.round(3).T.tolist()
        accuracy = self.accuracy_m.astype(np.float64).round(2).tolist()
        degrees: Sequence[list[float | None]] = ()
        if self.lat_lon is not None:
            degrees = np.where(np.isnan(self.lat_lon), np.array(None), self.lat_lon.round(8)).T.tolist()
        device, time_ms, floor, zone = (
            a.tolist() for a in (self.device, self.time_ms, self.floor, self.zone)
        )
        fixes = map(Fix, device, time_ms, x, y, floor, accuracy, zone, repeat(self.model), *degrees)
        return list(map(msgspec.json.Encoder().encode, fixes))
