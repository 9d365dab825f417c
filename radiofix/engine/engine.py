"""The engine: scans ► admission ► windows ► model ► tracker ► zones ► fixes.

The worker, `locate` and `evaluate` all run this. The same scans in the same order for each device give the
same fixes, however they are batched, and whether or not snapshots carried the devices in between.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from radiofix.engine import admission, recent, tracker, zones
from radiofix.engine.admission import Limits as Limits
from radiofix.engine.admission import Steps
from radiofix.engine.devices import Devices
from radiofix.engine.fixes import Event, Fixes
from radiofix.engine.floors import Floors
from radiofix.models.estimator import Estimates
from radiofix.models.model import Model
from radiofix.signals.arrays import Bools, Int64s, offsets
from radiofix.signals.scans import Scans
from radiofix.signals.windows import Windows
from radiofix.site.site import Site

# Why a scan gave no fix, and what else is worth counting.
NO_FIX_REASONS = ("empty", "unknown_aps", "duplicate", "late", "outside")
NOTICES = ("clock_jumped", "changed_partition", "evicted")


@dataclass
class Outcome:
    fixes: Fixes | None = None
    events: list[Event] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # by NO_FIX_REASONS and NOTICES
    # The devices whose state changed, each one's partition, and their slots for `Engine.snapshots`.
    changed: list[str] = field(default_factory=list)
    partitions: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    slots: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    # Snapshots to delete, as (device, partition): it was lost or evicted, or is now on another partition.
    left: list[tuple[str, int]] = field(default_factory=list)
    model_seconds: float = 0.0


class Engine:
    def __init__(self, model: Model, site: Site | None = None, limits: Limits | None = None) -> None:
        self.site, self.limits = site or Site(), limits or Limits()
        self._devices = Devices(self.site.names)
        zone_names, self._shapes = zones.lay_out(self.site.zones)
        self._zone_labels = np.array([*zone_names, None], object)  # zone -1 finds the None
        self.use_model(model)

    def __len__(self) -> int:
        """The devices in memory."""
        return len(self._devices)

    def use_model(self, model: Model) -> None:
        """From the next batch on. Tracks carry over; windows are cleared."""
        self.model, self._floors = model, Floors(model, self.site)
        self._model_key = zones.key_of(model.id)
        self._carry_over(self._devices.in_use())

    def process(
        self,
        scans: Scans,
        arrival_ms: Int64s | None = None,
        partition: Int64s | None = None,
        *,
        every_scan: bool = False,
    ) -> Outcome:
        """Takes scans in their order of arrival. `scans.aps` must start with the model's.

        Scans that do not advance the tracker give a provisional fix: each device's last, or `every_scan`.
        """
        outcome = Outcome()
        rows = self._usable(scans, outcome)
        slot = self._devices.slots(scans.device[rows].tolist())
        by_device = np.argsort(slot, kind="stable")
        rows, slot = rows[by_device], slot[by_device]
        last = np.flatnonzero(np.diff(slot, append=-1))
        self._note_changes(slot[last], 0 * last if partition is None else partition[rows[last]], outcome)
        steps = self._admit(scans, rows, slot, scans.time_ms if arrival_ms is None else arrival_ms, outcome)
        if len(steps.row):
            bounds = np.flatnonzero(np.diff(steps.slot, prepend=-1, append=-1))
            windows = self._windows(scans, steps, bounds)
            wanted, estimates = self._estimate(windows, steps.advances | every_scan, bounds[1:] - 1, outcome)
            self._locate(scans, steps.take(wanted), estimates, outcome)
        self._evict(outcome)
        return outcome

    def expire(self, now_ms: Mapping[int, int]) -> Outcome:
        """Loses the devices that have been silent too long.

        `now_ms` gives each partition's time: of its newest record, or the wall clock once it has caught up.
        """
        records, outcome = self._devices.records, Outcome()
        if now_ms:
            silent_from_ms = records["clock"]["arrival_ms"] + self.limits.silence_ms
            slots = np.flatnonzero((silent_from_ms <= max(now_ms.values())) & (records["version"] != 0))
            now = [now_ms.get(partition, 0) for partition in records["partition"][slots].tolist()]
            self._lose(slots[silent_from_ms[slots] <= np.array(now)], outcome)
        return outcome

    def snapshots(self, outcome: Outcome) -> list[bytes]:
        """The state of each of `outcome.changed`. Call it before anything else changes the engine."""
        return self._devices.snapshots(outcome.slots)

    def restore(self, partition: int, snapshots: Mapping[str, bytes]) -> list[str]:
        """Takes devices in. Returns those whose snapshot is of no use: of another version, or outdated."""
        slots, useless = self._devices.restore(snapshots)
        self._devices.records["partition"][slots] = partition
        self._carry_over(slots)
        return useless

    def holding(self, partitions: Iterable[int]) -> Outcome:
        """All of these partitions' devices, as if each had just changed."""
        slots = self._devices.in_use()
        slots = slots[np.isin(self._devices.records["partition"][slots], list(partitions))]
        outcome = Outcome()
        self._note_changes(slots, self._devices.records["partition"][slots].astype(np.int64), outcome)
        return outcome

    def drop(self, partitions: Iterable[int]) -> None:
        """Removes these partitions' devices, with no events."""
        self._devices.remove(self.holding(partitions).slots)

    def forget(self, devices: Iterable[str]) -> None:
        """Removes these devices, with no events."""
        slot_of = self._devices.slot_of
        self._devices.remove(np.array([slot_of[device] for device in slot_of.keys() & devices], np.int64))

    def _usable(self, scans: Scans, outcome: Outcome) -> Int64s:
        """The scans that heard a known AP. The others take no memory and change no state."""
        known = np.diff(offsets(scans.ap < len(self.model.aps))[scans.indptr])
        rows = np.flatnonzero(known)
        if len(rows) < len(scans):
            empty = int(np.count_nonzero(np.diff(scans.indptr) == 0))
            outcome.counts += Counter(empty=empty, unknown_aps=len(scans) - len(rows) - empty)
        return rows

    def _admit(self, scans: Scans, rows: Int64s, slot: Int64s, arrival_ms: Int64s, outcome: Outcome) -> Steps:
        digest = admission.digests(scans.time_ms, scans.indptr, scans.ap, scans.rssi_dbm, len(self.model.aps))
        clocks = self._devices.records["clock"]
        verdict, steps = admission.admit(clocks, rows, slot, (scans.time_ms, arrival_ms, digest), self.limits)
        if not verdict.any():
            return steps
        _, jumped, duplicate, late = np.bincount(verdict, minlength=4).tolist()
        outcome.counts += Counter(clock_jumped=jumped, duplicate=duplicate, late=late)
        return steps.take(verdict <= admission.CLOCK_JUMPED)

    def _note_changes(self, slots: Int64s, partitions: Int64s, outcome: Outcome) -> None:
        records, names = self._devices.records, self._devices.names
        outcome.changed = [names[slot] for slot in slots.tolist()]
        outcome.slots, outcome.partitions = slots, partitions
        before = records["partition"][slots]
        for index in np.flatnonzero((before != partitions) & (before >= 0)).tolist():
            outcome.left.append((outcome.changed[index], int(before[index])))
            outcome.counts["changed_partition"] += 1
        records["partition"][slots] = partitions
        records["model_key"][slots] = self._model_key

    def _windows(self, scans: Scans, steps: Steps, bounds: Int64s) -> Windows:
        packed, slots = self._devices.recent, steps.slot[bounds[:-1]].tolist()
        before = [packed[slot] for slot in slots]
        windows, after = recent.extend(before, scans, steps, bounds, self.model.window, len(self.model.aps))
        for slot, each in zip(slots, after, strict=True):
            packed[slot] = each
        return windows

    def _estimate(
        self, windows: Windows, wanted: Bools, last: Int64s, outcome: Outcome
    ) -> tuple[Int64s, Estimates]:
        began = time.perf_counter()
        provisional = ~wanted
        wanted[last] = True
        rows = np.flatnonzero(wanted)
        estimates = self.model.estimate(windows.take(rows))
        if len(rows) < len(windows) and not estimates.floor_probability[provisional[rows]].any(axis=1).all():
            # A device's last window fits nowhere, so its newest fix must come from one that was skipped.
            rows, estimates = np.arange(len(windows)), self.model.estimate(windows)
        outcome.model_seconds = time.perf_counter() - began
        return rows, estimates

    def _locate(self, scans: Scans, steps: Steps, estimates: Estimates, outcome: Outcome) -> None:
        records, floors, rows = self._devices.records, self._floors, steps.row
        floor, xy, accuracy_m = tracker.follow(records["track"], *steps[1:5], estimates)
        xy = floors.onto_plans(floor, xy)
        zone, crossings = zones.cross(
            records["place"], steps, floors.keys[floor], xy, accuracy_m, self._shapes
        )
        # At one scan: lost, then exits, then entries.
        for each in sorted(crossings, key=lambda crossing: (crossing.row, -crossing.type)):
            times_ms = steps.silent_since_ms if each.type == zones.LOST else steps.time_ms
            outcome.events.append(self._event(scans.device[rows[each.row]], int(times_ms[each.row]), each))
        found = np.flatnonzero(floor >= 0)
        if len(found) < len(rows):
            outcome.counts["outside"] += len(rows) - len(found)
        if len(found):
            outcome.fixes = Fixes(
                row=rows[found],
                device=scans.device[rows[found]],
                time_ms=steps.time_ms[found],
                xy=xy[found],
                floor=floors.labels[floor[found]],
                accuracy_m=accuracy_m[found],
                zone=self._zone_labels[zone[found]],
                lat_lon=floors.degrees(floor[found], xy[found]),
                model=self.model.id,
            )

    def _evict(self, outcome: Outcome) -> None:
        excess = len(self._devices) - self.limits.most_devices
        if excess > 0:
            records = self._devices.records
            spare = (records["version"] != 0) & ~records["named"]
            spare[outcome.slots] = False
            slots = np.flatnonzero(spare)
            # A hundredth more than must go, so that this search is rare.
            count = excess + self.limits.most_devices // 100
            if count < len(slots):
                slots = slots[np.argpartition(records["clock"]["arrival_ms"][slots], count)[:count]]
            outcome.counts["evicted"] += len(slots)
            self._lose(slots, outcome)

    def _lose(self, slots: Int64s, outcome: Outcome) -> None:
        records = self._devices.records
        devices = [self._devices.names[slot] for slot in slots.tolist()]
        outcome.left += zip(devices, records["partition"][slots].tolist(), strict=True)
        times_ms = records["clock"]["time_ms"][slots].tolist()
        for lost in zones.lose(records["place"], slots, self._shapes):
            outcome.events.append(self._event(devices[lost.row], times_ms[lost.row], lost))
        self._devices.remove(slots)

    def _event(self, device: str, time_ms: int, crossing: zones.Crossing) -> Event:
        kind, zone = zones.EVENT_TYPES[crossing.type], self._zone_labels[crossing.zone]
        floor = self._floors.label_of_key.get(crossing.floor_key, "")
        identity = hashlib.blake2b(msgspec.json.encode([kind, device, time_ms, floor, zone]), digest_size=12)
        x, y = round(crossing.x, 3), round(crossing.y, 3)
        return Event(identity.hexdigest(), kind, device, time_ms, zone, floor, x, y)

    def _carry_over(self, slots: Int64s) -> None:
        """Renumbers the state that another model made."""
        records = self._devices.records
        slots = slots[records["model_key"][slots] != self._model_key]
        floor = self._floors.numbers(records["place"]["floor_key"][slots])
        records["track"]["floor"][slots] = floor
        records["track"][slots[floor < 0]] = np.zeros((), tracker.TRACK)
        records["model_key"][slots] = self._model_key
        for slot in slots.tolist():
            self._devices.recent[slot] = b""
