"""The Faust agent: a fetch ► decode ► engine ► Kafka (events, rejects) ► Redis (fixes, state) ► commit."""

import logging
from collections.abc import AsyncIterable
from dataclasses import dataclass, replace

import numpy as np

from radiofix.engine.engine import Engine, Outcome
from radiofix.engine.fixes import Fixes
from radiofix.kafka.reader import decode_records
from radiofix.kafka.rejects import refused_records
from radiofix.service.clock import now_ms
from radiofix.service.status import Status
from radiofix.signals.wire import Decoded
from radiofix.store.writer import NewestFixes
from radiofix.stream.consumer import Assignment, Fetch
from radiofix.stream.metrics import Metrics, Stopwatch
from radiofix.stream.publisher import Publisher
from radiofix.stream.rollout import LoadedModel
from radiofix.stream.state import State, Unapplied

log = logging.getLogger(__name__)


@dataclass
class Agent:
    loaded: LoadedModel
    engine: Engine
    state: State
    publisher: Publisher
    status: Status
    metrics: Metrics

    def use(self, loaded: LoadedModel) -> None:
        """Other tasks may call this: the agent does not await between decoding and taking snapshots."""
        self.loaded = loaded
        self.engine.use_model(loaded.model)

    async def locate(self, fetches: AsyncIterable[Fetch]) -> None:
        state, engine = self.state, self.engine
        async for fetch in fetches:
            # A second round is rare: another worker has written, or a device in the fetch was forgotten.
            while not (fetch.finished or fetch.assignment.revoked):
                await self._take_over(fetch.assignment)
                await state.detect_recreated_topic(fetch)
                timer = Stopwatch()
                with timer.stage("decode"):
                    records = state.unapplied(fetch)
                    decoded = self._decode(records)
                with timer.stage("engine"):
                    outcome = engine.process(
                        decoded.scans, decoded.arrival_ms, records.partition[decoded.rows]
                    )
                    self.loaded.ap_monitor.observe(decoded.scans, outcome.fixes)
                with timer.stage("encode"):
                    newest, writes = _newest(outcome.fixes, decoded), state.writes(outcome, records.reached)
                    if fetch.tick:
                        outcome.events += state.expire(fetch.assignment, writes)
                # Kafka first: once the state is stored, these records are never looked at again.
                with timer.stage("kafka"):
                    await self.publisher.send(outcome, refused_records(records.records, decoded.rejects))
                with timer.stage("redis"):
                    result = await state.store(writes, newest)
                if result:
                    fetch.finished = True
                    outcome.counts["overtaken"] = result.overtaken
                    self._count(records, decoded, outcome, timer)

    async def _take_over(self, assignment: Assignment) -> None:
        await self.state.take_over(assignment)
        if not (self.status.working or assignment.revoked):
            self.status.working = True
            held = ", ".join(map(str, sorted(assignment.partitions))) or "none (a spare)"
            topic = self.publisher.settings.scans_topic
            log.info("Ready. Partitions of %s: %s. Devices: %d.", topic, held, len(self.engine))

    def _decode(self, records: Unapplied) -> Decoded:
        decoded = decode_records(records.records, self.loaded.decoder)
        forgotten = self.state.is_forgotten(decoded.scans.device, decoded.arrival_ms)
        if forgotten is None or not forgotten.any():
            return decoded
        kept = np.flatnonzero(~forgotten)
        scans, rows, arrival_ms = decoded.scans.take(kept), decoded.rows[kept], decoded.arrival_ms[kept]
        return replace(decoded, scans=scans, rows=rows, arrival_ms=arrival_ms)

    def _count(self, records: Unapplied, decoded: Decoded, outcome: Outcome, timer: Stopwatch) -> None:
        metrics = self.metrics
        for event in outcome.events:
            metrics.events[event.type].inc()
        if not (records.records or records.replayed):
            return
        scans = len(records.records) - len(decoded.rejects)
        metrics.scans.inc(scans)
        metrics.batch_records.observe([len(records.records) + records.replayed])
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
        timer |= {"model": outcome.model_seconds, "engine": timer["engine"] - outcome.model_seconds}
        for stage, seconds in timer.items():
            metrics.stages_s[stage].observe(seconds)


def _newest(fixes: Fixes | None, decoded: Decoded) -> NewestFixes:
    if fixes is None:
        return NewestFixes()
    newest = fixes.newest()
    ages_ms = now_ms() - decoded.arrival_ms[newest.row]
    return NewestFixes(newest.device.tolist(), newest.messages(), newest.time_ms.tolist(), ages_ms.tolist())
