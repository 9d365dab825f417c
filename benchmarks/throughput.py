"""CPU per scan of the worker and its peers, on the same scans, each writing fixes to Redis.

    python -m benchmarks.throughput [--devices N] [--rounds N] [--only TEXT]

Scans go out in rounds: one from each device, timed a second after its last. A round starts when the one
before is in Redis, so no batch holds a device twice, and every scan costs a fix and a snapshot. Measuring
starts once the windows are full.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.harness import Site, broker, pipeline, print_table, rounds_to_fill, scratch_folder
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.service.clock import now_ms

PERIOD_MS = 1000


class Contender(NamedTuple):
    name: str
    kind: str
    module: str = "radiofix"
    zones: int = 0
    processes: int = 1


CONTENDERS = (
    Contender("Faust tutorial, 9-NN", DEFAULT_KIND, "benchmarks.peers.tutorial"),
    Contender("Quix Streams, default model", DEFAULT_KIND, "benchmarks.peers.quix"),
    Contender("Floor: `getmany` and decode", DEFAULT_KIND, "benchmarks.peers.floor"),
    Contender("Worker, default model", DEFAULT_KIND),
    Contender("Worker, default model, 200 zones", DEFAULT_KIND, zones=200),
    Contender("Worker, default model, 2 processes", DEFAULT_KIND, processes=2),
    Contender("Worker, `cnn-gpr`", "cnn-gpr"),
    Contender("Worker, `cnn-gpr`, 200 zones", "cnn-gpr", zones=200),
)


def arguments(contender: Contender, site: Site, model: Path) -> list[object]:
    if contender.module != "radiofix":
        return [model]
    zones = ["--site", site.zones(contender.zones)] if contender.zones else []
    return ["worker", model, "--processes", contender.processes, *zones]


def measure(contender: Contender, kafka: str, site: Site, devices: int, rounds: int) -> tuple[float, float]:
    """Microseconds per scan in the consumer, and in Redis."""
    model = site.model(contender.kind)
    with pipeline(kafka) as under_test:
        child = under_test.start(contender.module, *arguments(contender, site, model))
        if contender.processes > 1:
            under_test.wait_until(lambda: child.output().count("Ready") >= contender.processes)
        warm_up = rounds_to_fill(model, PERIOD_MS) + 1
        if "tutorial" in contender.module:  # it has no window, and a round takes it long enough
            under_test.round(site, range(devices // 20), 0, now_ms() - 2 * PERIOD_MS)
            warm_up, rounds = 0, 1
        before, after = (
            under_test.cpu_s() for _ in under_test.rounds(site, devices, PERIOD_MS, warm_up, rounds)
        )
        if not all(under_test.fixes(range(devices))) and "floor" not in contender.module:
            raise RuntimeError(f"{contender.name} left devices without a fix")
    return tuple((after - before) * 1e6 / (devices * rounds))


def rows(kafka: str, site: Site, devices: int, rounds: int, only: tuple[str, ...]) -> Iterator[list[str]]:
    peers_us: dict[str, float] = {}
    for contender in CONTENDERS:
        if only and not any(text.lower() in contender.name.lower() for text in only):
            continue
        own_us, redis_us = measure(contender, kafka, site, devices, rounds)
        row = [contender.name, f"{own_us:,.1f}", f"{1e6 / own_us:,.0f}", f"{redis_us:.1f}", "", "", ""]
        if contender.module != "radiofix":
            peers_us[contender.module.rpartition(".")[2]] = own_us
        else:
            for column, peer in enumerate(("tutorial", "quix", "floor"), 4):
                if peer in peers_us and (peer != "quix" or contender.kind == DEFAULT_KIND):
                    ratio = peers_us[peer] / own_us
                    row[column] = f"{1 / ratio if peer == 'floor' else ratio:.1f}×"
        yield row


@click.command(help=__doc__)
@click.option("--devices", default=10_000)
@click.option("--rounds", default=8)
@click.option("--only", multiple=True, help="Only the rows whose names hold this.")
def main(devices: int, rounds: int, only: tuple[str, ...]) -> None:
    with scratch_folder() as folder, broker() as kafka:
        site = Site.shared("library", folder)
        header = ["Pipeline", "CPU, µs a scan", "Scans a core-second", "Redis, µs a scan"]
        header += ["Better than the tutorial", "Better than Quix", "Above the floor"]
        print_table(
            f"{devices:,} devices, {site.name} scans", header, rows(kafka, site, devices, rounds, only)
        )


if __name__ == "__main__":
    main()
