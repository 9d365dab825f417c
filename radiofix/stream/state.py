"""Keeps the engine's memory and the snapshots in Redis in step, so that each record is applied once.

Memory is a cache of Redis. Every write names the version of each partition that it builds on, and Redis
refuses it if another worker has written since. That fences off a worker whose partitions were reassigned.
"""

import logging
import secrets
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from radiofix.engine.engine import Engine, Outcome
from radiofix.engine.fixes import Event
from radiofix.kafka.reader import timestamps_ms
from radiofix.kafka.records import Record
from radiofix.service.clock import now_ms
from radiofix.signals.arrays import Bools, Int64s, Texts
from radiofix.signals.wire import is_sane
from radiofix.store.forget import FORGOTTEN_FOR_MS
from radiofix.store.writer import Checkpoint, NewestFixes, PartitionWrite, Writer, WriteResult
from radiofix.stream.consumer import Assignment, Fetch

log = logging.getLogger(__name__)

_SNAPSHOTS_AT_ONCE = 5_000
_QUIET_MS = 3_000


@dataclass(frozen=True)
class Unapplied:
    """The n records of a fetch that are still to be applied, each partition's in order."""

    records: list[Record]
    partition: Int64s
    record_ms: Int64s
    reached: dict[int, tuple[int, int]]  # each partition's last offset and highest timestamp, once applied
    replayed: int  # how many were left out


class State:
    def __init__(
        self, engine: Engine, writer: Writer, ends: Callable[[list[int]], Awaitable[dict[int, int]]]
    ) -> None:
        """`ends` asks Kafka for the end offsets of some partitions."""
        self._engine, self._writer, self._ends = engine, writer, ends
        self._name = secrets.token_hex(6)
        self._assignment: Assignment | None = None  # the last that was checked against Redis
        self._checkpoints: dict[int, Checkpoint] = {}
        self._obsolete: dict[int, list[str]] = {}  # snapshots to delete with the next write
        self._newest_ms: dict[int, int] = {}  # each partition's highest credible timestamp
        self._busy_ms: dict[int, int] = {}  # when it last had records
        self._forgotten: dict[str, int] = {}  # oldest first
        self._forgotten_ms = 0

    async def take_over(self, assignment: Assignment) -> None:
        """Makes memory hold the assigned partitions alone. Those that no other worker wrote to are kept."""
        if assignment is self._assignment:
            return
        await self._learn_forgotten()
        stored = await self._writer.progress(assignment.partitions)
        self._drop(
            [
                p
                for p, held in self._checkpoints.items()
                if p not in stored or stored[p].version > held.version
            ]
        )
        for partition in stored.keys() - self._checkpoints.keys():
            obsolete = []
            async for page in self._writer.snapshots(partition):
                obsolete += self._engine.restore(partition, page)
            self._checkpoints[partition] = stored[partition]
            if obsolete:
                self._obsolete[partition] = obsolete
        self._assignment = assignment

    async def detect_recreated_topic(self, fetch: Fetch) -> None:
        """A recreated topic has a log shorter than the stored offset, or newer records at applied offsets."""
        new = [p for p, end in fetch.ends.items() if end <= self._checkpoints[p].offset]
        if new:  # or the fetch is old, and another worker has gone on since
            new = [p for p, end in (await self._ends(new)).items() if end <= self._checkpoints[p].offset]
        for partition, records in fetch.records.items():
            applied, newest_ms = (
                records[: self._applied(partition, records)],
                self._checkpoints[partition].record_ms,
            )
            if partition not in new and any((record.timestamp or 0) > newest_ms for record in applied):
                new.append(partition)
        if new:
            log.warning("The topic was made anew: partitions %s are read from their start.", sorted(new))
            self._checkpoints |= {
                partition: Checkpoint(self._checkpoints[partition].version) for partition in new
            }

    def unapplied(self, fetch: Fetch) -> Unapplied:
        fresh = {p: records[self._applied(p, records) :] for p, records in fetch.records.items()}
        records = [record for records in fresh.values() for record in records]
        counts = np.array([len(records) for records in fresh.values()], np.int64)
        record_ms = timestamps_ms(records)
        at_ms = now_ms()
        believed_ms = np.where(is_sane(record_ms, at_ms), record_ms, 0)
        self._busy_ms |= dict.fromkeys(fetch.records, at_ms)
        reached, first = {}, 0
        for partition, own in fresh.items():
            if own:
                held, rows = self._checkpoints[partition], slice(first, first := first + len(own))
                reached[partition] = own[-1].offset, max(int(record_ms[rows].max()), held.record_ms)
                newest_ms = int(believed_ms[rows].max())
                self._newest_ms[partition] = max(newest_ms, self._newest_ms.get(partition, 0))
        partition_of_each = np.repeat(np.array(list(fresh), np.int64), counts)
        replayed = sum(map(len, fetch.records.values())) - len(records)
        return Unapplied(records, partition_of_each, record_ms, reached, replayed)

    def _applied(self, partition: int, records: list[Record]) -> int:
        return bisect_right(records, self._checkpoints[partition].offset, key=attrgetter("offset"))

    def is_forgotten(self, devices: Texts, arrival_ms: Int64s) -> Bools | None:
        """Which scans arrived before their device was forgotten. None where none can have."""
        if not len(devices) or arrival_ms.min() > self._forgotten_ms:
            return None
        return arrival_ms <= np.array([self._forgotten.get(device, 0) for device in devices])

    def clocks(self, assignment: Assignment) -> dict[int, int]:
        """Each partition's time: that of its newest record, so that a backlog makes no device seem silent.

        The wall clock takes over once the partition has caught up and gone quiet. A source that is itself
        working off a backlog, and stamps its records as they were first made, does not go quiet.
        """
        quiet_ms = {
            p: at for p, at in assignment.caught_up_ms.items() if at > self._busy_ms.get(p, 0) + _QUIET_MS
        }
        return {p: max(self._newest_ms.get(p, 0), quiet_ms.get(p, 0)) for p in self._checkpoints}

    def writes(self, outcome: Outcome, reached: dict[int, tuple[int, int]]) -> dict[int, PartitionWrite]:
        """What to store of an outcome. Call it before anything else changes the engine."""
        writes: dict[int, PartitionWrite] = {}
        for partition in {*reached, *outcome.partitions.tolist()}:
            self._change(writes, partition, reached.get(partition))
        partitions, snapshots = outcome.partitions.tolist(), self._engine.snapshots(outcome)
        for partition, device, snapshot in zip(partitions, outcome.changed, snapshots, strict=True):
            write = writes[partition]
            write.kept.append(device)
            write.snapshots.append(snapshot)
        for device, partition in outcome.left:
            self._change(writes, partition).deleted.append(device)
        while self._obsolete:
            partition, obsolete = self._obsolete.popitem()
            write = self._change(writes, partition)
            write.deleted += set(obsolete).difference(write.kept)
        return writes

    def expire(self, assignment: Assignment, writes: dict[int, PartitionWrite]) -> list[Event]:
        """Loses the silent devices. Every partition joins `writes`, so that its snapshots do not expire."""
        lost = self._engine.expire(self.clocks(assignment))
        for device, partition in lost.left:
            self._change(writes, partition).deleted.append(device)
        for partition, checkpoint in self._checkpoints.items():
            writes.setdefault(partition, PartitionWrite(checkpoint))
        return lost.events

    def _change(
        self, writes: dict[int, PartitionWrite], partition: int, reached: tuple[int, int] | None = None
    ) -> PartitionWrite:
        if partition not in writes:
            held = self._checkpoints[partition]
            after = Checkpoint(held.version + 1, *(reached or (held.offset, held.record_ms)), self._name)
            writes[partition] = PartitionWrite(held, after)
        return writes[partition]

    async def store(self, writes: dict[int, PartitionWrite], fixes: NewestFixes) -> WriteResult | None:
        """None if Redis refused. Memory has then let go of these partitions: take over, and process anew."""
        result = await self._write(writes, fixes)
        emptied = result.emptied if result else ()
        if emptied:
            log.warning("Redis has lost data. Storing the state of partitions %s again.", sorted(emptied))
        while emptied and not await self._store_all_snapshots(emptied):
            pass
        return result

    async def _write(self, writes: dict[int, PartitionWrite], fixes: NewestFixes) -> WriteResult | None:
        while (result := await self._writer.write(writes, fixes, self._forgotten_ms)).verdict == "forgotten":
            news = await self._learn_forgotten()
            if any(not news.keys().isdisjoint(write.kept) for write in writes.values()):
                break
        if result.verdict in ("stale", "forgotten"):
            self._drop(list(writes))
            self._assignment = None
            return None
        self._checkpoints |= {partition: write.after for partition, write in writes.items() if write.after}
        return result

    async def _store_all_snapshots(self, partitions: Iterable[int]) -> bool:
        """False if another worker wrote, Redis lost data or a device was forgotten meanwhile: try again."""
        whole, forgotten_ms = self._engine.holding(partitions), self._forgotten_ms
        for first in range(0, len(whole.changed), _SNAPSHOTS_AT_ONCE):
            rows = slice(first, first + _SNAPSHOTS_AT_ONCE)
            some = Outcome(
                changed=whole.changed[rows], partitions=whole.partitions[rows], slots=whole.slots[rows]
            )
            result = await self._write(self.writes(some, {}), NewestFixes())
            if result is None or result.emptied or self._forgotten_ms != forgotten_ms:
                return False
        return True

    async def _learn_forgotten(self) -> dict[str, int]:
        news = await self._writer.forgotten(self._forgotten_ms)
        self._engine.forget(news)
        if news:
            self._forgotten_ms = max(news.values())
            oldest_ms = self._forgotten_ms - FORGOTTEN_FOR_MS
            self._forgotten = {device: at for device, at in self._forgotten.items() if at > oldest_ms} | news
        return news

    def _drop(self, partitions: list[int]) -> None:
        self._engine.drop(partitions)
        for partition in partitions:
            del self._checkpoints[partition]
            self._newest_ms.pop(partition, None)
            self._obsolete.pop(partition, None)
