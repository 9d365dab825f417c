"""The devices in memory: by slot, each has a record and its recent scans, which together are its snapshot."""

import zlib
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from radiofix.engine.admission import CLOCK
from radiofix.engine.tracker import TRACK
from radiofix.engine.zones import PLACE
from radiofix.signals.arrays import Int64s

RECORD = np.dtype(
    [
        ("version", np.uint32),  # 0 in a free slot
        ("model_key", np.uint32),  # whose AP and floor numbers the recent scans and the track hold
        ("partition", np.int32),
        ("named", np.bool_),
        ("clock", CLOCK),
        ("track", TRACK),
        ("place", PLACE),
    ],
    align=True,
)
# Follows the layout by itself. Raise the number when a field or `recent.py` changes only its meaning.
VERSION = zlib.crc32(f"1 {RECORD.descr}".encode())
_VERSION_BYTES = np.uint32(VERSION).tobytes()
_FIRST_SLOTS = 1024


class Devices:
    def __init__(self, named: Container[str]) -> None:
        self.slot_of: dict[str, int] = {}
        self.names: list[str] = []
        self.recent: list[bytes] = []
        self.records: NDArray[Any] = np.zeros(0, RECORD)
        self._named = named
        self._free: list[int] = []
        self._grow(_FIRST_SLOTS)

    def __len__(self) -> int:
        return len(self.slot_of)

    def slots(self, devices: Sequence[str]) -> Int64s:
        """The slot of each. A new device gets one whose `partition` is -1."""
        find = self.slot_of.get
        found = [find(device, -1) for device in devices]
        if -1 in found:
            new = [device for device in dict.fromkeys(devices) if device not in self.slot_of]
            self._add(new)
            found = [self.slot_of[device] for device in devices]
        return np.array(found, np.int64)

    def remove(self, slots: Int64s) -> None:
        self._bytes[slots] = 0
        for slot in slots.tolist():
            del self.slot_of[self.names[slot]]
            self.names[slot], self.recent[slot] = "", b""
            self._free.append(slot)

    def in_use(self) -> Int64s:
        return np.flatnonzero(self.records["version"])

    def snapshots(self, slots: Int64s) -> list[bytes]:
        records = self._bytes[slots].view(f"V{RECORD.itemsize}").ravel().tolist()
        return [record + self.recent[slot] for record, slot in zip(records, slots.tolist(), strict=True)]

    def restore(self, snapshots: Mapping[str, bytes]) -> tuple[Int64s, list[str]]:
        """The slots filled, and the devices left out: of another version, or fresher in memory."""
        usable = [device for device, snapshot in snapshots.items() if _readable(snapshot)]
        stored = np.frombuffer(b"".join(snapshots[device][: RECORD.itemsize] for device in usable), RECORD)
        slots = self.slots(usable)
        newer = stored["clock"]["arrival_ms"] >= self.records["clock"]["arrival_ms"][slots]
        slots, named = slots[newer], self.records["named"][slots[newer]]
        self._bytes[slots] = stored.view(np.uint8).reshape(-1, RECORD.itemsize)[newer]
        self.records["named"][slots] = named
        for slot in slots.tolist():
            self.recent[slot] = snapshots[self.names[slot]][RECORD.itemsize :]
        return slots, list(snapshots.keys() - {self.names[slot] for slot in slots.tolist()})

    def _add(self, devices: list[str]) -> None:
        if len(devices) > len(self._free):
            self._grow(max(len(devices), len(self.records) // 2))
        slots = [self._free.pop() for _ in devices]
        for device, slot in zip(devices, slots, strict=True):
            self.slot_of[device], self.names[slot] = slot, device
        self.records["version"][slots] = VERSION
        self.records["partition"][slots] = -1
        self.records["named"][slots] = [device in self._named for device in devices]

    def _grow(self, more: int) -> None:
        size = len(self.records)
        old = self.records.view(np.uint8)
        self.records = np.zeros(size + more, RECORD)
        self.records.view(np.uint8)[: len(old)] = old
        # Whole records move many times faster as bytes than field by field.
        self._bytes = self.records.view(np.uint8).reshape(-1, RECORD.itemsize)
        self.names += [""] * more
        self.recent += [b""] * more
        self._free += range(size + more - 1, size - 1, -1)


def _readable(snapshot: bytes) -> bool:
    return snapshot.startswith(_VERSION_BYTES) and len(snapshot) >= RECORD.itemsize
