"""Two workers under steady traffic and random faults. Nothing may be lost, and memory must stay flat.

    python -m benchmarks.soak [--minutes N] [--seed N]

A third worker, in a group of its own with a Redis of its own, reads the same topic afterwards, undisturbed.
Devices fall silent one after another all through the run, so that the final fixes of some were made in the
middle of every fault. Each of those must equal the undisturbed one, and so must the set of zone events.
"""

import random
import signal
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace
from threading import Event, Thread

import click
import msgspec
import numpy as np
import psutil

from benchmarks.harness import Pipeline, Site, pipeline, print_table, scratch_folder
from infra.services import Kafka, Redis
from radiofix.embedded.children import ChildProcess
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.service.clock import now_ms
from tests.support import read_topic

ACTIVE = 2000  # devices, each with a scan a second
RETIRED_A_SECOND = 10
QUIET_S = (5, 20)  # between two faults
OUTAGE_S = (1, 12)


class Fleet:
    """The workers and their servers. Each method whose name is in FAULTS does harm, and then undoes it."""

    FAULTS = (
        "kill_worker",
        "stop_worker",
        "freeze_worker",
        "add_worker",
        "kill_redis",
        "fill_redis",
        "kill_kafka",
    )

    def __init__(self, under_test: Pipeline, arguments: list[object], kafka: Kafka, redis: Redis) -> None:
        self._under_test, self._arguments, self._kafka, self._redis = under_test, arguments, kafka, redis
        # The first is never ended, so that its memory tells of the whole run.
        self.elder, self._victim = self._start(), self._start()

    def _start(self) -> ChildProcess:
        return self._under_test.start("radiofix", *self._arguments)

    def _end(self, worker: ChildProcess, how: signal.Signals) -> None:
        if worker.has_ended():
            raise RuntimeError(f"A worker ended by itself:\n{worker.output()[-4000:]}")
        self._under_test.children.remove(worker)
        worker.end(how)

    def _replace_worker(self, how: signal.Signals, seconds: float) -> None:
        self._end(self._victim, how)
        time.sleep(seconds)
        self._victim = self._start()

    def kill_worker(self, seconds: float) -> None:
        self._replace_worker(signal.SIGKILL, seconds)

    def stop_worker(self, seconds: float) -> None:
        self._replace_worker(signal.SIGTERM, seconds)

    def freeze_worker(self, seconds: float) -> None:
        self._victim.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds + 5)  # often past its session, so that it wakes without its partitions
        self._victim.process.send_signal(signal.SIGCONT)

    def add_worker(self, seconds: float) -> None:
        extra = self._start()
        time.sleep(seconds + 5)
        self._end(extra, signal.SIGTERM)

    def kill_redis(self, seconds: float) -> None:
        self._redis.kill()
        time.sleep(seconds)
        self._redis.start()

    def fill_redis(self, seconds: float) -> None:
        self._under_test.redis.config_set("maxmemory", 1)
        time.sleep(seconds)
        self._under_test.redis.config_set("maxmemory", 0)

    def kill_kafka(self, seconds: float) -> None:
        self._kafka.kill()
        time.sleep(seconds)
        self._kafka.start()


def send_traffic(under_test: Pipeline, site: Site, stop: Event, last_ms: dict[int, int]) -> None:
    """Each second, one scan from each active device. The oldest devices retire and new ones come."""
    site.scan(0, 0, 0)  # the first takes a while
    start_s, second = time.monotonic(), 0
    while not stop.wait(start_s + second - time.monotonic()):
        time_ms, first = now_ms(), second * RETIRED_A_SECOND
        for device in range(first, first + ACTIVE):
            under_test.send(device, site.scan(device, second, time_ms))
            last_ms[device] = time_ms
        under_test.producer.poll(0)
        second += 1
    under_test.producer.flush()


def outcome(run: Pipeline, last_ms: dict[int, int]) -> tuple[list[dict], list[str]]:
    """Every device's final fix, once it is there, and the id of every event."""
    run.wait_until(lambda: [fix and fix["time"] for fix in run.fixes(last_ms)] == list(last_ms.values()))
    for worker in run.children:
        worker.process.terminate()
        worker.process.wait()
    events = read_topic(run.settings, run.settings.events_topic)
    return run.fixes(last_ms), [msgspec.json.decode(event.value())["id"] for event in events]


def is_same(fix: dict, other: dict) -> bool:
    apart_m = max(abs(fix[field] - other[field]) for field in ("x", "y", "accuracy"))
    return apart_m <= 0.011 and (fix["floor"], fix["zone"]) == (other["floor"], other["zone"])


@click.command(help=__doc__)
@click.option("--minutes", default=10.0)
@click.option("--seed", default=0)
def main(minutes: float, seed: int) -> None:
    rng, faults, memory_mb = random.Random(seed), Counter[str](), []
    last_ms: dict[int, int] = {}
    with (
        scratch_folder() as folder,
        Kafka() as kafka,
        Redis("--appendonly", "yes") as redis,
        closing(Pipeline(kafka.address, redis.url)) as disturbed,
    ):
        site = Site.shared("library", folder)
        arguments = ["worker", site.model(DEFAULT_KIND), "--site", site.zones(18), "--silence", 86_400]
        fleet, stop = Fleet(disturbed, arguments, kafka, redis), Event()
        disturbed.wait_until(lambda: "Ready" in fleet.elder.output())
        traffic = Thread(target=send_traffic, args=(disturbed, site, stop, last_ms), daemon=True)
        traffic.start()
        deadline, deck = time.monotonic() + 60 * minutes, []
        while time.monotonic() < deadline:
            time.sleep(rng.uniform(*QUIET_S))
            memory_mb.append(psutil.Process(fleet.elder.process.pid).memory_info().rss / 1e6)
            deck = deck or rng.sample(Fleet.FAULTS, len(Fleet.FAULTS))
            faults[fault := deck.pop()] += 1
            click.echo(f"{time.strftime('%X')} {fault}, at {memory_mb[-1]:.0f} MB", err=True)
            getattr(fleet, fault)(rng.uniform(*OUTAGE_S))
        stop.set()
        traffic.join()
        fixes, events = outcome(disturbed, last_ms)

        with pipeline(kafka.address) as calm:
            calm.settings = replace(calm.settings, scans_topic=disturbed.settings.scans_topic)
            calm.start("radiofix", *arguments)
            true_fixes, true_events = outcome(calm, last_ms)

    wrong = sum(not is_same(*pair) for pair in zip(fixes, true_fixes, strict=True))
    lost, invented = set(true_events) - set(events), set(events) - set(true_events)
    rows = [
        ["Faults", ", ".join(f"{name.replace('_', ' ')} ×{count}" for name, count in sorted(faults.items()))],
        ["Final fixes that differ", f"{wrong} of {len(fixes):,}"],
        ["Events lost", f"{len(lost)} of {len(true_events):,}"],
        ["Events invented", len(invented)],
        ["Events sent twice", f"{len(events) - len(set(events)):,}"],
        [
            "One worker's memory in each quarter, MB",
            ", ".join(f"{part.max():.0f}" for part in np.array_split(memory_mb, min(4, len(memory_mb)))),
        ],
    ]
    print_table(f"{minutes:g} minutes at {ACTIVE:,} scans a second, seed {seed}", ["", "Result"], rows)
    sys.exit(bool(wrong or lost or invented))


if __name__ == "__main__":
    main()
