"""Keeps a `View` equal to Redis: one load, then the workers' feed, and a new load after any gap."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from radiofix.settings import Settings
from radiofix.store.connection import explain
from radiofix.store.keys import Keys
from radiofix.store.lookup import ask_for_fixes, stored_fixes
from radiofix.web.view import View

log = logging.getLogger(__name__)

_CHUNK = 200  # devices handled between two turns of the event loop, and so the most that a lookup waits for
_ENTRIES = 32
_WAIT_MS = 500
_RETRY_S = 0.5
_CURRENT_FOR_S = 1.5  # over two waits: an idle feed is asked again that often


class _GapError(Exception):
    """Part of the feed was trimmed before it was read, or Redis lost its data."""


class Mirror:
    def __init__(self, client: Redis, settings: Settings, view: View) -> None:
        self.trouble: str | None = "The server is starting."  # why the view cannot be trusted, if so
        self.loads = 0
        self._client: Any = client  # redis-py types each reply for every protocol and decoding at once
        self._settings = settings
        self._keys = Keys(settings.redis_prefix)
        self.view = view
        self._cursor = b"0"
        self._seq = 0
        self._to_recheck: list[str] = []
        self._read_up_to_s = -math.inf  # the view holds every write before this moment

    def is_current(self, since_s: float) -> bool:
        """Whether the view is keeping up with Redis, and holds every write before `since_s`."""
        return not self.trouble and self._read_up_to_s > max(since_s, time.monotonic() - _CURRENT_FOR_S)

    def recheck(self, devices: Iterable[str]) -> None:
        """Has `follow` read these devices anew, as when the view may have dropped their last-seen fixes."""
        self._to_recheck += devices

    async def load(self) -> None:
        """Fills the view, which answers meanwhile, from the keys that list devices."""
        while True:
            try:
                return await self._load()
            except _GapError:
                await asyncio.sleep(_RETRY_S)

    async def follow(self) -> None:
        """Runs until cancelled."""
        sweep_s = 0.0
        while True:
            try:
                if self.trouble:
                    await self.load()
                    log.info("Redis is back.")
                try:
                    asked_s = time.monotonic()
                    if await self._read_feed(_WAIT_MS) < _ENTRIES:
                        self._read_up_to_s = asked_s
                    if (now_s := time.monotonic()) > sweep_s:
                        sweep_s = now_s + _WAIT_MS / 1000
                        due, self._to_recheck = self._to_recheck, []
                        await self._refresh(self.view.expired(now_s) + due)
                except _GapError:
                    await self.load()
            except RedisError as error:
                trouble = str(explain(error, self._settings))
                if not self.trouble:
                    log.warning(trouble)
                self.trouble = trouble
                await asyncio.sleep(_RETRY_S)

    async def _load(self) -> None:
        self.loads += 1
        self._read_up_to_s = -math.inf
        before = self.view.version
        async with self._client.pipeline(transaction=True) as moment:
            moment.get(self._keys.feed_seq).xrevrange(self._keys.feed, count=1).smembers(self._keys.states)
            seq, newest, states = await moment.execute()
        self._seq, self._cursor = int(seq or 0), newest[0][0] if newest else b"0"
        read = set[bytes]()  # a registered device that is live is listed twice
        for key in (*states, self._keys.last_seen):
            unread = [device for device in await self._client.hkeys(key) if device not in read]
            read.update(unread)
            await self._refresh([device.decode() for device in unread])
        await self._refresh(self.view.unchanged_since(before))
        self.trouble = None

    async def _refresh(self, devices: Sequence[str]) -> None:
        """Reads these devices anew. The feed is kept up with meanwhile, or it would be trimmed unread."""
        for first in range(0, len(devices), _CHUNK):
            chunk = devices[first : first + _CHUNK]
            stored = stored_fixes(await ask_for_fixes(self._client, self._keys, chunk))
            now_s = time.monotonic()
            self.view.remove(device for device, (fix, _) in zip(chunk, stored, strict=True) if not fix)
            newest = (self.view.newer(device, fix) for device, (fix, _) in zip(chunk, stored, strict=True))
            self.view.store(
                list(filter(None, newest)),
                [now_s + max(left_ms, 0) / 1000 if left_ms else math.inf for fix, left_ms in stored if fix],
            )
            while await self._read_feed(None) == _ENTRIES:
                pass

    async def _read_feed(self, wait_ms: int | None) -> int:
        reply = await self._client.xread({self._keys.feed: self._cursor}, _ENTRIES, wait_ms)
        if not reply and wait_ms:
            # Silence may be a feed that was emptied. Had the count moved on soundly, the entry would show.
            moved = int(await self._client.get(self._keys.feed_seq) or 0) != self._seq
            if moved and not (reply := await self._client.xread({self._keys.feed: self._cursor}, _ENTRIES)):
                raise _GapError
        entries = reply[0][1] if reply else []
        for cursor, entry in entries:
            if int(entry[b"seq"]) != self._seq + 1:
                raise _GapError
            self._seq, self._cursor = self._seq + 1, cursor
            if b"forgotten" in entry:
                self.view.remove([entry[b"forgotten"].decode()])
                continue
            fixes = entry[b"fixes"].splitlines()
            expires_s = time.monotonic() + int(entry[b"ttl_ms"]) / 1000
            for first in range(0, len(fixes), _CHUNK):
                self.view.store(fixes[first : first + _CHUNK], expires_s)
                await asyncio.sleep(0)
        return len(entries)
