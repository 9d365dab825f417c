"""Memory and cost as devices grow, and under a flood of ids that are each seen once.

    python -m benchmarks.memory [--model KIND]... [--devices N] [--ids N]

Each device scans every 4 s. Memory is read once the windows are full, and counts from a worker that has
already located a few devices.
"""

import time
from collections.abc import Iterator

import click

from benchmarks.harness import Site, broker, pipeline, print_table, rounds_to_fill, scratch_folder
from radiofix.service.clock import now_ms

PERIOD_MS = 4000
MEASURED_SCANS = 200_000
SILENCE_S = 60


def growth(kafka: str, site: Site, kinds: tuple[str, ...], most: int) -> Iterator[list[str]]:
    for kind in kinds:
        model, fewest_us = site.model(kind), None
        for devices in (most // 10, most):
            with pipeline(kafka) as under_test:
                under_test.start("radiofix", "worker", model)
                under_test.round(site, range(devices, devices + 24), 0, now_ms())
                empty_mb = under_test.memory_mb()
                rounds = max(MEASURED_SCANS // most, 1) * most // devices
                stages = under_test.rounds(site, devices, PERIOD_MS, rounds_to_fill(model, PERIOD_MS), rounds)
                before, after = (under_test.cpu_s() for _ in stages)
                worker_mb, redis_mb = under_test.memory_mb() - empty_mb
            worker_us, redis_us = (after - before) * 1e6 / (rounds * devices)
            fewest_us = fewest_us or worker_us
            memory = [f"{mb:,.0f}" for mb in (empty_mb[0], worker_mb, redis_mb)]
            costs = [f"{worker_us:.1f}", f"{worker_us / fewest_us:.2f}×", f"{redis_us:.1f}"]
            yield [f"`{kind}`", f"{devices:,}", *memory, *costs]


def flood(kafka: str, site: Site, ids: int) -> Iterator[list[str]]:
    """With the default cap on devices. Only the silence is shortened, so as not to wait five minutes."""
    with pipeline(kafka) as under_test:
        under_test.start("radiofix", "worker", site.model("radio-map"), "--silence", SILENCE_S)

        def row(stage: str) -> list[str]:
            memory = (f"{mb:,.0f}" for mb in under_test.memory_mb())
            return [stage, *memory, f"{under_test.redis.dbsize():,}"]

        step = ids // 50
        under_test.round(site, range(ids, ids + 24), 0, now_ms())
        yield row("at the start")
        for first in range(0, ids, step):
            under_test.round(site, range(first, first + step), 0, now_ms())
            if (first + step) % (10 * step) == 0:
                yield row(f"{first + step:,} ids")
        time.sleep(SILENCE_S + 20)
        yield row(f"{SILENCE_S + 20} s later")


@click.command(help=__doc__)
@click.option("--model", "kinds", multiple=True, default=("radio-map", "auto"))
@click.option("--devices", default=100_000, help="0 leaves this table out.")
@click.option("--ids", default=1_000_000, help="0 leaves this table out.")
def main(kinds: tuple[str, ...], devices: int, ids: int) -> None:
    with scratch_folder() as folder, broker() as kafka:
        site = Site.shared("library", folder)
        if devices:
            header = ["Model", "Devices", "Empty worker, MB", "Added, MB", "Added in Redis, MB"]
            header += ["CPU, µs a fix", "Against the fewest", "Redis, µs a fix"]
            print_table(f"Devices, {site.name} scans", header, growth(kafka, site, kinds, devices))
        if ids:
            header = ["After", "Worker, MB", "Redis, MB", "Redis keys"]
            print_table(f"Ids seen once, lost after {SILENCE_S} s", header, flood(kafka, site, ids))


if __name__ == "__main__":
    main()
