"""Every device's newest fix, in columns, so that a question about a place is a few array operations."""

import math
from collections.abc import Collection, Iterable, Sequence

import msgspec
import numpy as np

from radiofix.signals.arrays import Bools, Float64s, Int64s, Texts
from radiofix.web.answers import Filter
from radiofix.web.directory import Directory
from radiofix.web.distance import Point, distances_m

_FREE = 0  # the place of a slot that holds no device
_LOST_MS = 60_000  # a failover loses no more; a fix that is further back is of a clock that was reset
_EVERY_SLOT = slice(None)

Place = tuple[str, str | None]  # floor and zone


class _Position(msgspec.Struct, gc=False):
    device: str
    time: int
    x: float
    y: float
    floor: str
    zone: str | None = None


_decode = msgspec.json.Decoder(_Position).decode


class _Places(dict[Place, int]):
    def __missing__(self, place: Place) -> int:
        self[place] = len(self) + 1
        return self[place]


class View:
    """Each device has a slot in the columns. `version` counts changes, so a reader can ask what is new."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self.version = 0
        self.slots: dict[str, int] = {}
        self.places = _Places()  # each that a fix has been in, numbered from 1
        self.device: Texts = np.empty(0, object)
        self.words: Texts = np.empty(0, object)  # what a search looks through
        self.changed = np.empty(0, np.int64)  # the version that last wrote the slot
        self.taken = np.empty(0, np.int64)  # the version that gave the slot to its device
        self.place = np.empty(0, np.intp)
        self.type = np.empty(0, np.intp)  # as the directory numbers them
        self.registered = np.empty(0, bool)
        self.time_ms = np.empty(0, np.int64)
        self._fix: Texts = np.empty(0, object)  # JSON, as stored
        self._xy = np.empty((0, 2))
        self._expires_s = np.empty(0)  # infinite for a silent device
        self._free: list[int] = []

    def use(self, directory: Directory, renamed: Iterable[str]) -> None:
        """Takes up an edited site, in which these devices have another name or type, or none."""
        numbers = {key: number for number, key in enumerate(directory.types, 1)}
        self.type = np.array([0, *(numbers.get(key, 0) for key in self.directory.types)])[self.type]
        self.directory = directory
        self.version += 1
        for device in self.slots.keys() & renamed:
            self._describe(self.slots[device], device)
            self.changed[self.slots[device]] = self.version
        self._drop_unregistered(np.flatnonzero(self.place))

    def store(self, fixes: Sequence[bytes], expires_s: float | Sequence[float]) -> None:
        """Takes stored fixes, oldest first. An infinite expiry marks the last sight of a silent device."""
        self.version += 1
        located = list(map(_decode, fixes))
        slots = self.slots
        rows = np.array(
            [slots[each.device] if each.device in slots else self._take(each.device) for each in located],
            np.int64,
        )
        self._fix[rows] = np.array(fixes, object)
        self._xy[rows, 0] = [each.x for each in located]
        self._xy[rows, 1] = [each.y for each in located]
        self.time_ms[rows] = [each.time for each in located]
        self.place[rows] = [self.places[each.floor, each.zone] for each in located]
        self._expires_s[rows] = expires_s
        self.changed[rows] = self.version
        self._drop_unregistered(rows)

    def remove(self, devices: Iterable[str]) -> None:
        if rows := [self.slots.pop(device) for device in devices if device in self.slots]:
            self.version += 1
            self.place[rows] = _FREE
            self.device[rows] = self._fix[rows] = self.words[rows] = None
            self._free += rows

    def live_fix(self, device: str, now_s: float) -> bytes | None:
        row = self.slots.get(device)
        if row is None or not now_s < self._expires_s[row] < math.inf:
            return None
        return self.directory.names.label(device, self._fix[row])

    def newer(self, device: str, fix: bytes | None) -> bytes | None:
        """The fix from Redis, or the one here if that is later: a new primary may lack the last writes."""
        row = self.slots.get(device)
        if fix and row is not None and self._expires_s[row] < math.inf:
            return self._fix[row] if 0 < self.time_ms[row] - _decode(fix).time < _LOST_MS else fix
        return fix

    def expired(self, now_s: float) -> list[str]:
        return self.device[(self._expires_s <= now_s) & (self.place != _FREE)].tolist()

    def unchanged_since(self, version: int) -> list[str]:
        return self.device[(self.changed <= version) & (self.place != _FREE)].tolist()

    def is_live(self) -> Bools:
        return np.isfinite(self._expires_s) & (self.place != _FREE)

    def is_in_use(self, types: Collection[str], what: str, name: str) -> bool:
        """Whether a device of these types is on a "floor" or in a "zone" of this name."""
        place = {"floor": name} if what == "floor" else {"zone": name}
        return bool(
            self.matching(msgspec.convert({"type": list(types), "silent": True} | place, Filter)).any()
        )

    def matching(self, wanted: Filter, rows: Int64s | slice = _EVERY_SLOT) -> Bools:
        """Which of these slots meet a filter that `Scope.query` has given."""
        on_floor = None if wanted.any_floor else wanted.floor
        places = [
            on_floor in (None, floor)
            and (wanted.zone is None or wanted.zone in (self.directory.zones_at(floor, zone) or ("",)))
            for floor, zone in self.places
        ]
        chosen = np.array([False, *places])[self.place[rows]]
        if wanted.type:
            chosen &= self.directory.is_among(wanted.type)[self.type[rows]]
        if not wanted.silent:
            chosen &= np.isfinite(self._expires_s[rows])
        if wanted.device or wanted.radius is not None:
            numbers = np.arange(len(self.place)) if isinstance(rows, slice) else rows
            if wanted.device:
                chosen &= np.isin(numbers, [self.slots.get(device, -1) for device in wanted.device])
            if wanted.radius is not None:
                near = np.flatnonzero(chosen)
                chosen[near] = self._distances_m(numbers[near], wanted) <= wanted.radius
        return chosen

    def nearest_first(self, rows: Int64s, wanted: Filter, limit: int) -> Int64s:
        apart_m = self._distances_m(rows, wanted)
        nearest = np.argpartition(apart_m, limit)[:limit] if limit < len(rows) else np.arange(len(rows))
        return rows[nearest[np.argsort(apart_m[nearest], kind="stable")]]

    def labelled(self, rows: Int64s, wanted: Filter) -> list[bytes]:
        """The fixes in these slots, as the API gives them."""
        fixes, silent = self._fix[rows], np.isinf(self._expires_s[rows])
        special = np.flatnonzero(self.registered[rows] | silent)
        label = self.directory.names.label
        fixes[special] = list(map(label, self.device[rows[special]], fixes[special], silent[special]))
        if wanted.x is None:
            return fixes.tolist()
        return [
            b'%b,"distance":%.2f}' % (fix[:-1], apart_m) if apart_m < math.inf else fix
            for fix, apart_m in zip(fixes, self._distances_m(rows, wanted).tolist(), strict=True)
        ]

    def _distances_m(self, rows: Int64s, wanted: Filter) -> Float64s:
        site, point = self.directory.site, Point(wanted.floor or "", wanted.x or 0.0, wanted.y or 0.0)
        if not wanted.any_floor:
            return distances_m(site, point, point.floor, self._xy.take(rows, axis=0))
        labels, floor_of = np.unique([floor for floor, _ in self.places], return_inverse=True)
        apart_m, floors = np.zeros(len(rows)), floor_of[self.place[rows] - 1]
        for number, label in enumerate(labels.tolist()):
            apart_m[floors == number] = distances_m(site, point, label, self._xy[rows[floors == number]])
        return apart_m

    def _drop_unregistered(self, rows: Int64s) -> None:
        """A last-seen fix is shown only while its device is in the register."""
        silent = self.device[rows[np.isinf(self._expires_s[rows]) & ~self.registered[rows]]]
        self.remove([device for device in silent if not self.directory.names.is_remembered(device)])

    def _describe(self, row: int, device: str) -> None:
        directory = self.directory
        self.words[row] = directory.words.get(device) or directory.names.words(device)
        self.registered[row] = device in directory.words
        self.type[row] = directory.type_number(device)

    def _take(self, device: str) -> int:
        if not self._free:
            self._grow()
        row = self.slots[device] = self._free.pop()
        self.device[row], self.taken[row] = device, self.version
        self._describe(row, device)
        return row

    def _grow(self) -> None:
        size = len(self.device)
        extra = max(size // 2, 1024)
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                more = np.zeros((extra, *column.shape[1:]), column.dtype)
                setattr(self, name, np.concatenate([column, more]))
        self._free = list(range(size + extra - 1, size - 1, -1))
