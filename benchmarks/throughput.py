"""CPU per scan of the worker and its peers, on the same scans, each writing fixes to Redis.

    python -m benchmarks.throughput [--site NAME] [--baseline CHECKOUT] [--only TEXT] [--live N]

Scans go out in rounds: one from each device, timed a second after its last. A round starts when the one
before is in Redis, so no batch holds a device twice, and every scan costs a fix and a snapshot. Measuring
starts once the windows are full. With --live they come at an even pace instead, in small batches.

A machine's speed drifts, so all pipelines are up at once and take turns. Each figure, and each ratio, is
the median over the turns.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

from benchmarks.harness import ROOT, Site, broker, pipeline, print_table, rounds_to_fill, scratch_folder

PERIOD_MS = 1000
QUIX_KEEPING = "Quix Streams, keeping older scans, `{}`"
BASELINE = "Baseline's worker and default model"


class Contender(NamedTuple):
    name: str
    kind: str
    module: str = "radiofix"
    options: tuple[str, ...] = ()
    furnished: bool = False  # with 200 zones, walls and a register of every device
    checkout: Path = ROOT
    share: float = 1  # of the devices


CONTENDERS = (
    Contender("Faust tutorial, 9-NN", "knn", "benchmarks.peers.tutorial", share=0.05),
    Contender("Floor: `getmany` and decode", "knn", "benchmarks.peers.floor"),
    Contender("Quix Streams, `radio-map`", "radio-map", "benchmarks.peers.quix"),
    Contender(QUIX_KEEPING.format("radio-map"), "radio-map", "benchmarks.peers.quix", ("--keep-older",)),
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
    turns: int
    rounds: int  # in a turn
    per_second: int | None


def start(contender: Contender, load: Load, running: ExitStack) -> Callable[[], np.ndarray]:
    """Returns what takes a turn, and gives its microseconds per scan in the consumer and in Redis."""
    site, devices = load.site, int(load.devices * contender.share)
    model = site.model(contender.kind, contender.checkout)
    arguments = [*(["worker"] if contender.module == "radiofix" else []), model, *contender.options]
    if contender.furnished:
        arguments += "--site", site.zones(200, registered=devices, walls=True)
    under_test = running.enter_context(pipeline(load.kafka))
    child = under_test.start(contender.module, *arguments, checkout=contender.checkout)
    if "--processes" in contender.options:
        under_test.wait_until(lambda: child.output().count("Ready") >= 2)
    list(under_test.rounds(site, devices, PERIOD_MS, 1))
    warm_up = rounds_to_fill(model, PERIOD_MS)

    def take_turn() -> np.ndarray:
        scans, counts = devices * load.rounds, (warm_up, 0 if load.per_second else load.rounds)
        before, after = (under_test.cpu_s() for _ in under_test.rounds(site, devices, PERIOD_MS, *counts))
        if load.per_second:
            *_, scans = under_test.live(site, devices, load.per_second, scans / load.per_second)
            after = under_test.cpu_s()
        if not all(under_test.fixes(range(devices))) and "floor" not in contender.module:
            raise RuntimeError(f"{contender.name} left devices without a fix")
        return (after - before) * 1e6 / scans

    return take_turn


def rows(contenders: list[Contender], load: Load) -> Iterator[list[str]]:
    with ExitStack() as running:
        takers = [start(contender, load, running) for contender in contenders]
        by_turn = np.array([[take_turn() for take_turn in takers] for _ in range(load.turns)])
    costs = {each.name: by_turn[:, number] for number, each in enumerate(contenders)}

    def ratios(name: str, other: str) -> np.ndarray:
        return np.median(costs[name] / costs[other], axis=0)

    for each in contenders:
        own_us, redis_us = np.median(costs[each.name], axis=0)
        row = [each.name, f"{own_us:,.1f}", f"{1e6 / own_us:,.0f}", f"{redis_us:.1f}", "", "", "", ""]
        quixes, plain = (
            (f"Quix Streams, `{each.kind}`", QUIX_KEEPING.format(each.kind)),
            f"Worker, `{each.kind}`",
        )
        if each.name.startswith(plain):
            row[4] = ", ".join(f"1/{ratios(quix, each.name)[0]:.1f}" for quix in quixes if quix in costs)
            if plain in costs:
                row[5] = f"{ratios(each.name, plain)[0]:.2f}×"
            if BASELINE in costs:
                row[6:] = (f"{ratio:.2f}×" for ratio in ratios(each.name, BASELINE))
        yield row


@click.command(help=__doc__)
@click.option("--site", "name", default="library", help="A real site, such as library or mall.")
@click.option("--baseline", type=click.Path(exists=True, path_type=Path), help="Another checkout's worker.")
@click.option("--only", multiple=True, help="Only the rows whose names end in this.")
@click.option("--devices", default=10_000)
@click.option("--turns", default=5)
@click.option("--rounds", default=4, help="In a turn.")
@click.option("--live", type=int, help="Scans a second.")
def main(name: str, baseline: Path | None, only: tuple[str, ...], **load: int) -> None:
    contenders = [each for each in CONTENDERS if not only or each.name.replace("`", "").endswith(only)]
    if baseline:
        contenders.insert(0, Contender(BASELINE, "auto", checkout=baseline.resolve()))
    with scratch_folder() as folder, broker() as kafka:
        site, devices = Site.shared(name, folder), load["devices"]
        header = ["Pipeline", "CPU, µs a scan", "Scans a core-second", "Redis, µs a scan", "Of Quix's"]
        header += "Of the plain worker's", "Of the baseline's", "Redis, of the baseline's"
        measured = rows(contenders, Load(kafka, site, devices, load["turns"], load["rounds"], load["live"]))
        print_table(f"{devices:,} devices, {site.name} scans", header, measured)


if __name__ == "__main__":
    main()
