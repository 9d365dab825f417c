"""The cost of `radiofix ingest` by way in: 5,000 simulated tags, each heard by six receivers a second.

python -m benchmarks.ingest [--seconds 15] [--only kafka]
"""

import argparse
import asyncio
import itertools
import re
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import aiohttp
import msgspec
import numpy as np
import uvloop
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from benchmarks.harness import Pipeline, broker, pipeline, print_table
from infra.mosquitto import Mosquitto
from infra.services import HOST
from radiofix.kafka.topics import ensure_topics
from radiofix.service.clock import now_ms

TAGS, HEARD_BY, RECEIVERS = 5_000, 6, 300
_BACKLOG_S = 60

Report = tuple[str, bytes]  # a receiver, and its message
Send = Callable[[list[Report]], None]


class Ingest:
    """A running `radiofix ingest`, and a sender for one way in."""

    def __init__(self, pipe: Pipeline, *flags: object) -> None:
        self.pipe = pipe
        child = pipe.start("radiofix", "ingest", "--port", 0, *flags)
        pipe.wait_until(lambda: "Reading" in child.output() and ("Subscribed" in child.output() or not flags))
        self.url = re.search(r"Listening on (\S+)", child.output())[1]

    def metric(self, name: str) -> float:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/metrics") as page:
            return sum(
                map(float, re.findall(rf"^radiofix_ingest_{name}\S* (\S+)", page.read().decode(), re.M))
            )

    def drain(self, readings: int) -> None:
        while self.metric("readings_total") < readings or self.metric("held"):
            self.pipe.wait_until(lambda: not time.sleep(0.2) and not self.pipe.children[0].has_ended())


def to_kafka(pipe: Pipeline) -> Send:
    def send(reports: list[Report]) -> None:
        for receiver, message in reports:
            pipe.producer.produce(pipe.settings.reports_topic, message, receiver)
        pipe.producer.flush()

    return send


@contextmanager
def to_http(url: str) -> Iterator[Send]:
    """A request for each report, over as many connections as there are reports in a tick."""

    async def post(session: aiohttp.ClientSession, message: bytes) -> None:
        async with session.post(f"{url}/v1/reports", data=message, raise_for_status=True) as response:
            await response.read()

    async def connect() -> aiohttp.ClientSession:
        return aiohttp.ClientSession()

    async def post_all(reports: list[Report]) -> None:
        await asyncio.gather(*(post(session, message) for _, message in reports))

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        session = runner.run(connect())
        yield lambda reports: runner.run(post_all(reports))
        runner.run(session.close())


@contextmanager
def to_mqtt(mosquitto: Mosquitto, espresense: bool = False) -> Iterator[Send]:
    client = Client(CallbackAPIVersion.VERSION2)
    client.connect(HOST, mosquitto.port)
    client.loop_start()

    def send(reports: list[Report]) -> None:
        for receiver, message in reports:
            if not espresense:
                sent = client.publish(f"radiofix/reports/{receiver}", message, qos=1)
                continue
            for tag, level in msgspec.json.decode(message)["rssi"].items():
                body = b'{"id":"%s","rssi@1m":-65,"rssi":%d.25,"distance":2.41,"int":1000}' % (
                    tag.encode(),
                    level,
                )
                sent = client.publish(f"espresense/devices/{tag}/{receiver}", body)
        sent.wait_for_publish()

    yield send
    client.disconnect()
    client.loop_stop()


def one_second(tags: int, per_report: int) -> list[list[tuple[str, bytes, int]]]:
    """For each tenth of a second, its reports: the receiver, the `rssi` object and its count of readings."""
    random = np.random.default_rng(0)
    heard: list[dict[str, int]] = [{} for _ in range(RECEIVERS)]
    for tag, near in itertools.product(range(tags), range(HEARD_BY)):
        heard[(tag + near) % RECEIVERS][f"c3:00:00:00:{tag.to_bytes(2).hex(':')}"] = int(
            random.integers(-95, -50)
        )
    ticks: list[list[tuple[str, bytes, int]]] = [[] for _ in range(10)]
    for receiver, levels in enumerate(heard):
        pairs = list(levels.items())
        for first in range(0, len(pairs), per_report):
            part = dict(pairs[first : first + per_report])
            ticks[random.integers(10)].append((f"gw-{receiver}", msgspec.json.encode(part), len(part)))
    return ticks


def feed(send: Send, ticks: list, seconds: int, start_ms: int | None = None) -> int:
    """Sends in real time or, from `start_ms` on, flat out. Returns the count of readings."""
    started_s, readings = time.monotonic(), 0
    for number in range(10 * seconds):
        if start_ms is None:
            time.sleep(max(0, started_s + number / 10 - time.monotonic()))
        time_ms, tick = now_ms() if start_ms is None else start_ms + 100 * number, ticks[number % 10]
        send(
            [
                (gw, b'{"receiver":"%s","time":%d,"rssi":%s}' % (gw.encode(), time_ms, rssi))
                for gw, rssi, _ in tick
            ]
        )
        readings += sum(count for _, _, count in tick)
    return readings


class Case(NamedTuple):
    way: str
    tags: int
    per_report: int


CASES = [
    Case("kafka", TAGS, 100),
    Case("kafka", TAGS, 1),
    Case("kafka backlog", TAGS, 100),
    Case("http", TAGS, 100),
    Case("http", TAGS // 20, 1),
    Case("mqtt", TAGS, 100),
    Case("espresense", TAGS // 10, 1),
]


def measure(kafka: str, case: Case, seconds: int) -> list[str]:
    ticks = one_second(case.tags, case.per_report)
    with pipeline(kafka) as pipe, ExitStack() as running:
        uvloop.run(ensure_topics(pipe.settings, [pipe.settings.reports_topic]))
        if case.way == "kafka backlog":
            readings = feed(to_kafka(pipe), ticks, _BACKLOG_S, now_ms() - 1000 * _BACKLOG_S)
            ingest, warming = Ingest(pipe), 0
        elif case.way in ("mqtt", "espresense"):
            mosquitto = running.enter_context(Mosquitto())
            ingest = Ingest(pipe, "--mqtt", mosquitto.url)
            send = running.enter_context(to_mqtt(mosquitto, case.way == "espresense"))
        else:
            ingest = Ingest(pipe)
            send = running.enter_context(to_http(ingest.url)) if case.way == "http" else to_kafka(pipe)
        if case.way != "kafka backlog":
            ingest.drain(warming := feed(send, ticks, 2))

        cpu_s, started_s = pipe.cpu_s()[0], time.monotonic()
        if warming:
            readings = feed(send, ticks, seconds)
            wall_s = max(seconds, time.monotonic() - started_s)
        ingest.drain(warming + readings)
        cpu_s = pipe.cpu_s()[0] - cpu_s
        wall_s = wall_s if warming else time.monotonic() - started_s
        return [
            case.way,
            str(case.per_report),
            f"{readings / wall_s:,.0f}",
            f"{cpu_s / wall_s:.2f}",
            f"{1e6 * cpu_s / readings:.1f}",
            f"{(warming + readings) / ingest.metric('scans_total'):.1f}",
            f"{pipe.memory_mb()[0]:.0f}",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--only", default="", help="the start of a way's name")
    options = parser.parse_args()
    header = [
        "Way in",
        "Readings a message",
        "Readings/s",
        "Cores",
        "CPU µs a reading",
        "Readings a scan",
        "MB",
    ]
    with broker() as kafka:
        rows = (measure(kafka, case, options.seconds) for case in CASES if case.way.startswith(options.only))
        print_table("Ingest, from the source to the scans topic, with simulated tags", header, rows)


if __name__ == "__main__":
    main()
