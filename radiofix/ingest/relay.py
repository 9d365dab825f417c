"""Forwards a whole topic as scans in each device's time order, and commits only what it has forwarded."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from aiokafka.errors import KafkaError

from radiofix.errors import RadiofixError
from radiofix.ingest.buffer import Elements, ReorderBuffer, Watermark
from radiofix.ingest.operators import Merging, Rekeying
from radiofix.ingest.sink import LARGEST_BYTES, TOO_LARGE, Sink
from radiofix.ingest.watermarks import Watermarks
from radiofix.kafka.connection import client_arguments, start_client
from radiofix.kafka.reader import decode_records
from radiofix.kafka.rejects import Refused
from radiofix.settings import Settings
from radiofix.signals.wire import Reject

_ROUND_S = 0.1  # a round costs the same however little it carries
_COMMIT_S = 1.0
_log = logging.getLogger(__name__)

Operator = Merging | Rekeying


class _AllToOne(RoundRobinPartitionAssignor):
    """A device's readings may be on any partition, so one member takes them all and the rest stand by."""

    name = "radiofix-all-to-one"

    @classmethod
    def assign(cls, cluster: Any, members: Mapping[str, Any]) -> dict[str, Any]:
        chosen = min(members)
        nothing = ConsumerProtocolMemberAssignment(cls.version, [], b"")
        return dict.fromkeys(members, nothing) | super().assign(cluster, {chosen: members[chosen]})


class Relay(ConsumerRebalanceListener):
    def __init__(
        self, source: str, target: str, new_operator: Callable[[], Operator], wait_ms: int, sink: Sink
    ) -> None:
        self._source = source
        self._target = target
        self._new_operator = new_operator
        self._wait_ms = wait_ms
        self._sink = sink
        self._metrics = sink.metrics
        self._joined = False
        self._busy = asyncio.Lock()  # so that partitions are given up only between rounds
        self._reset()
        sink.metrics.checks[source] = lambda: self._joined

    def _reset(self) -> None:
        self._operator = self._new_operator()
        self._buffer = ReorderBuffer(self._operator.merge_ms)
        self._watermarks = Watermarks(self._operator.merge_ms + self._wait_ms)
        self._read: dict[int, int] = {}  # the next offset of each partition that has given us something
        self._committed: dict[TopicPartition, int] = {}
        self._metrics.lag.labels(self._source).set(0)
        self._metrics.held.labels(self._source).set(0)

    async def run(self, settings: Settings, group: str, stop: asyncio.Event) -> None:
        self._consumer = AIOKafkaConsumer(
            **client_arguments(settings),
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            partition_assignment_strategy=[_AllToOne],
            max_partition_fetch_bytes=256 << 10,
            fetch_max_wait_ms=100,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1_000,
            metadata_max_age_ms=30_000,  # to notice added partitions
        )
        try:
            self._consumer.subscribe([self._source], listener=self)
            await start_client(self._consumer, settings)
            await self._rounds(stop)
            await self.on_partitions_revoked(())
        except KafkaError as error:
            raise RadiofixError(f"Cannot read {self._source} as group {group}: {error}") from error
        finally:
            await self._consumer.stop()

    async def _rounds(self, stop: asyncio.Event) -> None:
        commit_s = 0.0
        while not stop.is_set():
            started_s = time.monotonic()
            skipped = self._watermarks.to_skip(self._buffer.size)
            wanted = [each for each in self._consumer.assignment() if each.partition not in skipped]
            fetched = await self._consumer.getmany(*wanted if skipped else (), timeout_ms=_ROUND_S * 1000)
            async with self._busy:
                await self._note_lags()
                refused = self._hold(fetched) if fetched else []
                await self._sink.retry(partial(self._sink.reject, refused))
                await self._forward(self._watermarks.current(started_s, self._buffer.size))
                if started_s >= commit_s:
                    commit_s = started_s + _COMMIT_S
                    await self._commit()
            if self._watermarks.caught_up:
                await asyncio.sleep(started_s + _ROUND_S - time.monotonic())

    async def on_partitions_assigned(self, assigned: Any) -> None:
        self._joined = True
        _log.info("Reading %s." if assigned else "Standing by: another ingest reads %s.", self._source)

    async def on_partitions_revoked(self, revoked: Any) -> None:
        async with self._busy:
            self._joined = False
            if self._watermarks.caught_up:  # else what is held is ahead of what is unread, and is read again
                await self._forward(Watermark())
            await self._commit()
            self._reset()

    async def _note_lags(self) -> None:
        lags: dict[int, int | None] = {}
        for each in self._consumer.assignment():
            end = self._consumer.last_stable_offset(each)
            # Once a fetch has answered, the position is known, and asking for it does not wait.
            lags[each.partition] = None if end is None else max(end - await self._consumer.position(each), 0)
        self._watermarks.note_lags(lags, time.monotonic())
        self._metrics.lag.labels(self._source).set(sum(filter(None, lags.values())))

    def _hold(self, fetched: Mapping[TopicPartition, list[ConsumerRecord]]) -> list[Refused]:
        records = list(chain.from_iterable(fetched.values()))
        messages = [record.value or b"" for record in records]
        partition = np.repeat([each.partition for each in fetched], list(map(len, fetched.values())))
        offset = np.array([record.offset for record in records])
        decoded = decode_records(records, self._operator.decoder)
        self._metrics.messages.labels(self._source).inc(len(records))
        self._metrics.wrong_clocks.inc(decoded.wrong_clocks)

        now_s, time_ms, arrival_ms = time.monotonic(), decoded.scans.time_ms, decoded.arrival_ms
        for each, of_partition in fetched.items():
            self._read[each.partition] = of_partition[-1].offset + 1
            own = partition[decoded.rows] == each.partition
            self._watermarks.advance(each.partition, time_ms[own], arrival_ms[own], now_s)

        scan, device, value, rssi_dbm, size = self._operator.unpack(decoded, messages)
        row = decoded.rows[scan]
        elements = Elements(
            device=device,
            value=value,
            device_hash=np.fromiter(map(hash, device), np.int64, len(row)),
            value_hash=np.fromiter(map(hash, value), np.int64, len(row)),
            rssi_dbm=rssi_dbm,
            time_ms=time_ms[scan],
            arrival_ms=arrival_ms[scan],
            fetched_s=np.full(len(row), now_s),
            partition=partition[row],
            offset=offset[row],
            size=size,
        )
        kept = self._sink.admits(device)
        too_large = kept & (size > LARGEST_BYTES)
        rejects = decoded.rejects + [Reject(at, *TOO_LARGE) for at in row[too_large]]
        kept &= ~too_large
        self._buffer.add(elements if kept.all() else elements.take(kept))
        return [
            Refused(reason, detail, messages[at], self._source, records[at].partition, records[at].offset)
            for at, reason, detail in rejects
        ]

    async def _forward(self, watermark: Watermark) -> None:
        if released := self._buffer.release(watermark):
            records = self._operator.pack(released)
            await self._sink.retry(partial(self._sink.send, self._target, records))
            self._metrics.scans.inc(len(records.keys))
        self._metrics.held.labels(self._source).set(len(self._buffer))

    async def _commit(self) -> None:
        first_unsent = self._read | self._buffer.first_offsets()
        offsets = {TopicPartition(self._source, partition): at for partition, at in first_unsent.items()}
        if offsets != self._committed:
            try:
                await self._consumer.commit(offsets)
                self._committed = offsets
            except KafkaError as error:  # the next commit covers these too; at worst they are read again
                _log.warning("Could not commit %s (%s).", self._source, type(error).__name__)
