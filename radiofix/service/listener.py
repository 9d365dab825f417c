"""Serving an aiohttp application on a port, within limits that no client can stretch."""

import asyncio
import errno
import logging
import os
import resource
import socket
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from radiofix.errors import RadiofixError

MOST_CONNECTIONS = 10_000
STALL_S = 60.0  # for which a client may take none of its answer
_IDLE_S = 620  # over the 600 s for which the most patient load balancers keep a connection
_SPARE_FILES = 256

log = logging.getLogger(__name__)


class _Connection(web.RequestHandler):
    """`others` holds the listener's connections, the one that has been silent longest first."""

    def __init__(
        self, server: web.Server, others: dict["_Connection", None], most: int, **options: Any
    ) -> None:
        options |= {"access_log": None, "keepalive_timeout": _IDLE_S, "max_headers": 64}  # paths hold ids
        super().__init__(server, loop=asyncio.get_running_loop(), **options)
        self._others, self._most = others, most
        self._stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._socket: asyncio.Transport = transport  # aiohttp lets go of its own while unsent bytes remain
        self._others[self] = None
        if len(self._others) > self._most:
            next(each for each in self._others if not each._request_in_progress).abort()

    def data_received(self, data: bytes) -> None:
        if self in self._others:
            self._others[self] = self._others.pop(self)
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._others.pop(self, None)
        if self._stall:
            self._stall.cancel()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._expect_progress(None)

    def resume_writing(self) -> None:
        if self._stall:
            self._stall.cancel()
        super().resume_writing()

    def _expect_progress(self, unsent_before: int | None) -> None:
        if (unsent := self.unsent) == unsent_before:
            self.abort()
        else:
            self._stall = self._loop.call_later(STALL_S, self._expect_progress, unsent)

    @property
    def unsent(self) -> int:
        return self._socket.get_write_buffer_size()

    def abort(self) -> None:
        self._others.pop(self, None)
        self._socket.abort()

    def log_exception(self, *_: Any, exc_info: BaseException | None = None, **__: Any) -> None:
        """Leaves out the exception's text, which may quote a token or a device."""
        if exc_info and not isinstance(exc_info, HttpProcessingError | web.RequestPayloadError):
            stack = "".join(traceback.format_tb(exc_info.__traceback__))
            log.error("A request failed with %s:\n%s", type(exc_info).__name__, stack)


@asynccontextmanager
async def listening(
    app: web.Application,
    host: str,
    ports: Sequence[int],
    flags: str = "--host or --port",
    *,
    reuse_port: bool = False,
) -> AsyncIterator[str]:
    """Takes the first of `ports` that is free, or any for 0, and yields the URL."""
    runner = web.AppRunner(app, shutdown_timeout=10)
    await runner.setup()
    server, most = runner.server, _room_for_connections()
    assert server is not None
    connections: dict[_Connection, None] = {}
    connect = partial(_Connection, server, connections, most, **app._handler_args or {})
    bind = partial(
        asyncio.get_running_loop().create_server, connect, host, backlog=1024, reuse_port=reuse_port
    )
    try:
        try:
            bound = await _first_free(bind, ports)
        except OSError as error:
            reason = os.strerror(error.errno or errno.EADDRNOTAVAIL)  # asyncio's text repeats the address
            cause = "no such host" if isinstance(error, socket.gaierror) else reason
            raise RadiofixError(f"Cannot listen on {host}:{ports[-1]} ({cause}). Try {flags}.") from None
        with closing(bound):
            shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
            yield f"http://{f'[{shown}]' if ':' in shown else shown}:{bound.sockets[0].getsockname()[1]}"
    finally:
        cleanup = asyncio.ensure_future(runner.cleanup())
        while not (await asyncio.wait([cleanup], timeout=1))[0]:
            for stalled in [each for each in connections if each.unsent]:
                stalled.abort()


async def _first_free(
    bind: Callable[[int], Awaitable[asyncio.Server]], ports: Sequence[int]
) -> asyncio.Server:
    for port in ports[:-1]:
        with suppress(OSError):
            return await bind(port)
    return await bind(ports[-1])


def _room_for_connections() -> int:
    """Raises the process's limit on open files, which is 1,024 on most systems, as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MOST_CONNECTIONS + _SPARE_FILES
    if 0 <= soft < wanted:
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(MOST_CONNECTIONS, max(wanted - _SPARE_FILES, wanted // 2))
