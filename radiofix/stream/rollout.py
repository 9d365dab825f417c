"""The model that a worker serves: its folder's, until one is published to its group."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec
import numpy as np
from redis.exceptions import RedisError

from radiofix.engine.engine import Engine
from radiofix.errors import RadiofixError
from radiofix.models.folder import from_files, read_files
from radiofix.models.model import Model
from radiofix.service.clock import now_ms
from radiofix.service.tasks import pause, supervised
from radiofix.signals.wire import ScanDecoder, encode_scans
from radiofix.site.site import Site
from radiofix.store.releases import Files, Release, Releases, ReleaseStore, Serving
from radiofix.stream.ap_health import ApMonitor
from radiofix.stream.consumer import TICK_S

log = logging.getLogger(__name__)

_WARMING_SCANS = 16
# Each NumPy call of the agent gives up the GIL, and by default waits 5 ms to get it back from a busy thread.
_SWITCH_WHILE_LOADING_S = 0.0001


@dataclass(frozen=True)
class LoadedModel:
    """A model with all that depends on it, ready for its first batch."""

    model: Model
    decoder: ScanDecoder
    ap_monitor: ApMonitor
    files: Files
    folder: str


def load_folder(folder: Path, site: Site) -> LoadedModel:
    return load(read_files(folder), str(folder), site)


def load(files: Files, origin: str, site: Site) -> LoadedModel:
    """Runs a few survey scans through a spare engine, so that no real scan waits for a compiler."""
    model = from_files(files, origin)
    decoder, spare, at_ms = ScanDecoder(model.aps), Engine(model, site), now_ms()
    messages = encode_scans(model.survey.scans.take(np.arange(min(len(model.survey), _WARMING_SCANS))))
    decoded = decoder.decode(messages, np.full(len(messages), at_ms), at_ms)
    outcome = spare.process(decoded.scans, decoded.arrival_ms, np.zeros(len(decoded.scans), np.int64))
    ApMonitor(model, site).observe(decoded.scans, outcome.fixes)
    spare.expire({0: 2 * at_ms})
    return LoadedModel(model, decoder, ApMonitor(model, site), files, Path(origin).resolve().name)


class Rollout:
    def __init__(
        self, store: ReleaseStore, loaded: LoadedModel, site: Site, use: Callable[[LoadedModel], None]
    ) -> None:
        self.loaded = loaded
        self.refusal = ""  # why the published model is not the one served
        self._store, self._site, self._use = store, site, use
        self._seen = Releases()
        self._name = f"{socket.gethostname()}:{os.getpid()}"

    @property
    def serves_published(self) -> bool:
        return self._seen.current_id == self.loaded.model.id

    async def start(self) -> None:
        """Before the first scan: a worker that is started again must not go back to its folder's model."""
        own = self.loaded
        await self._switch(await self._store.read())
        if self.loaded is not own:
            log.warning(
                "Not using model %s of folder %s: the group's published model comes first. "
                "`radiofix models publish` changes it.",
                *(own.model.id, own.folder),
            )

    async def follow(self) -> NoReturn:
        with suppress(RedisError):
            await self._store.serving.read(prune=True)
        async with supervised(self._report()):
            while True:
                with suppress(RedisError):  # the agent logs the outage
                    await self._check()
                await pause(TICK_S)

    async def leave(self) -> None:
        with suppress(RedisError, TimeoutError):
            await asyncio.wait_for(self._store.serving.remove(self._name), TICK_S)

    async def _report(self) -> NoReturn:
        while True:
            with suppress(RedisError):
                model = self.loaded.model
                serving = Serving(model.id, model.kind, self._seen.changed_ms, self.refusal)
                await self._store.serving.put(self._name, model.id, msgspec.json.encode(serving))
            await pause(TICK_S)

    async def _check(self) -> None:
        releases, serving = await self._store.read(), self.loaded
        if releases.changed_ms < self._seen.changed_ms and self.serves_published:
            await self._store.restore(self._seen, serving.files)
            log.warning("Redis had lost the published model %s. It is published again.", serving.model.id)
        elif releases.changed_ms > self._seen.changed_ms:
            if self._seen.current is None:
                first = Release(serving.model.id, serving.model.kind, serving.folder, 0)
                await self._store.keep_first(first, serving.files)
            await self._switch(releases)

    async def _switch(self, releases: Releases) -> None:
        release, refusal = releases.current, ""
        if release and release.id != self.loaded.model.id:
            files = await self._store.files(release.id)
            try:
                self.loaded = await self._load_in_thread(files, release.folder)
            except Exception as error:  # whatever is wrong with the new model, the old one must go on
                refusal = str(error) if isinstance(error, RadiofixError) else repr(error)
                log.error(
                    "Refused model %s; %s goes on serving. %s", release.id, self.loaded.model.id, refusal
                )
            else:
                self._use(self.loaded)
                log.info("Serving %r.", self.loaded.model)
        self._seen, self.refusal = releases, refusal

    async def _load_in_thread(self, files: Files, origin: str) -> LoadedModel:
        usual_s = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_WHILE_LOADING_S)
        try:
            return await asyncio.to_thread(load, files, origin, self._site)
        finally:
            sys.setswitchinterval(usual_s)
