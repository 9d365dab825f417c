"""The API's response times with 100,000 simulated devices: `python -m benchmarks.api`.

One client asks over loopback, a request at a time, while another process stores fixes as a worker does.
"""

import asyncio
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from multiprocessing.synchronize import Event
from pathlib import Path

import click
import msgspec
import numpy as np
import psutil

from benchmarks.harness import print_table, scratch_folder
from infra.services import Redis, free_port
from radiofix.engine.fixes import Fix
from radiofix.service.clock import now_ms
from radiofix.service.status import Status
from radiofix.settings import Settings
from radiofix.store.connection import open_redis_async
from radiofix.store.writer import Checkpoint, NewestFixes, PartitionWrite, Writer

_SIZE_M = np.array([200.0, 100.0])
_ZONE_M = 20  # so each floor has 50 zones
_NAMED = 1_000
_BATCHES_PER_S = 50


def mac(number: int) -> str:
    return "02:00:" + number.to_bytes(4).hex(":")


def write_site(folder: Path, floors: int) -> Path:
    lines = ["version = 1", "[devices]", *(f'"{mac(number)}" = "pump {number}"' for number in range(_NAMED))]
    for floor in range(floors):
        lines.append(f"[floors.{floor}.zones]")
        for i, j in np.ndindex(*(_SIZE_M // _ZONE_M).astype(int)):
            corners = [[(i + a) * _ZONE_M, (j + b) * _ZONE_M] for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
            lines.append(f"zone-{i}-{j} = {corners}")
    (folder / "site.toml").write_text("\n".join(lines))
    return folder / "site.toml"


async def _store(settings: Settings, devices: int, floors: int, per_second: int, filled: Event) -> None:
    """Stores a fix of every device at once, and then new ones at an even pace."""
    rng = np.random.default_rng(0)
    xy, ids = rng.random((devices, 2)) * _SIZE_M, list(map(mac, range(devices)))
    async with open_redis_async(settings) as redis:
        writer = Writer(redis, settings, Status(), 3_600_000, set(ids[:_NAMED]))
        progress, done, due_s = (await writer.progress([0]))[0], 0, 0.0
        for offset in count():
            size = per_second // _BATCHES_PER_S if filled.is_set() else 2_000
            numbers = np.arange(done, done + size) % devices
            xy[numbers] = (xy[numbers] + rng.normal(0, 0.7, (size, 2))).clip(0, _SIZE_M - 0.01)
            time_ms = now_ms()
            fixes = [
                Fix(
                    ids[n],
                    time_ms,
                    x,
                    y,
                    str(n % floors),
                    3.1,
                    f"zone-{x // _ZONE_M:.0f}-{y // _ZONE_M:.0f}",
                    "7f3a91c2",
                )
                for n, (x, y) in zip(numbers.tolist(), xy[numbers].round(3).tolist(), strict=True)
            ]
            batch = [fix.device for fix in fixes]
            part = PartitionWrite(progress, Checkpoint(progress.version + 1, offset), batch, [b""] * size)
            await writer.write(
                {0: part}, NewestFixes(batch, list(map(msgspec.json.encode, fixes)), [time_ms] * size), 0
            )
            progress, done = part.after, done + size
            if filled.is_set():
                due_s += 1 / _BATCHES_PER_S
                await asyncio.sleep(due_s - time.monotonic())
            elif done >= devices:
                filled.set()
                due_s = time.monotonic()


def _storing(*arguments: object) -> None:
    asyncio.run(_store(*arguments))


@contextmanager
def served(devices: int, floors: int, per_second: int) -> Iterator[tuple[int, psutil.Process, dict, float]]:
    """A `radiofix serve` of moving devices: its port, process, environment, and seconds to start."""
    spawn = multiprocessing.get_context("spawn")
    with Redis() as redis, scratch_folder() as folder:
        settings, filled, port = Settings(redis=redis.url), spawn.Event(), free_port()
        env = {"RADIOFIX_REDIS": redis.url, "RADIOFIX_SITE": str(write_site(folder, floors))}
        env |= {name: value for name, value in os.environ.items() if not name.startswith("RADIOFIX_")}
        mover = spawn.Process(
            target=_storing, args=(settings, devices, floors, per_second, filled), daemon=True
        )
        mover.start()
        try:
            while not filled.wait(1):
                if not mover.is_alive():
                    raise RuntimeError("The fixes were not stored.")
            started_s = time.monotonic()
            command = [sys.executable, "-m", "radiofix", "serve", "--port", str(port)]
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as server:
                try:
                    if not server.stdout.readline():
                        raise RuntimeError("`radiofix serve` did not start.")
                    yield port, psutil.Process(server.pid), env, time.monotonic() - started_s
                finally:
                    server.terminate()
        finally:
            mover.terminate()
            mover.join()


def _percentiles_ms(ask: Callable[[], object], times: int) -> list[str]:
    spans_s = []
    for _ in range(times):
        time.sleep(random.random() * 0.002)  # or most requests would fall between two batches of fixes
        started_s = time.perf_counter()
        ask()
        spans_s.append(time.perf_counter() - started_s)
    return [f"{1000 * each:.2f}" for each in np.percentile(spans_s, [50, 99])]


@click.command(help=__doc__)
@click.option("--devices", default=100_000)
@click.option("--fixes-per-second", "per_second", default=10_000)
def main(devices: int, per_second: int) -> None:
    def anyone() -> str:
        return mac(random.randrange(devices))

    questions: list[tuple[str, Callable[[], str], int]] = [
        ("One device", lambda: f"/v1/devices/{anyone()}", 5_000),
        ("100 devices", lambda: "/v1/devices?" + "&".join(f"device={anyone()}" for _ in range(100)), 300),
        ("A zone", lambda: "/v1/devices?floor=1&zone=zone-3-3", 300),
        ("Within 5 m of a point", lambda: "/v1/devices?floor=1&x=50&y=50&radius=5", 300),
        ("Occupancy", lambda: "/v1/occupancy", 300),
        ("Search", lambda: f"/v1/devices?search={anyone()[-7:]}&limit=12", 100),
        ("A whole floor", lambda: f"/v1/devices?floor=1&limit={devices}", 100),
    ]
    with (
        served(devices, 4, per_second) as (port, server, env, start_s),
        closing(HTTPConnection("127.0.0.1", port)) as connection,
    ):

        def get(path: str) -> None:
            connection.request("GET", path)
            response = connection.getresponse()
            if not response.read() or response.status != 200:
                raise RuntimeError(f"{path} answered {response.status}")

        print_table(
            f"{devices:,} devices on 4 floors in 200 zones, {per_second:,} fixes a second",
            ("Request", "Median ms", "p99 ms"),
            ((name, *_percentiles_ms(lambda p=path: get(p()), times)) for name, path, times in questions),
        )
        where = [sys.executable, "-m", "radiofix", "where", "pump 12"]
        where_ms, _ = _percentiles_ms(
            lambda: subprocess.run(where, env=env, check=True, capture_output=True), 9
        )
        before_s = sum(server.cpu_times()[:2])
        time.sleep(3)
        print(
            f"\n`serve` starts in {start_s:.1f} s, holds {server.memory_info().rss / 1e6:.0f} MB, and "
            f"follows the fixes on {(sum(server.cpu_times()[:2]) - before_s) / 3:.0%} of a core. "
            f"`radiofix where NAME` takes {float(where_ms) / 1000:.2f} s with {_NAMED:,} names."
        )


if __name__ == "__main__":
    main()
