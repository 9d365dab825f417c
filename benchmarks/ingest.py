"""The cost of `radiofix ingest` by way in: 5,000 simulated tags, each heard by six receivers a second.

python -m benchmarks.ingest [--seconds 10] [--only kafka,minew]
"""

import argparse
import asyncio
import itertools
import re
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np
import psutil
import uvloop
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.gateways import CLOUDS, MAKES, Packet, Post
from benchmarks.harness import Pipeline, broker, pipeline, print_table
from infra.mosquitto import Mosquitto
from infra.services import HOST
from radiofix.kafka.topics import ensure_topics
from radiofix.service.clock import now_ms

TAGS, HEARD_BY, RECEIVERS = 5_000, 6, 300
_BACKLOG_S = 30

Send = Callable[[list[Post]], None]


class Ingest:
    """A running `radiofix ingest`."""

    def __init__(self, pipe: Pipeline, *flags: object) -> None:
        self.pipe = pipe
        self.child = child = pipe.start("radiofix", "ingest", "--port", 0, *flags)
        pipe.wait_until(lambda: "Reading" in child.output())
        pipe.wait_until(lambda: "Subscribed" in child.output() or "--mqtt" not in flags)
        self.url = re.search(r"Listening on (\S+)", child.output())[1]

    def metric(self, name: str) -> float:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/metrics") as page:
            values = re.findall(rf"^radiofix_ingest_{name}\S* (\S+)", page.read().decode(), re.M)
        return sum(map(float, values))

    def cpu_s(self) -> float:
        return sum(psutil.Process(self.child.process.pid).cpu_times()[:2])


def drain(ingests: Sequence[Ingest], readings: int) -> None:
    """Waits until so many readings have been taken from the reports topic, and forwarded or dropped."""

    def total(name: str) -> float:
        return sum(ingest.metric(name) for ingest in ingests)

    ingests[0].pipe.wait_until(
        lambda: not time.sleep(0.3) and total("(?:readings|dropped)_total") >= readings and not total("held")
    )


def to_kafka(pipe: Pipeline) -> Send:
    def send(posts: list[Post]) -> None:
        for key, message in posts:
            pipe.producer.produce(pipe.settings.reports_topic, message, key)
        pipe.producer.flush()

    return send


@contextmanager
def to_http(url: str) -> Iterator[Send]:
    """A request for each post, over as many connections as there are posts at once."""

    async def post(session: aiohttp.ClientSession, path: str, body: bytes) -> None:
        async with session.post(url + path, data=body) as response:
            assert response.status == 200, await response.text()
            await response.read()

    async def connect() -> aiohttp.ClientSession:
        return aiohttp.ClientSession()

    async def post_all(posts: list[Post]) -> None:
        await asyncio.gather(*(post(session, *each) for each in posts))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        session = runner.run(connect())
        yield lambda posts: runner.run(post_all(posts))
        runner.run(session.close())


@contextmanager
def to_mqtt(mosquitto: Mosquitto, qos: int = 1) -> Iterator[Send]:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect(HOST, mosquitto.port)
    client.loop_start()

    def send(posts: list[Post]) -> None:
        for sent in [client.publish(*each, qos=qos) for each in posts][-1:]:
            sent.wait_for_publish()

    yield send
    client.disconnect()
    client.loop_stop()


class Case(NamedTuple):
    way: str
    make: str  # or "reports", our own
    tags: int = TAGS
    per_message: int = 100
    processes: int = 1

    @property
    def name(self) -> str:
        return f"{self.way} {self.make}" + (f", {self.processes} processes" if self.processes > 1 else "")

    def posts(self, packets: Sequence[Packet]) -> list[Post]:
        if self.make != "reports":
            return MAKES[self.make](packets)
        receiver, levels = packets[0].receiver, {each.device: each.rssi for each in packets}
        address = {"http": "/v1/reports", "mqtt": f"radiofix/reports/{receiver}"}.get(self.way, receiver)
        report = {"receiver": receiver, "time": packets[-1].time_ms, "rssi": levels}
        return [Post(address, msgspec.json.encode(report))]


CASES = [
    Case("kafka", "reports"),
    Case("kafka", "reports", per_message=1),
    Case("backlog", "reports"),
    Case("backlog", "reports", processes=2),
    Case("http", "reports"),
    Case("http", "reports", TAGS // 20, 1),
    *(Case("http", make) for make in ("flat", "minew", "ruuvi", "ingics", "raddec")),
    *(Case("http", make, per_message=3_000) for make in CLOUDS),
    Case("mqtt", "reports"),
    Case("mqtt", "espresense", TAGS // 10, 1),
    Case("mqtt", "openmqttgateway", TAGS // 10, 1),
    Case("mqtt qos 1", "espresense", TAGS // 10, 1),
]


def one_second(case: Case) -> list[list[list[Packet]]]:
    """For each tenth of a second, the packets of each message. Their times are before it is sent."""
    random = np.random.default_rng(0)
    heard: defaultdict[int, list[Packet]] = defaultdict(list)
    for tag, near in itertools.product(range(case.tags), range(HEARD_BY)):
        number = (tag + near) % RECEIVERS
        receiver, device = (
            f"02:00:00:00:{number.to_bytes(2).hex(':')}",
            f"c3:00:00:00:{tag.to_bytes(2).hex(':')}",
        )
        packet = Packet(receiver, device, int(random.integers(-95, -50)), tag * 37 % 1000)
        heard[0 if case.make in CLOUDS else number].append(packet)
    ticks: list[list[list[Packet]]] = [[] for _ in range(10)]
    for packets in heard.values():
        for first in range(0, len(packets), case.per_message):
            tick = int(random.integers(10))
            part = packets[first : first + case.per_message]
            aged = [each._replace(time_ms=-((100 * tick - each.time_ms) % 1000)) for each in part]
            ticks[tick].append(sorted(aged, key=lambda each: each.time_ms))
    return ticks


def feed(send: Send, case: Case, seconds: int, start_ms: int | None = None) -> int:
    """Sends in real time or, from `start_ms` on, flat out. Returns the count of readings."""
    ticks = one_second(case)
    started_s, first_ms, readings = time.monotonic(), start_ms or now_ms(), 0
    for number in range(10 * seconds):
        if start_ms is None:
            time.sleep(max(0, started_s + number / 10 - time.monotonic()))
        time_ms, posts = first_ms + 100 * number, []
        for packets in ticks[number % 10]:
            posts += case.posts([Packet(*each[:3], time_ms + each.time_ms) for each in packets])
            readings += len(packets)
        send(posts)
    return readings


def measure(kafka: str, case: Case, seconds: int) -> list[str]:
    with pipeline(kafka) as pipe, ExitStack() as running:
        uvloop.run(ensure_topics(pipe.settings, [pipe.settings.reports_topic]))
        if case.way.startswith("mqtt"):
            mosquitto = running.enter_context(Mosquitto())
            ingests = [Ingest(pipe, "--mqtt", mosquitto.url)]
            qos = int(case.make == "reports" or case.way.endswith("1"))
            send = running.enter_context(to_mqtt(mosquitto, qos))
        else:
            ingests = [Ingest(pipe) for _ in range(case.processes)]
            send = running.enter_context(to_http(ingests[0].url)) if case.way == "http" else to_kafka(pipe)
        merges = case.make != "meraki"
        drain(
            ingests,
            merges * (warming := feed(send, case, 2, now_ms() - 60_000 if case.way == "backlog" else None)),
        )

        before_s = [each.cpu_s() for each in ingests]
        if case.way == "backlog":  # it builds up while they are stopped
            with suspended(ingests):
                readings = feed(send, case, seconds := _BACKLOG_S, now_ms() - 1000 * _BACKLOG_S)
        else:
            readings = feed(send, case, seconds)
        drain(ingests, merges * (warming + readings))
        cpu_s = max(each.cpu_s() - before for each, before in zip(ingests, before_s, strict=True))
        return [
            case.name,
            f"{case.per_message:,}",
            f"{readings / seconds:,.0f}",
            f"{cpu_s / seconds:.2f}",
            f"{1e6 * cpu_s / readings:.1f}",
            f"{pipe.memory_mb()[0] / case.processes:.0f}",
        ]


@contextmanager
def suspended(ingests: Sequence[Ingest]) -> Iterator[None]:
    processes = [psutil.Process(each.child.process.pid) for each in ingests]
    for process in processes:
        process.suspend()
    yield
    for process in processes:
        process.resume()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--only", default="", help="parts of cases' names, with commas between")
    options = parser.parse_args()
    header = ["Way in", "Readings a message", "Readings/s", "Cores", "CPU µs a reading", "MB"]
    cases = [case for case in CASES if any(part in case.name for part in options.only.split(","))]
    with broker() as kafka:
        rows = (measure(kafka, case, options.seconds) for case in cases)
        print_table("Ingest's busiest process, from the source to the scans topic, simulated", header, rows)


if __name__ == "__main__":
    main()
