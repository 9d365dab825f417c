"""The Faust agent: a fetch ► decode ► engine ► Kafka (events, rejects) ► Redis (fixes, state) ► commit."""

import asyncio
import logging
from collections.abc import AsyncIterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np
from aiokafka import AIOKafkaProducer

from radiofix.engine.engine import Engine, Outcome
from radiofix.engine.fixes import Fixes
from radiofix.kafka.producer import send_all
from radiofix.kafka.rejects import Refused, send_rejects
from radiofix.service.clock import now_ms
from radiofix.service.status import Status
from radiofix.settings import Settings
from radiofix.signals.wire import Decoded
from radiofix.store.writer import NewestFixes
from radiofix.stream.consumer import Assignment, Fetch
from radiofix.stream.metrics import Metrics, Stopwatch
from radiofix.stream.rollout import Loaded
from radiofix.stream.state import State, Unapplied

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        settings: Settings,
        loaded: Loaded,
        engine: Engine,
        state: State,
        producer: AIOKafkaProducer,
        status: Status,
        metrics: Metrics,
    ) -> None:
        self._settings, self._loaded, self._engine, self._state = settings, loaded, engine, state
        self._producer, self._status, self._metrics = producer, status, metrics

    def use(self, loaded: Loaded) -> None:
        """Safe at any await: from decoding to snapshots the agent has none."""
        self._loaded = loaded
        self._engine.use_model(loaded.model)

    async def locate(self, fetches: AsyncIterable[Fetch]) -> None:
        state, engine = self._state, self._engine
        async for fetch in fetches:
            # A second round is rare: another worker has written, or a device in the fetch was forgotten.
            while not (fetch.finished or fetch.assignment.revoked):
                await self._take_over(fetch.assignment)
                await state.notice_new_logs(fetch)
                watch = Stopwatch()
                with watch.stage("decode"):
                    records = state.unapplied(fetch)
                    decoded = self._decode(records)
                with watch.stage("engine"):
                    outcome = engine.process(
                        decoded.scans, decoded.arrival_ms, records.partition[decoded.rows]
                    )
                    self._loaded.watch.observe(decoded.scans, outcome.fixes)
                with watch.stage("encode"):
                    newest, parts = _newest(outcome.fixes, decoded), state.parts(outcome, records.reached)
                    if fetch.tick:
                        outcome.events += state.expire(fetch.assignment, parts)
                # Kafka first: once the state is stored, these records are never looked at again.
                with watch.stage("kafka"):
                    await self._send(outcome, decoded, records)
                with watch.stage("redis"):
                    answer = await state.store(parts, newest)
                if answer:
                    fetch.finished = True
                    outcome.counts["overtaken"] = answer.overtaken
                    self._count(records, decoded, outcome, watch)

    async def _take_over(self, assignment: Assignment) -> None:
        await self._state.take_over(assignment)
        if not (self._status.working or assignment.revoked):
            self._status.working = True
            held = ", ".join(map(str, sorted(assignment.partitions))) or "none (a spare)"
            log.info(
                "Ready. Partitions of %s: %s. Devices: %d.",
                self._settings.scans_topic,
                held,
                len(self._engine),
            )

    def _decode(self, records: Unapplied) -> Decoded:
        messages = [record.value for record in records.records]
        decoded = self._loaded.decoder.decode(messages, records.record_ms, now_ms())
        forgotten = self._state.is_forgotten(decoded.scans.device, decoded.arrival_ms)
        if forgotten is None or not forgotten.any():
            return decoded
        kept = np.flatnonzero(~forgotten)
        scans, rows, arrival_ms = decoded.scans.take(kept), decoded.rows[kept], decoded.arrival_ms[kept]
        return replace(decoded, scans=scans, rows=rows, arrival_ms=arrival_ms)

    async def _send(self, outcome: Outcome, decoded: Decoded, records: Unapplied) -> None:
        settings, sending = self._settings, []
        if events := outcome.events:
            messages = list(map(msgspec.json.encode, events))
            sending.append(self._send_by_device(settings.events_topic, [e.device for e in events], messages))
        if settings.fixes_topic and (fixes := outcome.fixes):
            sending.append(
                self._send_by_device(settings.fixes_topic, fixes.device.tolist(), fixes.messages())
            )
        if decoded.rejects:
            sources = (
                (records.records[row], reason, detail) for row, reason, detail in sorted(decoded.rejects)
            )
            refused = [
                Refused(reason, detail, source.value or b"", source.topic, source.partition, source.offset)
                for source, reason, detail in sources
            ]
            topic, producer = settings.rejects_topic, self._producer
            sending.append(
                self._status.retry(
                    "kafka", f"sending to {topic}", lambda: send_rejects(producer, topic, refused)
                )
            )
        if sending:
            await asyncio.gather(*sending)

    async def _send_by_device(self, topic: str, devices: Sequence[str], messages: Sequence[bytes]) -> None:
        keys = [device.encode() for device in devices]
        await self._status.retry(
            "kafka", f"sending to {topic}", lambda: send_all(self._producer, topic, keys, messages)
        )

    def _count(self, records: Unapplied, decoded: Decoded, outcome: Outcome, watch: Stopwatch) -> None:
        metrics = self._metrics
        for event in outcome.events:
            metrics.events[event.type].inc()
        if not (records.records or records.replayed):
            return
        scans = len(records.records) - len(decoded.rejects)
        metrics.scans.inc(scans)
        metrics.batch_records.observe(len(records.records) + records.replayed)
        metrics.latency_s.observe(np.maximum(now_ms() - decoded.arrival_ms, 0) / 1000)
        if outcome.fixes:
            metrics.fixes.inc(len(outcome.fixes))
            metrics.accuracy_m.observe(outcome.fixes.accuracy_m)
        for reject in decoded.rejects:
            metrics.rejects[reject.reason].inc()
        ours = {
            "forgotten": scans - len(decoded.scans),
            "replayed": records.replayed,
            "wrong_clock": decoded.wrong_clocks,
        }
        for name, count in (*outcome.counts.items(), *ours.items()):
            if count:
                metrics.counts[name].inc(count)
        watch |= {"model": outcome.model_seconds, "engine": watch["engine"] - outcome.model_seconds}
        for stage, seconds in watch.items():
            metrics.stages_s[stage].observe(seconds)


def _newest(fixes: Fixes | None, decoded: Decoded) -> NewestFixes:
    if fixes is None:
        return NewestFixes()
    newest = fixes.newest()
    ages_ms = now_ms() - decoded.arrival_ms[newest.row]
    return NewestFixes(newest.device.tolist(), newest.messages(), newest.time_ms.tolist(), ages_ms.tolist())
