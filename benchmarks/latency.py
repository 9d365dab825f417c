"""From the producer's clock to Redis, in steady traffic, and the cost of an idle worker.

    python -m benchmarks.latency [--baseline CHECKOUT] [--turns N]

The producer is librdkafka with its default linger of 5 ms. A fix's delay is Redis's own time of its entry
in the feed, less the time in its scan, so it includes the producer, the broker, the worker and Redis.
The workers are all up at once, and take turns. A percentile is the median of the turns' own.
"""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import click
import numpy as np

from benchmarks.harness import (
    ROOT,
    Pipeline,
    Site,
    broker,
    pipeline,
    print_table,
    rounds_to_fill,
    scratch_folder,
)
from radiofix.models.kinds import DEFAULT_KIND

# Scans a second, and devices.
LOADS = ((0, 0), (10, 10), (5000, 10_000))
_TURN_S = 3
_FIX = re.compile(rb'"device":"([^"]*)","time":(\d+)')


def delays_ms(under_test: Pipeline, traffic: Iterator[int]) -> tuple[np.ndarray, int]:
    """Of every fix written during the traffic, and how many scans that had."""
    entries = under_test.redis.xrevrange(under_test.keys.feed, count=1) or [(b"0-0", {})]

    def read_feed() -> None:
        entries.extend(under_test.redis.xrange(under_test.keys.feed, b"(" + entries[-1][0]))

    read_at, sent, began_ms = time.monotonic(), 0, time.time_ns() // 1_000_000
    for sent in traffic:  # noqa: B007
        if time.monotonic() > read_at:  # the feed keeps only a few seconds
            read_feed()
            read_at += 0.1
    time.sleep(1)
    read_feed()
    # A change of zones writes a device's last fix again. Only a fix's first writing answers a scan.
    delays = {
        (device, time_ms): int(entry.partition(b"-")[0]) - int(time_ms)
        for entry, fields in entries[:0:-1]
        for device, time_ms in _FIX.findall(fields[b"fixes"])
        if int(time_ms) >= began_ms
    }
    return np.array(list(delays.values())), sent


def take_turn(
    under_test: Pipeline, site: Site, per_second: int, devices: int
) -> tuple[np.ndarray, np.ndarray]:
    """The delays, and the worker's and Redis's shares of a core."""
    before, delays = under_test.cpu_s(), np.zeros(0)
    if per_second:
        delays, _ = delays_ms(under_test, under_test.live(site, devices, per_second, _TURN_S))
    else:
        time.sleep(_TURN_S)
    return delays, (under_test.cpu_s() - before) / _TURN_S


def rows(kafka: str, site: Site, workers: dict[str, tuple[str, Path]], turns: int) -> Iterator[list[object]]:
    with ExitStack() as running:
        pipelines = {name: running.enter_context(pipeline(kafka)) for name in workers}
        for name, (kind, checkout) in workers.items():
            model, under_test = site.model(kind, checkout), pipelines[name]
            under_test.start("radiofix", "worker", model, checkout=checkout)
            list(under_test.rounds(site, 10_000, 2000, rounds_to_fill(model, 2000)))
            take_turn(under_test, site, *LOADS[-1])  # the broker's compiler warms up
        for per_second, devices in LOADS:
            taken = [
                [take_turn(each, site, per_second, devices) for each in pipelines.values()]
                for _ in range(turns if per_second > 100 else 2)
            ]
            for name, own in zip(workers, zip(*taken, strict=True), strict=True):
                delays, shares = zip(*own, strict=True)
                cells = [""] * 3
                if per_second:
                    usual_ms = np.median([np.percentile(each, [50, 99]) for each in delays], axis=0)
                    cells = [f"{ms:.0f}" for ms in (*usual_ms, max(map(max, delays)))]
                yield [f"{per_second:,}", name, *cells, *(f"{each:.1%}" for each in np.mean(shares, axis=0))]


@click.command(help=__doc__)
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), help="Another checkout's worker.")
@click.option("--turns", default=9, help=f"Of {_TURN_S} s each, at the highest load.")
def main(baseline: Path | None, turns: int) -> None:
    workers = {f"`{kind}`": (kind, ROOT) for kind in ("radio-map", DEFAULT_KIND)}
    if baseline:
        workers["Baseline's default"] = "auto", baseline.resolve()
    with scratch_folder() as folder, broker() as kafka:
        site = Site.shared("library", folder)
        header = ["Scans a second", "Worker", "Median, ms", "99%, ms", "Worst, ms", "Its CPU", "Redis's CPU"]
        print_table(f"Scan to Redis, {site.name} scans", header, rows(kafka, site, workers, turns))


if __name__ == "__main__":
    main()
