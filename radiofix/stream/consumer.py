"""One member of the consumer group: whole fetches, their pace, commits, lag and the watchdog."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NoReturn

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from radiofix.errors import RadiofixError
from radiofix.kafka.arrivals import EndOffset, Timeline
from radiofix.kafka.connection import start_client
from radiofix.kafka.consumer import new_consumer
from radiofix.kafka.reader import read_one
from radiofix.kafka.records import Record
from radiofix.kafka.registry import REGISTRY, Registry
from radiofix.service.clock import now_ms
from radiofix.service.status import DEPENDENCIES, Status
from radiofix.service.tasks import pause
from radiofix.settings import Settings

TICK_S = 1.0
IDLE_WAIT_MS = 500
_LINGER_MS, _LINGER_BYTES = 1, 256 << 10
_STEADY_MS = 30  # after this long with no record, traffic is light again
_BATCH_S = 0.2  # heartbeats, metrics and signals wait while a batch is worked on
_FEWEST_RECORDS, _MOST_RECORDS = 32, 8192
_ANSWER_S = 5.0
_STALL_S = 60.0
_JOINING_S = 600.0  # with the loading of the partitions' state

_OPTIONS = {
    "session_timeout_ms": 6_000,  # a crashed worker's partitions move this long after its last heartbeat
    "heartbeat_interval_ms": 1_000,
    "max_poll_interval_ms": 30_000,  # and those of one that alone is cut off from Redis, after this long
    "rebalance_timeout_ms": 20_000,
    "request_timeout_ms": 30_000,
    "metadata_max_age_ms": 5_000,  # new partitions are found this soon
}


@dataclass(eq=False)
class Assignment:
    """The partitions held between two rebalances, and how far each has got."""

    partitions: frozenset[int]
    revoked: bool = False
    done: dict[int, int] = field(default_factory=dict)  # the next offset to process
    committed: dict[int, tuple[int, str]] = field(default_factory=dict)
    lag: dict[int, int] = field(default_factory=dict)
    watched_since_ms: int = field(default_factory=now_ms)  # with no outage, freeze or step of our clock
    measured_ms: int = field(default_factory=now_ms)

    @cached_property
    def timelines(self) -> dict[int, Timeline]:
        return {partition: Timeline() for partition in self.partitions}


@dataclass(eq=False)
class Fetch:
    """What one poll brought, by partition. Once a second there is a `tick`, with records or without."""

    assignment: Assignment
    records: dict[int, list[Record]] = field(repr=False)
    tick: bool
    finished: bool = False  # the agent sets it once Redis has the results; only then are offsets committed


class GroupConsumer:
    def __init__(
        self,
        settings: Settings,
        status: Status,
        idle_wait_ms: int = IDLE_WAIT_MS,
        commit_metadata: Callable[[], str] = str,
    ) -> None:
        self.topic, self.group = settings.scans_topic, settings.group
        self.assignment = Assignment(frozenset(), revoked=True)
        self._commit_metadata = commit_metadata
        self._settings, self._status, self._idle_wait_ms = settings, status, idle_wait_ms
        self._registry = Registry(settings)
        self._kafka: Any = None
        self._in_flight: Fetch | None = None
        self._assigned = asyncio.Event()
        self._lingering = False
        self._most_records = 8 * _FEWEST_RECORDS
        self._next_tick = self._fetched_at = self._moved_at = time.monotonic()

    async def start(self) -> None:
        kafka = new_consumer(
            self._settings, group_id=self.group, fetch_max_wait_ms=self._idle_wait_ms, **_OPTIONS
        )
        try:
            await start_client(kafka, self._settings)
        except BaseException:
            await kafka.stop()
            raise
        self._kafka = kafka

    async def stop(self) -> None:
        """Leaves the group, so that the others need not wait to take over."""
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(self._kafka.stop(), _ANSWER_S)

    def subscribe(self, listener: ConsumerRebalanceListener) -> None:
        self._kafka.subscribe([self.topic], listener=listener)

    def assign(self, partitions: frozenset[int]) -> None:
        self.assignment = Assignment(partitions)
        self._assigned.set()
        self._next_tick = self._moved_at = time.monotonic()

    def revoke(self) -> None:
        self.assignment.revoked, self._status.working = True, False

    async def fetch(self) -> Fetch:
        """Waits for records or for the next tick. Call `finish` before the next."""
        while True:
            began = time.monotonic()
            wait_ms = _STEADY_MS if self._lingering else max(0.0, 1000 * (self._next_tick - began))
            try:
                polled = await self._kafka.getmany(timeout_ms=wait_ms, max_records=self._most_records)
            except KafkaError as error:
                self._give_up(error)
            now = self._fetched_at = time.monotonic()
            self._linger(bool(polled) and (self._lingering or now - began < _LINGER_MS / 1000))
            if tick := now >= self._next_tick:
                self._next_tick = now + TICK_S
            if polled or tick:
                records = {source.partition: records for source, records in polled.items()}
                fetch = self._in_flight = Fetch(self.assignment, records, tick)
                every = [record for own in records.values() for record in own]
                await self._status.retry(REGISTRY, "decoding", partial(self._registry.unwrap, every))
                return fetch

    def finish(self, fetch: Fetch) -> None:
        """Notes a fetch that the agent is through with, and sizes the next by how long it took."""
        if not fetch.finished:
            return
        self._in_flight = None
        fetch.assignment.done |= {p: records[-1].offset + 1 for p, records in fetch.records.items()}
        if count := sum(map(len, fetch.records.values())):
            self._moved_at = time.monotonic()
            affordable = int(count * _BATCH_S / (self._moved_at - self._fetched_at + 1e-6))
            if count == self._most_records or affordable < count:
                self._most_records = min(max(affordable, count // 2, _FEWEST_RECORDS), _MOST_RECORDS)

    def _linger(self, lingering: bool) -> None:
        """A fetch costs the same whatever it holds, so in steady traffic the broker gathers records a while.

        In light traffic it answers at the first record. aiokafka has no public way to change these two.
        """
        self._lingering, fetcher = lingering, self._kafka._fetcher
        fetcher._fetch_min_bytes = _LINGER_BYTES if lingering else 1
        fetcher._fetch_max_wait_ms = _LINGER_MS if lingering else self._idle_wait_ms

    async def commit(self) -> None:
        """A failed commit is harmless: the records are read again, and skipped by the offsets in Redis."""
        assignment, metadata = self.assignment, self._commit_metadata()
        due = {p: (offset, metadata) for p, offset in assignment.done.items()}
        if fresh := dict(due.items() - assignment.committed.items()):
            offsets = {TopicPartition(self.topic, number): commit for number, commit in fresh.items()}
            with suppress(KafkaError, TimeoutError):
                async with asyncio.timeout(_ANSWER_S):
                    await self._kafka.commit(offsets)
                assignment.committed |= fresh

    async def watchdog(self) -> NoReturn:
        """Measures lag for ever. Raises when the worker would otherwise live on without working."""
        while True:
            try:
                self._kafka._coordinator.check_errors()  # before the first assignment, nothing polls
            except KafkaError as error:
                self._give_up(error)
            try:
                async with asyncio.timeout(_ANSWER_S):
                    await self._measure(self.assignment)
            except (KafkaError, TimeoutError):
                trouble = f"Kafka at {self._settings.kafka} does not answer, or has no topic {self.topic}."
                self._status.down("kafka", "reading", trouble)
            else:
                self._status.up("kafka", "reading")
            self._check_moving()
            await pause(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_S):
                    await self._assigned.wait()
            self._assigned.clear()

    async def probe(self, partition: int, offset: int) -> tuple[int, Record | None]:
        """A partition's end offset, and its record at this offset. It waits while Kafka is down."""
        read = partial(read_one, self._settings, TopicPartition(self.topic, partition), offset)
        return await self._status.retry("kafka", "checking an offset", read)

    async def _measure(self, assignment: Assignment) -> None:
        """Notes the end offset of each partition held. A worker with none asks to know that Kafka is up."""
        sources = [TopicPartition(self.topic, number) for number in assignment.partitions or (0,)]
        asked_ms, ends, answered_ms = now_ms(), await self._kafka.end_offsets(sources), now_ms()
        if abs(answered_ms - assignment.measured_ms) > 1000 * _ANSWER_S:
            assignment.watched_since_ms = answered_ms
        assignment.measured_ms = answered_ms
        for source, end in ends.items():
            with suppress(IllegalStateError):  # not assigned
                position, number = await self._kafka.position(source), source.partition
                if assignment.revoked or number not in assignment.partitions:
                    continue
                # Unlike the last record's offset, the position passes markers and aborted transactions.
                waiting = self._in_flight.records.get(number) if self._in_flight else None
                done = assignment.done[number] = min(waiting[0].offset, position) if waiting else position
                assignment.lag[number] = max(0, end - done)
                assignment.timelines[number].note(EndOffset(end, answered_ms, asked_ms), done)

    def _check_moving(self) -> None:
        now = time.monotonic()
        if held_up := now - self._fetched_at > 2 * TICK_S:
            self._linger(False)
        limit_s = _STALL_S if self._status.working else _JOINING_S
        has_work = held_up or any(self.assignment.lag.values())
        if not (has_work and all(map(self._status.is_up, (*DEPENDENCIES, REGISTRY)))):
            self._moved_at = now
        elif now - self._moved_at > limit_s:
            raise RadiofixError(
                f"Kafka and Redis answer, but reading {self.topic} has stood still for {limit_s:.0f} s. "
                "Start the worker again; no scan is lost."
            )

    def _give_up(self, error: KafkaError) -> NoReturn:
        raise RadiofixError(
            f"Kafka will not let group {self.group} read {self.topic}: {error}. The worker needs the right "
            "to read both, and no other kind of consumer may be in the group."
        ) from None
