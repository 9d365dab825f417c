"""The lookup API. It answers from the view, and asks Redis for a device where the view may be behind."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
from aiohttp import web
from redis.asyncio import Redis
from redis.exceptions import RedisError

from radiofix.service.access import refusal
from radiofix.settings import Settings
from radiofix.signals.ids import MAX_ID_BYTES, too_long
from radiofix.store.ap_health import ailing_aps
from radiofix.store.connection import explain
from radiofix.store.forget import forget
from radiofix.store.keys import Keys
from radiofix.store.lookup import AmbiguousNameError, ask_for_fixes, labelled_fixes
from radiofix.web.answers import FeedQuery, Filter, Forgotten, ListQuery
from radiofix.web.changes import Changes
from radiofix.web.mirror import Mirror
from radiofix.web.pages import json_answer
from radiofix.web.view import View

Query = TypeVar("Query", bound=Filter)

_CONNECTIONS = 16  # to Redis; further requests wait their turn
_HEARTBEAT_S = 5.0


class Api:
    def __init__(self, client: Redis, settings: Settings, view: View, mirror: Mirror) -> None:
        self._client = client
        self._settings = settings
        self._keys = Keys(settings.redis_prefix)
        self._view = view
        self._mirror = mirror
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._closing = asyncio.Event()
        self._forgot_s = 0.0

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/devices", self.devices),
            web.get("/v1/devices/{device:(?s:.+)}", self.device),
            web.delete("/v1/devices/{device:(?s:.+)}", self.forget),
            web.get("/v1/occupancy", self.occupancy),
            web.get("/v1/feed", self.feed, allow_head=False),
            web.get("/v1/aps", self.aps),
            web.get("/map/truth", self.truth),
        ]

    async def close_feeds(self, _: web.Application) -> None:
        self._closing.set()

    async def device(self, request: web.Request) -> web.Response:
        (fix,) = await self._read([self._device(request.match_info["device"])])
        if fix is None:
            raise refusal(web.HTTPNotFound, "That device has no fix: it has not been heard lately.")
        return json_answer(fix)

    async def devices(self, request: web.Request) -> web.Response:
        query = self._query(request, ListQuery)
        if query.device and request.query.keys() <= {"device"}:
            fixes = list(filter(None, await self._read(list(dict.fromkeys(map(self._device, query.device))))))
            return json_answer(b'{"total":%d,"fixes":[%b]}' % (len(fixes), b",".join(fixes)))
        view = self._trusted_view()
        rows = np.flatnonzero(view.matching(query))
        if query.search.strip():
            rows = view.search(rows, query.search.strip())
        shown = rows[: query.limit] if query.x is None else view.nearest_first(rows, query, query.limit)
        return json_answer(b'{"total":%d,"fixes":%b}' % (len(rows), view.as_json(shown)))

    async def forget(self, request: web.Request) -> web.Response:
        device = self._device(request.match_info["device"])
        async with self._redis() as client:
            found = await forget(client, self._keys, device)
        self._view.remove([device])
        self._forgot_s = time.monotonic()  # an older fix of it may still be on its way through the feed
        return json_answer(Forgotten(device, found))

    async def occupancy(self, _: web.Request) -> web.Response:
        return json_answer(self._trusted_view().occupancy())

    async def feed(self, request: web.Request) -> web.StreamResponse:
        """Each event is worked out when the last has been taken, so a slow reader queues nothing."""
        query = self._query(request, FeedQuery)
        changes = Changes(self._trusted_view(), query)
        response = web.StreamResponse(
            headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        )
        with suppress(ConnectionError):
            await response.prepare(request)
            sent_s = 0.0
            while not (self._closing.is_set() or self._mirror.trouble):
                if (change := changes.next()) or time.monotonic() - sent_s > _HEARTBEAT_S:
                    await response.write(b"data: %b\n\n" % change if change else b":\n\n")
                    sent_s = time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._closing.wait(), query.interval_ms / 1000)
        return response

    async def aps(self, _: web.Request) -> web.Response:
        async with self._redis() as client:
            return json_answer(await ailing_aps(client, self._settings))

    async def truth(self, _: web.Request) -> web.Response:
        """Where simulated devices really are, if a simulator says so."""
        async with self._redis() as client:
            return json_answer(await client.get(self._keys.truth) or b"[]")

    async def _read(self, devices: list[str]) -> list[bytes | None]:
        """Redis answers nobody while it stores a worker's batch, so the view is quicker."""
        if self._mirror.is_current(self._forgot_s):
            now_s = time.monotonic()
            if all(fixes := [self._view.live_fix(device, now_s) for device in devices]):
                return fixes
        async with self._redis() as client:
            return labelled_fixes(await ask_for_fixes(client, self._keys, devices), devices, self._view.names)

    @asynccontextmanager
    async def _redis(self) -> AsyncIterator[Redis]:
        try:
            async with self._turns:
                yield self._client
        except RedisError as error:
            raise refusal(web.HTTPServiceUnavailable, str(explain(error, self._settings))) from None

    def _trusted_view(self) -> View:
        if self._mirror.trouble:
            raise refusal(web.HTTPServiceUnavailable, self._mirror.trouble)
        return self._view

    def _device(self, spelling: str) -> str:
        try:
            device = self._view.names.device(spelling)
            if device and not too_long(device):
                return device
        except AmbiguousNameError as error:
            raise refusal(web.HTTPConflict, str(error)) from None
        except UnicodeEncodeError:
            pass
        raise refusal(web.HTTPBadRequest, f"A device id is 1 to {MAX_ID_BYTES} bytes of UTF-8.")

    def _query(self, request: web.Request, shape: type[Query]) -> Query:
        given: dict[str, Any] = dict(request.query)
        for name in given.keys() - {"device"}:
            if len(request.query.getall(name)) > 1:
                raise refusal(web.HTTPBadRequest, f"Give `{name}` once.")
        given["device"] = list(map(self._device, request.query.getall("device", [])))
        try:
            query = msgspec.convert(given, shape, strict=False)
        except (msgspec.ValidationError, UnicodeEncodeError) as error:
            message = f"{str(error).replace('`$.', '`')}. Parameters: {', '.join(shape.__struct_fields__)}."
            raise refusal(web.HTTPBadRequest, message) from None
        if (query.x, query.y, query.radius) != (None,) * 3 and None in (query.x, query.y, query.floor):
            raise refusal(web.HTTPBadRequest, "A point needs `x`, `y` and `floor`.")
        return query
