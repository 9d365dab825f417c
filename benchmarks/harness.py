"""What the speed benchmarks share: servers, the site, traffic, and processes whose CPU is measured."""

import os
import platform
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import psutil
import redis
import shapely
import uvloop
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

import radiofix
from benchmarks.datasets import DATA
from infra.services import Kafka, Redis
from radiofix.embedded.children import ChildProcess
from radiofix.kafka.topics import PARTITIONS, ensure_topics
from radiofix.offline.locating import locate_scans
from radiofix.service.clock import now_ms
from radiofix.settings import Settings
from radiofix.signals.survey import Survey
from radiofix.signals.wire import encode_scans
from radiofix.simulator import START_MS, Crowd, grid_survey, office
from radiofix.store.keys import Keys
from radiofix.tables import long_table, read_survey

ROOT = Path(__file__).parents[1]
SITES = DATA / "sites"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_PATIENCE_S = 300


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time as they are measured."""
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    print(f"\n{title} ({machine}; load {os.getloadavg()[0]:.1f} at the start)\n")
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


@dataclass(frozen=True)
class Site:
    name: str
    survey: Survey
    test: Survey
    folder: Path

    @classmethod
    def shared(cls, name: str, folder: Path) -> "Site":
        """A real site, its APs renamed to MACs so that messages have their usual size.

        Where the real surveys are absent, a simulated office stands in, under that name.
        """
        if not SITES.is_dir():
            world = office(storeys=4, corridors=3, rooms_along=8)
            walks = Crowd(world, 20).between(START_MS, START_MS + 200_000)
            return cls("simulated office", grid_survey(world), walks, folder)
        survey, test = (read_survey(SITES / name / f"{part}.parquet") for part in ("survey", "test"))
        aps = sorted({*survey.scans.aps, *test.scans.aps})
        mac = {ap: f"02:00:5e:10:{number.to_bytes(2).hex(':')}" for number, ap in enumerate(aps)}
        renamed = (
            replace(s, scans=replace(s.scans, aps=[mac[ap] for ap in s.scans.aps])) for s in (survey, test)
        )
        return cls(name, *renamed, folder)

    def model(self, kind: str, checkout: Path = ROOT) -> Path:
        """Trained once by that checkout, or taken from the folder that RADIOFIX_BENCH_MODELS names."""
        name = f"{self.name}-{kind}" + ("" if checkout == ROOT else f"-{checkout.name}")
        folder, survey = (
            Path(os.environ.get("RADIOFIX_BENCH_MODELS", self.folder), name),
            self.folder / "survey.parquet",
        )
        if not folder.exists():
            long_table(self.survey).write_parquet(survey)
            command = [sys.executable, "-m", "radiofix", "train", survey, "--model", kind, "--out", folder]
            subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        return folder

    @cached_property
    def readings(self) -> list[bytes]:
        """The `rssi` object of each test scan, walk by walk, but for the few that give no fix."""
        scans = self.test.scans
        alone = locate_scans(radiofix.load(self.model("knn")), scans, track=False).fixes
        order = np.lexsort((scans.time_ms, scans.device.astype(str)))
        messages = encode_scans(scans.take(order[alone["x"].is_not_null().to_numpy()[order]]))
        return [msgspec.json.encode(msgspec.json.decode(message)["rssi"]) for message in messages]

    def scan(self, device: int, turn: int, time_ms: int) -> bytes:
        """Each device goes through the test walks from a starting point of its own."""
        rssi = self.readings[(device * 7919 + turn) % len(self.readings)]
        return b'{"device":"%s","time":%d,"rssi":%s}' % (device_id(device), time_ms, rssi)

    def zones(self, count: int, registered: int = 0, *, walls: bool = False) -> Path:
        """A site file whose zones tile the surveyed area. It registers the first devices."""
        lines = ["version = 1", 'devices_file = "devices.csv"' if registered else ""]
        register = (f"{device_id(n).decode()},Asset {n},type-{n % 20}" for n in range(registered))
        (self.folder / "devices.csv").write_text("\n".join(["id,name,type", *register]))
        side = round((count / len(self.survey.floors)) ** 0.5)
        for number, label in enumerate(self.survey.floors):
            xy = self.survey.xy[self.survey.floor == number]
            xs, ys = np.linspace(xy.min(axis=0) - 1, xy.max(axis=0) + 1, side + 1).T.tolist()
            if walls:
                ground = shapely.union_all(
                    shapely.buffer(shapely.points(np.unique(xy.round(), axis=0)), 2.5, 2)
                )
                (self.folder / f"walkable-{number}.geojson").write_text(shapely.to_geojson(ground))
                lines += f'[floors."{label}"]', f'walkable_file = "walkable-{number}.geojson"'
            lines.append(f'[floors."{label}".zones]')
            for i, j in np.ndindex(side, side):
                corners = [[xs[i + a], ys[j + b]] for a, b in ((0, 0), (1, 0), (1, 1), (0, 1))]
                lines.append(f"zone-{i}-{j} = {corners}")
        (self.folder / "zones.toml").write_text("\n".join(lines))
        return self.folder / "zones.toml"


def device_id(number: int) -> bytes:
    return b"phone-%07d" % number


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="radiofix-bench-") as name:
        yield Path(name)


@contextmanager
def broker() -> Iterator[str]:
    """The one in RADIOFIX_KAFKA, or a new one."""
    with ExitStack() as running:
        yield os.environ.get("RADIOFIX_KAFKA") or running.enter_context(Kafka()).address


class Pipeline:
    """New topics, a producer, and the consumers under test."""

    def __init__(self, kafka: str, redis_url: str) -> None:
        name = f"bench-{secrets.token_hex(4)}"
        topics = {f"{kind}_topic": f"{name}.{kind}" for kind in ("scans", "reports", "events", "rejects")}
        self.settings = Settings(kafka=kafka, redis=redis_url, group=name, **topics)
        self.keys = Keys(self.settings.redis_prefix)
        self.redis = redis.Redis.from_url(redis_url)
        self.children: list[ChildProcess] = []
        self._cleanup = ExitStack()
        self._live_sent = self._turn = self._round_ms = 0
        uvloop.run(ensure_topics(self.settings, [self.settings.scans_topic]))
        options = {"enable.idempotence": True, "queue.buffering.max.messages": 1_000_000, "log_level": 2}
        self.producer = Producer({"bootstrap.servers": kafka, "message.timeout.ms": 0, **options})
        self.producer.list_topics(self.settings.scans_topic, _PATIENCE_S)

    def start(self, module: str, *arguments: object, checkout: Path = ROOT) -> ChildProcess:
        env = os.environ | ONE_THREAD | self.settings.environment() | {"PYTHONPATH": str(checkout)}
        env["RADIOFIX_METRICS_PORT"] = "0"
        folder = self._cleanup.enter_context(scratch_folder())
        self.children.append(
            ChildProcess([sys.executable, "-m", module, *map(str, arguments)], folder, "log", env)
        )
        return self.children[-1]

    def send(self, device: int, message: bytes, stamp_ms: int = 0) -> None:
        """With no `stamp_ms`, the record has the present time."""
        where = {"partition": device % PARTITIONS, "timestamp": stamp_ms}
        self.producer.produce(self.settings.scans_topic, message, device_id(device), **where)

    def round(self, site: Site, devices: range, turn: int, time_ms: int) -> None:
        """One scan from each device. Returns when the last of each partition has its fix in Redis."""
        for device in devices:
            self.send(device, site.scan(device, turn, time_ms))
        self.producer.flush()
        self.wait_until(
            lambda: all(fix and fix["time"] == time_ms for fix in self.fixes(devices[-PARTITIONS:]))
        )

    def rounds(self, site: Site, devices: int, period_ms: int, *counts: int) -> Iterator[None]:
        """Runs rounds whose times are `period_ms` apart and end now, pausing after each of the `counts`."""
        time.sleep(max(0, self._round_ms + sum(counts) * period_ms - now_ms()) / 1000)  # after any before
        self._round_ms = now_ms() - sum(counts) * period_ms
        for count in counts:
            for _ in range(count):
                self._turn, self._round_ms = self._turn + 1, self._round_ms + period_ms
                self.round(site, range(devices), self._turn, self._round_ms)
            yield

    def live(self, site: Site, devices: int, per_second: float, seconds: float) -> Iterator[int]:
        """Sends scans at an even pace, stamped as they go, the devices in turn. Yields the count, often."""
        site.scan(0, 0, 0)  # the first takes a while
        start_s, sent = time.monotonic(), 0
        while (elapsed_s := time.monotonic() - start_s) < seconds:
            time_ms, due = now_ms(), int(elapsed_s * per_second) + 1
            for number in range(self._live_sent + sent, self._live_sent + due):
                turn, device = divmod(number, devices)
                self.send(device, site.scan(device, turn, time_ms))
            sent = due
            self.producer.poll(0)
            yield sent
            time.sleep(max(0.001, start_s + sent / per_second - time.monotonic()))
        self._live_sent += sent
        self.producer.flush()

    def fixes(self, devices: Iterable[int]) -> list[dict | None]:
        stored = self.redis.mget([self.keys.position(device_id(device).decode()) for device in devices])
        return [message and msgspec.json.decode(message) for message in stored]

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            for child in self.children:
                if child.has_ended() or time.monotonic() > deadline:
                    raise RuntimeError(f"{child.process.args} gives no fixes:\n{child.output()[-4000:]}")
            time.sleep(0.02)

    def _processes(self) -> list[psutil.Process]:
        parents = [psutil.Process(child.process.pid) for child in self.children]
        return [process for parent in parents for process in (parent, *parent.children(recursive=True))]

    def cpu_s(self) -> np.ndarray:
        """User and system time so far, of all the consumers' threads, and of Redis."""
        used = self.redis.info("cpu")
        consumers = sum(sum(process.cpu_times()[:2]) for process in self._processes())
        return np.array([consumers, used["used_cpu_user"] + used["used_cpu_sys"]])

    def memory_mb(self) -> np.ndarray:
        """Resident in the consumers, and used in Redis."""
        consumers = sum(process.memory_info().rss for process in self._processes())
        return np.array([consumers, self.redis.info("memory")["used_memory"]]) / 1e6

    def close(self) -> None:
        for child in self.children:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.process.pid, signal.SIGKILL)
            child.end()
        self._cleanup.close()
        admin = AdminClient({"bootstrap.servers": self.settings.kafka, "log_level": 2})
        ours = [name for name in admin.list_topics(timeout=60).topics if name.startswith(self.settings.group)]
        for deletion in admin.delete_topics(ours).values():
            deletion.result()


@contextmanager
def pipeline(kafka: str) -> Iterator[Pipeline]:
    """With a Redis of its own, so that Redis's CPU and memory are the pipeline's alone."""
    with Redis() as server, closing(Pipeline(kafka, server.url)) as opened:
        yield opened


def rounds_to_fill(model: Path, period_ms: int) -> int:
    """After so many scans a device's window is as long as it gets."""
    window = radiofix.load(model).window
    return min(window.scans, window.span_ms // period_ms + 1)
