"""Forwards a topic as scans in each device's time order, and commits only what it has forwarded."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError

from radiofix.errors import RadiofixError
from radiofix.ingest.buffer import Elements, ReorderBuffer, Watermark, hashes
from radiofix.ingest.operators import Merging, Rekeying
from radiofix.ingest.shards import ShardAssignor, Shards
from radiofix.ingest.sink import LARGEST_BYTES, TOO_LARGE, Sink
from radiofix.ingest.watermarks import Watermarks
from radiofix.kafka.connection import start_client
from radiofix.kafka.consumer import new_consumer
from radiofix.kafka.reader import explain_faults, timestamps_ms
from radiofix.kafka.records import Record
from radiofix.kafka.registry import REGISTRY, Registry
from radiofix.kafka.rejects import Refused, refused_records
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.wire import Reject

_ROUND_S = 0.1  # a round costs the same however little it carries
_COMMIT_S = 1.0
_log = logging.getLogger(__name__)


class Route(NamedTuple):
    source: str
    target: str
    group: str
    new_operator: Callable[[], Merging | Rekeying]


class Relay(ConsumerRebalanceListener):
    def __init__(self, route: Route, wait_ms: int, sink: Sink) -> None:
        self._route, self._source = route, route.source
        self._wait_ms = wait_ms
        self._sink, self._metrics = sink, sink.metrics
        self._assignor = ShardAssignor()
        self._joined = False
        self._busy = asyncio.Lock()  # so that partitions are given up only between rounds
        self._reset()
        sink.metrics.checks[route.source] = lambda: self._joined

    def _reset(self) -> None:
        self._operator = self._route.new_operator()
        self._buffer = ReorderBuffer(self._operator.merge_ms)
        self._watermarks = Watermarks(self._operator.merge_ms + self._wait_ms)
        self._shards: Shards | None = None  # None while this process has none
        self._read: dict[int, int] = {}  # the next offset of each partition
        self._committed: dict[TopicPartition, Any] = {}
        self._metrics.lag.labels(self._source).set(0)
        self._metrics.held.labels(self._source).set(0)

    async def run(self, settings: Settings, stop: asyncio.Event) -> None:
        self._registry = Registry(settings)
        self._consumer = new_consumer(
            settings,
            group_id=self._route.group,
            partition_assignment_strategy=[self._assignor],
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
            raise RadiofixError(
                f"Cannot read {self._source} as group {self._route.group}: {error}"
            ) from error
        finally:
            self._shards = None  # a round may have been cut short, so a late rebalance must commit nothing
            await self._consumer.stop()

    async def _rounds(self, stop: asyncio.Event) -> None:
        commit_s = 0.0
        while not stop.is_set():
            started_s = time.monotonic()
            skipped = self._watermarks.to_skip(self._buffer.size)
            wanted = [each for each in self._consumer.assignment() if each.partition not in skipped]
            fetched = await self._consumer.getmany(*wanted if skipped else (), timeout_ms=_ROUND_S * 1000)
            async with self._busy:
                if shards := self._shards:
                    await self._take(list(chain.from_iterable(fetched.values())), shards)
                    await self._forward(self._watermarks.current(started_s, self._buffer.size))
                    if started_s >= commit_s:
                        commit_s = started_s + _COMMIT_S
                        await self._commit(shards)
            if self._watermarks.caught_up:
                await asyncio.sleep(started_s + _ROUND_S - time.monotonic())

    async def on_partitions_assigned(self, assigned: Any) -> None:
        if assigned:
            # Only this private method gives an offset's metadata.
            ask = partial(self._consumer._coordinator.fetch_committed_offsets, assigned)
            committed = {each.partition: offset for each, offset in (await self._sink.retry(ask)).items()}
            owned = np.arange(len(assigned)) % self._assignor.members == self._assignor.rank
            self._shards = Shards(owned, committed)
            self._read = self._shards.first_offsets()
            for each in assigned:
                self._consumer.seek(each, self._read[each.partition])
            _log.info("Reading %s, for %d of its %d shards.", self._source, owned.sum(), len(owned))
        else:
            _log.info("Standing by: other processes have every shard of %s.", self._source)
        self._joined = True

    async def on_partitions_revoked(self, revoked: Any) -> None:
        async with self._busy:
            self._joined = False
            if self._shards:
                if self._watermarks.caught_up:  # else what is held is ahead of what is unread: read it again
                    await self._forward(Watermark())
                await self._commit(self._shards)
            self._reset()

    async def _take(self, records: list[Record], shards: Shards) -> None:
        lags, seen_ms = await self._note_positions(shards)
        if records:
            await self._sink.retry(partial(self._registry.unwrap, records), REGISTRY)
            await self._sink.retry(partial(self._sink.reject, self._hold(records, shards)))
        self._watermarks.note_lags(lags, time.monotonic(), seen_ms)
        self._metrics.lag.labels(self._source).set(sum(filter(None, lags.values())))

    async def _note_positions(self, shards: Shards) -> tuple[dict[int, int | None], dict[int, int]]:
        """Each partition's unread messages, None where that is not known yet, and when Kafka said so."""
        lags: dict[int, int | None] = {}
        seen_ms = {}
        for each in self._consumer.assignment():
            lags[each.partition] = None
            # Once a fetch has answered, the position is known, and asking for it does not wait.
            if (end := self._consumer.last_stable_offset(each)) is not None:
                position = await self._consumer.position(each)
                if position < self._read[each.partition]:  # the topic was made again
                    shards.restart(each.partition)
                self._read[each.partition], lags[each.partition] = position, max(end - position, 0)
                seen_ms[each.partition] = self._consumer.last_poll_timestamp(each) or 0
        return lags, seen_ms

    def _hold(self, records: list[Record], shards: Shards) -> list[Refused]:
        """Puts this process's part of the records into the buffer, and returns its part of the rejects."""
        messages = [record.value or b"" for record in records]
        partition = np.array([record.partition for record in records])
        offset = np.array([record.offset for record in records])
        known = np.array([record.arrival_known for record in records])
        arrival_ms = self._watermarks.arrivals(partition, timestamps_ms(records), known)
        decoded = self._operator.decoder.decode(messages, arrival_ms, now_ms())
        explain_faults(records, decoded.rejects)
        for each in np.unique(partition).tolist():
            own = partition[decoded.rows] == each
            self._watermarks.advance(
                each, decoded.scans.time_ms[own], decoded.arrival_ms[own], time.monotonic()
            )

        unpacked = self._operator.unpack(decoded, messages)
        row = decoded.rows[unpacked.message]
        shard = shards.of(unpacked.devices)[unpacked.device]
        ours = np.flatnonzero(shards.is_ours(shard, partition[row], offset[row]))
        if isinstance(self._operator, Merging):
            self._metrics.readings.inc(len(ours))
        ours = ours[self._sink.admits(unpacked.devices, unpacked.device[ours])]
        too_large = unpacked.sizes[unpacked.message[ours]] > LARGEST_BYTES
        oversized = [Reject(at, *TOO_LARGE) for at in row[ours[too_large]]]
        ours = ours[~too_large]
        message, device, due_ms = unpacked.message[ours], unpacked.device[ours], unpacked.due_ms[ours]
        elements = Elements(
            device=unpacked.devices[device],
            value=unpacked.values[message],
            device_hash=hashes(unpacked.devices)[device],
            value_hash=hashes(unpacked.values)[message],
            rssi_dbm=unpacked.rssi_dbm[ours],
            time_ms=unpacked.time_ms[ours],
            arrival_ms=decoded.arrival_ms[message],
            due_ms=due_ms,
            fetched_s=time.monotonic() + np.maximum(due_ms - now_ms(), 0) / 1000,
            partition=partition[row[ours]],
            offset=offset[row[ours]],
            size=unpacked.sizes[message],
        )
        self._buffer.add(elements)
        self._metrics.held.labels(self._source).set(len(self._buffer))

        answers_for = shards.is_ours(partition, partition, offset)  # whoever has its partition's shard
        self._metrics.messages.labels(self._source).inc(int(answers_for.sum()))
        self._metrics.wrong_clocks.inc(decoded.wrong_clocks)
        return refused_records(records, [it for it in decoded.rejects if answers_for[it.row]] + oversized)

    async def _forward(self, watermark: Watermark) -> None:
        if released := self._buffer.release(watermark):
            records = self._operator.pack(released)
            await self._sink.retry(partial(self._sink.send, self._route.target, records))
            self._metrics.scans.inc(len(records.keys))
        self._metrics.held.labels(self._source).set(len(self._buffer))

    async def _commit(self, shards: Shards) -> None:
        offsets = shards.commits(self._source, self._read | self._buffer.first_offsets())
        if offsets != self._committed:
            try:
                await self._consumer.commit(offsets)
                self._committed = offsets
            except KafkaError as error:  # the next commit covers these too; at worst they are read again
                _log.warning("Could not commit %s (%s).", self._source, type(error).__name__)
