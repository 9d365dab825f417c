"""CPU per scan of the worker and its peers, on the same scans, each writing fixes to Redis.

    python -m benchmarks.throughput [--site NAME] [--baseline CHECKOUT] [--only TEXT] [--live N]

Scans go out in rounds: one from each device, timed a second after its last. A round starts when the one
before is in Redis, so no batch holds a device twice, and every scan costs a fix and a snapshot. Measuring
starts once the windows are full. With --live they come at an even pace instead, in small batches.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.harness import ROOT, Site, broker, pipeline, print_table, rounds_to_fill, scratch_folder
from radiofix.service.clock import now_ms

PERIOD_MS = 1000


class Contender(NamedTuple):
    name: str
    kind: str
    module: str = "radiofix"
    options: tuple[str, ...] = ()
    furnished: bool = False  # with 200 zones, walls and a register of every device
    checkout: Path = ROOT


CONTENDERS = (
    Contender("Faust tutorial, 9-NN", "knn", "benchmarks.peers.tutorial"),
    Contender("Floor: `getmany` and decode", "knn", "benchmarks.peers.floor"),
    Contender("Quix Streams, `radio-map`", "radio-map", "benchmarks.peers.quix"),
    Contender("Quix Streams, `auto`", "auto", "benchmarks.peers.quix"),
    Contender("Worker, `radio-map`", "radio-map"),
    Contender("Worker, `radio-map`, whole site", "radio-map", options=("--record", "none"), furnished=True),
    Contender("Worker, `radio-map`, whole site and history", "radio-map", furnished=True),
    Contender("Worker, `radio-map`, 2 processes", "radio-map", options=("--processes", "2")),
    Contender("Worker, `auto`", "auto"),
)


@dataclass(frozen=True)
class Load:
    kafka: str
    site: Site
    devices: int
    rounds: int
    per_second: int | None


def measure(contender: Contender, load: Load) -> tuple[float, float]:
    """Microseconds per scan in the consumer, and in Redis."""
    site, devices, rounds = load.site, load.devices, load.rounds
    model = site.model(contender.kind, contender.checkout)
    arguments = ["worker", model, *contender.options] if contender.module == "radiofix" else [model]
    if contender.furnished:
        arguments += "--site", site.zones(200, registered=devices, walls=True)
    with pipeline(load.kafka) as under_test:
        child = under_test.start(contender.module, *arguments, checkout=contender.checkout)
        if "--processes" in contender.options:
            under_test.wait_until(lambda: child.output().count("Ready") >= 2)
        warm_up = rounds_to_fill(model, PERIOD_MS) + 1
        if "tutorial" in contender.module:  # it has no window, and a round takes it long enough
            under_test.round(site, range(devices // 20), 0, now_ms() - 2 * PERIOD_MS)
            warm_up, rounds = 0, 1
        scans, counts = devices * rounds, (warm_up, 0 if load.per_second else rounds)
        before, after = (under_test.cpu_s() for _ in under_test.rounds(site, devices, PERIOD_MS, *counts))
        if load.per_second:
            *_, scans = under_test.live(site, devices, load.per_second, scans / load.per_second)
            after = under_test.cpu_s()
        if not all(under_test.fixes(range(devices))) and "floor" not in contender.module:
            raise RuntimeError(f"{contender.name} left devices without a fix")
    return tuple((after - before) * 1e6 / scans)


def rows(contenders: list[Contender], load: Load) -> Iterator[list[str]]:
    quix_us: dict[str, float] = {}
    baseline_us = None
    for contender in contenders:
        own_us, redis_us = measure(contender, load)
        row = [contender.name, f"{own_us:,.1f}", f"{1e6 / own_us:,.0f}", f"{redis_us:.1f}", "", ""]
        if contender.checkout != ROOT:
            baseline_us = own_us
        elif "quix" in contender.module:
            quix_us[contender.kind] = own_us
        elif contender.module == "radiofix":
            row[4] = f"1/{quix_us[contender.kind] / own_us:.1f}" if contender.kind in quix_us else ""
            row[5] = f"{own_us / baseline_us:.2f}×" if baseline_us else ""
        yield row


@click.command(help=__doc__)
@click.option("--site", "name", default="library", help="A real site, such as library or mall.")
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), help="Another checkout's worker.")
@click.option("--only", multiple=True, help="Only the rows whose names end in this.")
@click.option("--devices", default=10_000)
@click.option("--rounds", default=8)
@click.option("--live", type=int, help="Scans a second.")
def main(name: str, baseline: Path | None, only: tuple[str, ...], **load: int) -> None:
    contenders = [each for each in CONTENDERS if not only or each.name.replace("`", "").endswith(only)]
    if baseline:
        contenders.insert(
            0, Contender("Baseline's worker and default model", "auto", checkout=baseline.resolve())
        )
    with scratch_folder() as folder, broker() as kafka:
        site, devices = Site.shared(name, folder), load["devices"]
        header = ["Pipeline", "CPU, µs a scan", "Scans a core-second", "Redis, µs a scan"]
        measured = rows(contenders, Load(kafka, site, devices, load["rounds"], load["live"]))
        print_table(
            f"{devices:,} devices, {site.name} scans", [*header, "Of Quix's", "Of the baseline's"], measured
        )


if __name__ == "__main__":
    main()
