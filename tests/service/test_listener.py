"""The limits that every listener keeps, against clients on real sockets."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from radiofix.service import listener

SECRET = "pump-of-ward-b"


@asynccontextmanager
async def served():
    """Yields a way to send raw bytes on a new connection, and an event that an endless answer's end sets."""
    cut_off, writers = asyncio.Event(), []

    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            for _ in range(10_000):
                await response.write(bytes(1 << 16))
        finally:
            cut_off.set()

    async def faulty(request):
        raise KeyError(request.query["device"])

    app = web.Application()
    app.add_routes([web.get("/endless", endless), web.get("/faulty", faulty)])
    async with listener.listening(app, "127.0.0.1", [0]) as url:

        async def send(text):
            reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
            writers.append(writer)
            writer.write(text.encode())
            return reader

        yield send, cut_off
    for writer in writers:
        writer.close()


def get(path, header="Accept: */*"):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n"


async def test_a_client_that_stops_reading_is_cut_off(monkeypatch):
    monkeypatch.setattr(listener, "STALL_S", 0.2)
    async with served() as (send, cut_off):
        await send(get("/endless"))
        await asyncio.wait_for(cut_off.wait(), 30)


async def test_a_stalled_client_does_not_hold_up_a_shutdown():
    async with asyncio.timeout(9), served() as (send, cut_off):  # aiohttp alone would wait 20 s
        await (await send(get("/endless"))).readline()
    assert cut_off.is_set()


async def test_past_the_limit_the_idlest_connection_makes_room(monkeypatch):
    monkeypatch.setattr(listener, "MOST_CONNECTIONS", 3)
    async with served() as (send, cut_off):
        await (await send(get("/endless"))).readline()
        oldest, _ = await send(""), await send("GET /never-finished")
        assert b"404" in await (await send(get("/"))).readline()
        assert await oldest.read() == b""
        assert not cut_off.is_set()


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (get(f"/v1/devices/{SECRET} 12"), b"400"),
        (get("/", f"Authorization: Bearer {SECRET}\n"), b"400"),
        (get("/", f"Authorization: Bearer {SECRET}{'x' * 9000}"), b"400"),
        (get(f"/faulty?device={SECRET}"), b"500"),
    ],
    ids=["space", "newline", "long", "fault"],
)
async def test_no_request_is_quoted_in_the_log(request_, status, caplog):
    async with served() as (send, _):
        assert status in await (await send(request_)).readline()
    assert SECRET not in caplog.text
    assert ("KeyError" in caplog.text) == (status == b"500")
