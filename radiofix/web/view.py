"""Every device's newest fix, in columns, so that a question about a place is a few array operations."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import contains

import msgspec
import numpy as np

from radiofix.signals.arrays import Bools, Float64s, Int64s, Texts
from radiofix.signals.ids import device_id
from radiofix.site.site import Site
from radiofix.store.lookup import Names, searchable
from radiofix.web.answers import Filter, FloorCount, Occupancy, ZoneCount

_FREE = 0  # the place of a slot that holds no device

Place = tuple[str | None, str | None]  # floor and zone


class _Located(msgspec.Struct, gc=False):
    device: str
    x: float
    y: float
    floor: str
    zone: str | None = None


_decode = msgspec.json.Decoder(_Located).decode


class _Places(dict[Place, int]):
    def __missing__(self, place: Place) -> int:
        self[place] = len(self)
        return self[place]


class View:
    """Each device has a slot in the columns. `version` counts changes, so a reader can ask what is new."""

    def __init__(self, site: Site) -> None:
        self.names = Names(site.names)
        self.version = 0
        self.slots: dict[str, int] = {}
        self.device: Texts = np.empty(0, object)
        self.fix: Texts = np.empty(0, object)  # JSON, as stored
        self.changed = np.empty(0, np.int64)  # the version that last wrote the slot
        self.taken = np.empty(0, np.int64)  # the version that gave the slot to its device
        self._xy = np.empty((0, 2))
        self._place = np.empty(0, np.intp)
        self._expires_s = np.empty(0)  # infinite for a silent device
        self._words: Texts = np.empty(0, object)  # what a search looks through
        self._named = np.empty(0, bool)
        self._free: list[int] = []
        self._places = _Places({(None, None): _FREE})
        for place in [(label, None) for label in site.floors] + [(z.floor, z.name) for z in site.zones]:
            self._places[place]

    def store(self, fixes: Sequence[bytes], expires_s: float | Sequence[float]) -> None:
        """Takes stored fixes, oldest first. An infinite expiry marks the last sight of a silent device."""
        self.version += 1
        located = list(map(_decode, fixes))
        slots = self.slots
        rows = np.array(
            [slots[each.device] if each.device in slots else self._take(each.device) for each in located],
            np.int64,
        )
        self.fix[rows] = np.array(fixes, object)
        self._xy[rows, 0] = [each.x for each in located]
        self._xy[rows, 1] = [each.y for each in located]
        self._place[rows] = [self._places[each.floor, each.zone] for each in located]
        self._expires_s[rows] = expires_s
        self.changed[rows] = self.version

    def remove(self, devices: Iterable[str]) -> None:
        if rows := [self.slots.pop(device) for device in devices if device in self.slots]:
            self.version += 1
            self._place[rows] = _FREE
            self.device[rows] = self.fix[rows] = self._words[rows] = None
            self._free += rows

    def live_fix(self, device: str, now_s: float) -> bytes | None:
        row = self.slots.get(device)
        if row is None or not now_s < self._expires_s[row] < math.inf:
            return None
        return self.names.label(device, self.fix[row])

    def expired(self, now_s: float) -> list[str]:
        return self.device[(self._expires_s <= now_s) & (self._place != _FREE)].tolist()

    def unchanged_since(self, version: int) -> list[str]:
        return self.device[(self.changed <= version) & (self._place != _FREE)].tolist()

    def matching(self, wanted: Filter) -> Bools:
        """Which slots meet the filter."""
        places = [
            floor is not None and wanted.floor in (None, floor) and wanted.zone in (None, zone or "")
            for floor, zone in self._places
        ]
        chosen = np.array(places)[self._place]
        if not wanted.silent:
            chosen &= np.isfinite(self._expires_s)
        if wanted.device:
            asked = [self.slots.get(self.names.device(spelling), -1) for spelling in wanted.device]
            chosen &= np.isin(np.arange(len(chosen)), asked)
        if wanted.radius is not None:
            rows = np.flatnonzero(chosen)
            chosen[rows] = self._distances_m(rows, wanted) <= wanted.radius
        return chosen

    def nearest_first(self, rows: Int64s, wanted: Filter, limit: int) -> Int64s:
        distances_m = self._distances_m(rows, wanted)
        nearest = np.argpartition(distances_m, limit)[:limit] if limit < len(rows) else np.arange(len(rows))
        return rows[nearest[np.argsort(distances_m[nearest], kind="stable")]]

    def search(self, rows: Int64s, text: str) -> Int64s:
        """Those of `rows` whose id or name holds the text, separators aside. Exact matches come first."""
        needle = searchable(text) or text
        holds = np.fromiter(map(contains, self._words[rows].tolist(), repeat(needle)), bool, len(rows))
        found = rows[holds]
        exact = [self.slots.get(device, -1) for device in (device_id(text), *self.names.named(text))]
        return found[np.argsort(~np.isin(found, exact), kind="stable")]

    def as_json(self, rows: Int64s) -> bytes:
        """The fixes in these slots, as a JSON array."""
        fixes, silent = self.fix[rows], np.isinf(self._expires_s[rows])
        special = np.flatnonzero(self._named[rows] | silent)
        fixes[special] = list(
            map(self.names.label, self.device[rows[special]], fixes[special], silent[special])
        )
        return b"[%b]" % b",".join(fixes.tolist())

    def occupancy(self) -> Occupancy:
        counts = np.bincount(self._place[np.isfinite(self._expires_s)], minlength=len(self._places))
        floors: Counter[str] = Counter()
        zones = []
        for (floor, zone), devices in zip(self._places, counts.tolist(), strict=True):
            if floor is not None:
                floors[floor] += devices
                if zone is not None:
                    zones.append(ZoneCount(floor, zone, devices))
        return Occupancy([FloorCount(*each) for each in floors.items()], zones)

    def _distances_m(self, rows: Int64s, wanted: Filter) -> Float64s:
        return np.hypot(self._xy[rows, 0] - wanted.x, self._xy[rows, 1] - wanted.y)

    def _take(self, device: str) -> int:
        if not self._free:
            self._grow()
        row = self.slots[device] = self._free.pop()
        self.device[row] = device
        self._words[row] = self.names.words(device)
        self._named[row] = device in self.names.by_device
        self.taken[row] = self.version
        return row

    def _grow(self) -> None:
        size = len(self.device)
        extra = max(size // 2, 1024)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                setattr(
                    self, name, np.concatenate([column, np.zeros((extra, *column.shape[1:]), column.dtype)])
                )
        self._free = list(range(size + extra - 1, size - 1, -1))
