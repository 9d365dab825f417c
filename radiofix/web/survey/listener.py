"""Feeds a recorder with the scans that reach Kafka from now on, and notices when Kafka is lost."""

import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from itertools import chain

import numpy as np
from aiokafka.errors import KafkaError

from radiofix.errors import UnavailableError
from radiofix.kafka.reader import open_reader
from radiofix.kafka.records import Record
from radiofix.kafka.registry import Registry
from radiofix.kafka.topics import ensure_topics
from radiofix.service.clock import now_ms
from radiofix.service.tasks import pause, supervised
from radiofix.settings import Settings
from radiofix.signals.scans import NO_TIME, Scans
from radiofix.signals.wire import ScanDecoder
from radiofix.web.survey.labeller import Labeller

_PAUSE_S = 0.05
_PROBE_EVERY_S = 0.5
_LOST_AFTER_S = 3.0
_YEAR_9000_MS = 221_845_392_000_000


def decode_with_own_times(decoder: ScanDecoder, messages: Sequence[bytes | None]) -> Scans:
    """Keeps even the times of a fast clock, which the decoder would replace by the arrival's."""
    scans = decoder.decode(messages, np.full(len(messages), _YEAR_9000_MS), _YEAR_9000_MS).scans
    return replace(scans, time_ms=np.where(scans.time_ms == _YEAR_9000_MS, NO_TIME, scans.time_ms))


@asynccontextmanager
async def reading_scans(settings: Settings, labeller: Labeller) -> AsyncIterator[Callable[[], bool]]:
    """Yields a way to ask whether Kafka is lost. It joins no group, so it takes nothing from workers."""

    registry, answered_s = Registry(settings), math.inf
    records: list[Record] = []  # fetched, and not yet heard

    async def read() -> None:
        nonlocal records
        decoder = ScanDecoder()
        while True:
            records = records or list(chain(*(await consumer.getmany(timeout_ms=250)).values()))
            with suppress(UnavailableError):  # the records wait for the Schema Registry
                await registry.unwrap(records)
                labeller.hear(decode_with_own_times(decoder, [record.value for record in records]), now_ms())
                records = []
            await pause(_PROBE_EVERY_S if records else _PAUSE_S)

    async def probe() -> None:
        """To a reader, a dead broker looks like a quiet one."""
        nonlocal answered_s
        while True:
            with suppress(KafkaError):
                await consumer.end_offsets(list(consumer.assignment()))
                if not records:
                    answered_s = time.monotonic()
            await pause(_PROBE_EVERY_S)

    await ensure_topics(settings, [settings.scans_topic])
    async with open_reader(settings, settings.scans_topic) as consumer:
        await consumer.seek_to_end()
        answered_s = time.monotonic()
        async with supervised(read(), probe()):
            yield lambda: time.monotonic() - answered_s > _LOST_AFTER_S
