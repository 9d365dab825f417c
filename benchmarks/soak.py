"""Two workers under steady traffic and random faults. Nothing may be lost, and memory must stay flat.

    python -m benchmarks.soak [--minutes N] [--seed N]

Meanwhile other producers' clocks are slow, fast or jumping, unreadable batches come, and clients of `serve`
and `ingest` stall. On Linux each service runs under a cap on its memory.

A third worker then reads a clean copy of the good traffic, undisturbed, with a Redis of its own. Devices
fall silent one after another all through the run, so that the final fixes of some were made in the middle
of every fault. Each of those must equal the undisturbed one, and so must the set of their zone events.
"""

import random
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from threading import Event, Thread

import click
import msgspec
import numpy as np
import psutil

from benchmarks.harness import Pipeline, Site, device_id, pipeline, print_table, scratch_folder
from benchmarks.nuisances import FIRST_ODD, send_unreadable, send_with_wrong_clocks, stall_clients
from infra.services import Kafka, Redis, free_port
from radiofix.embedded.children import ChildProcess
from radiofix.kafka.topics import PARTITIONS
from radiofix.service.clock import now_ms
from tests.support import read_topic

ACTIVE = 2000  # devices, each with a scan a second
RETIRED_A_SECOND = 10
QUIET_S = (5, 20)  # between two faults
OUTAGE_S = (1, 12)
CAP_MB = 1000  # on what a process has allocated, touched or not


def start_capped(under_test: Pipeline, *arguments: object) -> ChildProcess:
    child = under_test.start("radiofix", *arguments)
    if psutil.LINUX:
        psutil.Process(child.process.pid).rlimit(psutil.RLIMIT_DATA, (CAP_MB << 20, CAP_MB << 20))
    return child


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
        return start_capped(self._under_test, *self._arguments)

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


def send_traffic(
    under_test: Pipeline, calm: Pipeline, site: Site, stop: Event, last_ms: dict[int, int], silence_s: int
) -> None:
    """Each second, one scan from each active device. The oldest devices retire and new ones come."""
    site.scan(0, 0, 0)  # the first takes a while
    start_s, second = time.monotonic(), 0
    while not stop.wait(start_s + second - time.monotonic()):
        time_ms, first = now_ms(), second * RETIRED_A_SECOND
        for device in range(first, first + ACTIVE):
            for run in (under_test, calm):
                run.send(device, site.scan(device, second, time_ms))
            last_ms[device] = time_ms
        send_with_wrong_clocks(under_test, site, second, 2000 * silence_s)
        second += 1
        for run in (under_test, calm):
            run.producer.poll(0)
    for run in (under_test, calm):
        run.producer.flush()


def outcome(run: Pipeline, last_ms: dict[int, int]) -> tuple[list[dict], list[dict]]:
    """Every device's final fix, once it is there, and every event."""
    run.wait_until(lambda: [fix and fix["time"] for fix in run.fixes(last_ms)] == list(last_ms.values()))
    for worker in run.children:
        worker.process.terminate()
        worker.process.wait()
    events = read_topic(run.settings, run.settings.events_topic)
    return run.fixes(last_ms), [msgspec.json.decode(event.value()) for event in events]


def is_same(fix: dict, other: dict) -> bool:
    apart_m = max(abs(fix[field] - other[field]) for field in ("x", "y", "accuracy"))
    return apart_m <= 0.011 and (fix["floor"], fix["zone"]) == (other["floor"], other["zone"])


@click.command(help=__doc__)
@click.option("--minutes", default=10.0)
@click.option("--seed", default=0)
@click.option("--model", "kind", default="radio-map")
def main(minutes: float, seed: int, kind: str) -> None:
    rng, faults, memory_mb, unreadable = random.Random(seed), Counter[str](), [], 0
    last_ms: dict[int, int] = {}
    silence_s, ports = round(120 * minutes) + 1200, (free_port(), free_port())
    with (
        scratch_folder() as folder,
        Kafka() as kafka,
        Redis("--appendonly", "yes") as redis,
        closing(Pipeline(kafka.address, redis.url)) as disturbed,
        pipeline(kafka.address) as calm,
    ):
        site = Site.shared("library", folder)
        arguments = ["worker", site.model(kind), "--site", site.zones(18), "--silence", silence_s]
        fleet, stop = Fleet(disturbed, arguments, kafka, redis), Event()
        serve = start_capped(disturbed, "serve", "--port", ports[0])
        ingest = start_capped(disturbed, "ingest", "--port", ports[1])
        disturbed.wait_until(lambda: "Ready" in fleet.elder.output())
        traffic = Thread(
            target=send_traffic, args=(disturbed, calm, site, stop, last_ms, silence_s), daemon=True
        )
        traffic.start()
        deadline, deck = time.monotonic() + 60 * minutes, []
        while time.monotonic() < deadline:
            with ExitStack() as sockets:
                stall_clients(sockets, *ports)
                time.sleep(rng.uniform(*QUIET_S))
                unreadable += send_unreadable(disturbed, rng.randrange(PARTITIONS))
                watched = (psutil.Process(child.process.pid) for child in (fleet.elder, serve, ingest))
                memory_mb.append([process.memory_info().rss / 1e6 for process in watched])
                deck = deck or rng.sample(Fleet.FAULTS, len(Fleet.FAULTS))
                faults[fault := deck.pop()] += 1
                click.echo(f"{time.strftime('%X')} {fault}, at {np.round(memory_mb[-1])} MB", err=True)
                getattr(fleet, fault)(rng.uniform(*OUTAGE_S))
        stop.set()
        traffic.join()
        fixes, all_events = outcome(disturbed, last_ms)
        rejects = map(
            msgspec.json.decode,
            (r.value() for r in read_topic(disturbed.settings, disturbed.settings.rejects_topic)),
        )
        rejected = {(reject["partition"], reject["offset"]) for reject in rejects}
        calm.start("radiofix", *arguments)
        true_fixes, true_events = outcome(calm, last_ms)

    events = [event["id"] for event in all_events if event["device"].encode() < device_id(FIRST_ODD)]
    true_ids = {event["id"] for event in true_events}
    wrong = sum(not is_same(*pair) for pair in zip(fixes, true_fixes, strict=True))
    missing, invented = true_ids - set(events), set(events) - true_ids
    lost = {event["device"] for event in all_events if event["type"] == "lost"}
    quarters = [part.max(axis=0) for part in np.array_split(memory_mb, min(4, len(memory_mb)))]
    rows = [
        ["Faults", ", ".join(f"{name.replace('_', ' ')} ×{count}" for name, count in sorted(faults.items()))],
        ["Final fixes that differ", f"{wrong} of {len(fixes):,}"],
        ["Events missing", f"{len(missing)} of {len(true_events):,}"],
        ["Events invented", len(invented)],
        ["Events sent twice", f"{len(events) - len(set(events)):,}"],
        ["Devices `lost`, those with wrong clocks included", len(lost)],
        ["Rejects", f"{len(rejected)}, for {unreadable} unreadable batches"],
        *(
            [f"Memory of {name} in each quarter, MB", ", ".join(f"{each[column]:.0f}" for each in quarters)]
            for column, name in enumerate(("one worker", "`serve`", "`ingest`"))
        ),
    ]
    print_table(f"{minutes:g} minutes at {ACTIVE:,} scans a second, seed {seed}", ["", "Result"], rows)
    sys.exit(bool(wrong or missing or invented or lost or len(rejected) != unreadable))


if __name__ == "__main__":
    main()
