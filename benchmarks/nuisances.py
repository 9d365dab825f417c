"""What other people do to a deployment in the soak: wrong clocks, unreadable records and stalled clients."""

import socket
from contextlib import ExitStack, suppress

import uvloop

from benchmarks.harness import Pipeline, Site, device_id
from infra.services import HOST
from radiofix.kafka.topics import PARTITIONS
from radiofix.service.clock import now_ms
from tests.kafka.batches import batch_of, send_batches, with_bad_header_name

FIRST_ODD = 5_000_000  # devices from this number on have wrong clocks
_OF_EACH_KIND = 4 * PARTITIONS
_STALLED = 50  # of each kind


def send_with_wrong_clocks(under_test: Pipeline, site: Site, second: int, far_ms: int) -> None:
    """One scan from each odd device. They are slow, fast, a little fast, or jump each 20 s."""
    jumping_ms = (0, -far_ms, 0, far_ms)[second // 20 % 4]
    for kind, skew_ms in enumerate((-far_ms, far_ms, 40_000, jumping_ms)):
        time_ms, first = now_ms() + skew_ms, FIRST_ODD + kind * _OF_EACH_KIND
        for device in range(first, first + _OF_EACH_KIND):
            under_test.send(device, site.scan(device, second, time_ms), time_ms)


def send_unreadable(under_test: Pipeline, partition: int) -> int:
    """Returns how many rejects they must make."""
    padded = b'{"device": "%b", "rssi": {}}' % device_id(FIRST_ODD) + b" " * 900_000
    batches = [
        with_bad_header_name([b"\xff not JSON"]),
        batch_of([padded] * 200, "zstd"),  # over the limit
        batch_of([padded] * 60, "zstd"),
        batch_of([padded.strip()], "zstd", headers=[("", b"")] * 500_000),
    ]
    uvloop.run(send_batches(under_test.settings, under_test.settings.scans_topic, batches, partition))
    return 2


def stall_clients(sockets: ExitStack, serve_port: int, ingest_port: int) -> None:
    """Readers of the feed that never read, and uploads that never finish."""
    upload = (
        b"POST /v1/scans HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n\r\n" + b" " * 3_000_000
    )
    for port, request in (
        (serve_port, b"GET /v1/feed HTTP/1.1\r\nHost: localhost\r\n\r\n"),
        (ingest_port, upload),
    ):
        for _ in range(_STALLED):
            with suppress(OSError):  # a service may hang up, or stop reading
                sockets.enter_context(socket.create_connection((HOST, port), 0.1)).sendall(request)
