"""Keeps the engine's memory and the snapshots in Redis in step, so that each record is applied once.

Memory is a cache of Redis. Every write names the version of each partition that it builds on, and Redis
refuses it if another worker has written since. That fences off a worker whose partitions were reassigned.
"""

import logging
import secrets
import zlib
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterable, Mapping
from operator import attrgetter

from msgspec.structs import replace

from radiofix.engine.engine import Engine, Outcome
from radiofix.kafka.records import Record
from radiofix.store.writer import Checkpoint, NewestFixes, PartitionWrite, Writer, WriteResult
from radiofix.stream.consumer import Assignment, Fetch
from radiofix.stream.forgotten import ForgottenDevices

log = logging.getLogger(__name__)

_SNAPSHOTS_AT_ONCE = 5_000
_GRACE_MS = 15_000

Writes = dict[int, PartitionWrite]
# Given a partition and an offset: the partition's end offset, and the record at that offset if there is one.
Probe = Callable[[int, int], Awaitable[tuple[int, Record | None]]]


class State:
    def __init__(self, engine: Engine, writer: Writer, forgotten: ForgottenDevices, probe: Probe) -> None:
        self.writer, self.forgotten = writer, forgotten
        self._engine, self._probe = engine, probe
        self._name = secrets.token_hex(6)
        self._assignment: Assignment | None = None  # the last that was checked against Redis
        self._checkpoints: dict[int, Checkpoint] = {}
        self._obsolete: dict[int, list[str]] = {}  # snapshots to delete with the next write
        self._replayed_to: dict[int, int] = {}  # in a log that is known to be the checkpoint's

    async def take_over(self, assignment: Assignment) -> bool:
        """Makes memory hold the assigned partitions alone. False if it did already.

        Those that no other worker wrote to are kept, and the others loaded.
        """
        if assignment is self._assignment:
            return False
        await self.learn_forgotten()
        stored, held = await self.writer.progress(assignment.partitions), self._checkpoints
        self._drop([p for p in held if p not in stored or stored[p].version > held[p].version])
        for partition in stored.keys() - held.keys():
            obsolete = []
            async for page in self.writer.snapshots(partition):
                obsolete += self._engine.restore(partition, page)
            held[partition] = stored[partition]
            if obsolete:
                self._obsolete[partition] = obsolete
        for partition, timeline in assignment.timelines.items():
            if held[partition].digest and held[partition].caught_up_ms < assignment.watched_since_ms:
                timeline.caught_up_ms = max(timeline.caught_up_ms, held[partition].caught_up_ms)
        self._assignment, self._replayed_to = assignment, {}
        return True

    async def unapplied(self, fetch: Fetch) -> dict[int, list[Record]]:
        """Of each partition that has any, the records that its snapshots do not yet include."""
        fresh = {}
        for partition, records in fetch.records.items():
            checkpoint = self._checkpoints[partition]
            applied = bisect_right(records, checkpoint.offset, key=attrgetter("offset"))
            if applied and not await self._is_same_log(partition, records[:applied]):
                log.warning("The topic was made anew: partition %d is read from its start.", partition)
                self._checkpoints[partition], applied = Checkpoint(checkpoint.version), 0
            if applied < len(records):
                fresh[partition] = records[applied:]
                self._replayed_to.pop(partition, None)
        return fresh

    async def _is_same_log(self, partition: int, replayed: list[Record]) -> bool:
        """Offsets outlive a topic that is made anew. The last record applied tells one log from another."""
        checkpoint, last = self._checkpoints[partition], replayed[-1]
        same = replayed[0].offset > self._replayed_to.get(partition, checkpoint.offset)
        if not same:
            at_hand = last.offset == checkpoint.offset
            end, record = (
                (last.offset + 1, last) if at_hand else await self._probe(partition, checkpoint.offset)
            )
            same = end > checkpoint.offset and (record is None or checkpoint.digest in (0, _digest(record)))
        self._replayed_to[partition] = last.offset if same else checkpoint.offset
        return same

    def writes(self, outcome: Outcome, applied: Mapping[int, list[Record]]) -> Writes:
        """What to store of an outcome. Call it before anything else changes the engine."""
        writes: Writes = {}
        for partition in {*applied, *outcome.partitions.tolist()}:
            self._change(writes, partition, applied[partition][-1] if partition in applied else None)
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

    def expire(self, assignment: Assignment, writes: Writes) -> Outcome:
        """Loses the silent devices. Every partition joins `writes`, so that its snapshots do not expire.

        Silence is judged up to when a partition was last caught up with, so neither a backlog nor a
        producer's clock causes it. After a start or an outage, devices first get a while to be heard.
        """
        since_ms = assignment.watched_since_ms + min(_GRACE_MS, self._engine.limits.silence_ms)
        clocks = {p: each.caught_up_ms for p, each in assignment.timelines.items()}
        lost = self._engine.expire({p: at_ms for p, at_ms in clocks.items() if at_ms >= since_ms})
        for device, partition in lost.left:
            self._change(writes, partition).deleted.append(device)
        for partition, checkpoint in self._checkpoints.items():
            writes.setdefault(partition, PartitionWrite(checkpoint))
        return lost

    def _change(self, writes: Writes, partition: int, last: Record | None = None) -> PartitionWrite:
        if partition not in writes:
            before = self._checkpoints[partition]
            after = replace(before, version=before.version + 1, writer=self._name)
            if last and self._assignment:
                caught_up_ms = self._assignment.timelines[partition].caught_up_ms
                after = Checkpoint(after.version, last.offset, caught_up_ms, self._name, _digest(last))
            writes[partition] = PartitionWrite(before, after)
        return writes[partition]

    async def store(self, writes: Writes, fixes: NewestFixes) -> WriteResult | None:
        """None if Redis refused. Memory has then let go of these partitions: take over, and process anew."""
        result = await self._write(writes, fixes)
        emptied = result.emptied if result else ()
        if emptied:
            log.warning("Redis has lost data. Storing the state of partitions %s again.", sorted(emptied))
        while emptied and not await self._store_all_snapshots(emptied):
            pass
        return result

    async def _write(self, writes: Writes, fixes: NewestFixes) -> WriteResult | None:
        while (
            result := await self.writer.write(writes, fixes, self.forgotten.newest_ms)
        ).verdict == "forgotten":
            news = await self.learn_forgotten()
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
        whole, forgotten_ms = self._engine.holding(partitions), self.forgotten.newest_ms
        for first in range(0, len(whole.changed), _SNAPSHOTS_AT_ONCE):
            rows = slice(first, first + _SNAPSHOTS_AT_ONCE)
            some = Outcome(
                changed=whole.changed[rows], partitions=whole.partitions[rows], slots=whole.slots[rows]
            )
            result = await self._write(self.writes(some, {}), NewestFixes())
            if result is None or result.emptied or self.forgotten.newest_ms != forgotten_ms:
                return False
        return True

    async def learn_forgotten(self) -> dict[str, int]:
        news = await self.forgotten.refresh()
        self._engine.forget(news)
        return news

    def _drop(self, partitions: list[int]) -> None:
        self._engine.drop(partitions)
        for partition in partitions:
            del self._checkpoints[partition]
            self._obsolete.pop(partition, None)


def _digest(record: Record) -> int:
    """Never 0."""
    return 1 + zlib.crc32(record.value or b"", zlib.crc32(b"%d %b" % (record.timestamp, record.key or b"")))
