"""From the producer's clock to Redis, in steady traffic, and the cost of an idle worker.

    python -m benchmarks.latency [--seconds N] [--model KIND] [--checkout FOLDER]

The producer is librdkafka with its default linger of 5 ms. A fix's delay is Redis's own time of its entry
in the feed, less the time in its scan, so it includes the producer, the broker, the worker and Redis.
"""

import re
import time
from collections.abc import Iterator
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
LOADS = ((10, 10), (5000, 10_000))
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


def rows(kafka: str, site: Site, kind: str, seconds: float, checkout: Path) -> Iterator[list[object]]:
    model = site.model(kind, checkout)
    with pipeline(kafka) as under_test:
        under_test.start("radiofix", "worker", model, checkout=checkout)

        def shares_of_a_core(since: np.ndarray, began_s: float) -> list[str]:
            return [f"{share:.1%}" for share in (under_test.cpu_s() - since) / (time.monotonic() - began_s)]

        for _ in under_test.rounds(site, 10_000, 2000, rounds_to_fill(model, 2000)):
            before, began_s = under_test.cpu_s(), time.monotonic()
        time.sleep(seconds)
        yield ["idle", "", "", "", "", *shares_of_a_core(before, began_s)]

        for per_second, devices in LOADS:
            delays_ms(
                under_test, under_test.live(site, devices, per_second, 3)
            )  # the broker's compiler warms up
            before, began_s = under_test.cpu_s(), time.monotonic()
            delays, sent = delays_ms(under_test, under_test.live(site, devices, per_second, seconds))
            shares = shares_of_a_core(before, began_s + 1)  # less the wait for the last fixes
            percentiles = [f"{ms:.0f}" for ms in np.percentile(delays, [50, 99, 100])]
            yield [f"{per_second:,}", f"{len(delays):,} of {sent:,}", *percentiles, *shares]


@click.command(help=__doc__)
@click.option("--seconds", default=20.0, help="Of each load.")
@click.option("--model", "kind", default=DEFAULT_KIND)
@click.option(
    "--checkout", type=click.Path(exists=True, path_type=Path), default=ROOT, help="Whose worker to run."
)
def main(seconds: float, kind: str, checkout: Path) -> None:
    with scratch_folder() as folder, broker() as kafka:
        site = Site.shared("library", folder)
        header = [
            "Scans a second",
            "Fixes",
            "Median, ms",
            "99%, ms",
            "Worst, ms",
            "Worker's CPU",
            "Redis's CPU",
        ]
        print_table(
            f"Scan to Redis, {kind} model, {site.name} scans",
            header,
            rows(kafka, site, kind, seconds, checkout.resolve()),
        )


if __name__ == "__main__":
    main()
