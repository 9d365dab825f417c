"""Serving an aiohttp application on a port."""

import errno
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from radiofix.errors import RadiofixError


@asynccontextmanager
async def listening(
    app: web.Application, host: str, ports: Sequence[int], flags: str = "--host or --port"
) -> AsyncIterator[str]:
    """Takes the first of `ports` that is free, or any for 0, and yields the URL."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=10)  # no log: paths hold device ids
    await runner.setup()
    try:
        for port in ports:
            try:
                await web.TCPSite(runner, host, port).start()
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE or port == ports[-1]:
                    cause = "no such host" if isinstance(error, socket.gaierror) else error.strerror
                    raise RadiofixError(f"Cannot listen on {host}:{port} ({cause}). Try {flags}.") from None
        shown = socket.gethostname() if host in ("", "0.0.0.0", "::") else host
        yield f"http://{f'[{shown}]' if ':' in shown else shown}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
