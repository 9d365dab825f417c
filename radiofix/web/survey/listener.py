"""Feeds a recorder with the scans that reach Kafka from now on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain

from radiofix.kafka.reader import decode_records, open_reader
from radiofix.kafka.topics import ensure_topics
from radiofix.service.clock import now_ms
from radiofix.service.tasks import supervised
from radiofix.settings import Settings
from radiofix.signals.wire import ScanDecoder
from radiofix.web.survey.recorder import Recorder

_PAUSE_S = 0.05


@asynccontextmanager
async def reading_scans(settings: Settings, recorder: Recorder) -> AsyncIterator[None]:
    """Joins no group, so it takes nothing from the workers, and needs none to be running."""

    async def read() -> None:
        decoder = ScanDecoder()
        while True:
            records = list(chain(*(await consumer.getmany(timeout_ms=1000)).values()))
            recorder.hear(decode_records(records, decoder).scans, now_ms())
            await asyncio.sleep(_PAUSE_S)

    await ensure_topics(settings, [settings.scans_topic])
    async with open_reader(settings, settings.scans_topic) as consumer:
        await consumer.seek_to_end()
        async with supervised(read()):
            yield
