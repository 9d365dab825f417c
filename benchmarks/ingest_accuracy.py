"""The error of `office-ble`'s real packets, sent through ingest and a worker, against `locate`'s.

python -m benchmarks.ingest_accuracy [--model auto] [--only reports,second,default]

`reports` sends each packet as a report, flat out. `second` and `default` play the walks in real time, which
takes 150 s each, as every make of gateway would send them: once a second, or at the make's own pace.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import uvloop
from confluent_kafka import Consumer, TopicPartition

import radiofix
from benchmarks.gateways import CLOUDS, MAKES, Packet, Post
from benchmarks.harness import SITES, Pipeline, broker, pipeline, print_table, scratch_folder
from benchmarks.ingest import Ingest, drain, to_http, to_kafka, to_mqtt
from infra.mosquitto import Mosquitto
from radiofix.kafka.topics import PARTITIONS, ensure_topics
from radiofix.service.clock import now_ms
from radiofix.signals.scans import is_heard

_REPORTS_AT_ONCE = 200
_AS_HEARD_S = 0.1
PACES = {
    "second": [(make, 1) for make in MAKES if make != "ruuvi mqtt"],
    "default": [
        ("ruuvi", 10),
        ("meraki", 60),
        ("espresense", 5),
        ("openmqttgateway", 65),
        ("openmqttgateway", _AS_HEARD_S),
        ("ruuvi mqtt", _AS_HEARD_S),
    ],
}

Pace = tuple[str, float]  # a make, and the seconds between its posts


def mean_error_m(packets: pl.DataFrame, fixes: pl.DataFrame) -> float:
    """Each packet is scored at the newest fix not after it, as on a live map, or else at the first fix."""
    fixes = (
        fixes.select("device", "time", fix_x="x", fix_y="y").drop_nulls().sort("time", maintain_order=True)
    )
    joined = packets.join_asof(fixes, on="time", by="device", check_sortedness=False)
    fix_x, fix_y = (pl.col(name).backward_fill().over("device") for name in ("fix_x", "fix_y"))
    return joined.select(((fix_x - pl.col("x")) ** 2 + (fix_y - pl.col("y")) ** 2).sqrt().mean()).item()


@contextmanager
def located(kafka: str, model: Path, fixes: list[dict]) -> Iterator[Pipeline]:
    """Yields a pipeline with a worker. Once that has caught up with the scans, `fixes` gets all of them."""
    with pipeline(kafka) as pipe:
        pipe.settings = settings = replace(pipe.settings, fixes_topic=f"{pipe.settings.group}.fixes")
        uvloop.run(ensure_topics(settings, [settings.reports_topic, settings.fixes_topic]))
        pipe.start("radiofix", "worker", model, "--metrics-port", 0)
        yield pipe
        options = {"bootstrap.servers": kafka, "group.id": settings.group, "enable.auto.commit": False}
        with closing(Consumer(options)) as consumer:
            scans, out = (
                [TopicPartition(topic, p, 0) for p in range(PARTITIONS)]
                for topic in (settings.scans_topic, settings.fixes_topic)
            )
            ends = [consumer.get_watermark_offsets(each)[1] for each in scans]
            pipe.wait_until(
                lambda: (
                    not time.sleep(0.2) and ends == [max(it.offset, 0) for it in consumer.committed(scans)]
                )
            )
            count = sum(consumer.get_watermark_offsets(each)[1] for each in out)
            consumer.assign([TopicPartition(settings.fixes_topic, p, 0) for p in range(PARTITIONS)])
            while len(fixes) < count:
                fixes += [msgspec.json.decode(record.value()) for record in consumer.consume(10_000, 0.2)]


def as_reports(kafka: str, model: Path, packets: pl.DataFrame, way: str) -> pl.DataFrame:
    """The fixes."""
    prefix = "radiofix/reports/" if way == "MQTT" else ""
    reports = [
        Post(prefix + ap, msgspec.json.encode({"receiver": ap, "time": time_ms, "rssi": {device: level}}))
        for device, time_ms, ap, level in packets.select("device", "time", "ap", "rssi").iter_rows()
    ]
    with located(kafka, model, fixes := []) as pipe, ExitStack() as running:
        if way == "MQTT":
            mosquitto = running.enter_context(Mosquitto())
            ingest, send = Ingest(pipe, "--mqtt", mosquitto.url), running.enter_context(to_mqtt(mosquitto))
        else:
            ingest, send = Ingest(pipe), to_kafka(pipe)
        for first in range(0, len(reports), _REPORTS_AT_ONCE):
            send(reports[first : first + _REPORTS_AT_ONCE])
        heard = packets.filter(is_heard(packets["rssi"].to_numpy()))
        drain([ingest], heard.n_unique(["device", "time", "ap", "rssi"]))
    return pl.DataFrame(fixes)


def as_gateways(kafka: str, model: Path, packets: pl.DataFrame, paces: Sequence[Pace]) -> dict[Pace, float]:
    """Each make's error. All walks start now, and each make hears them under MACs of its own."""
    with (
        located(kafka, model, fixes := []) as pipe,
        Mosquitto() as mosquitto,
        to_mqtt(mosquitto, 0) as publish,
    ):
        ingest = Ingest(pipe, "--mqtt", mosquitto.url)
        start_ms = now_ms() + 10_000
        played = {pace: _as_played(packets, number, start_ms) for number, pace in enumerate(paces)}
        schedule: defaultdict[int, list[Post]] = defaultdict(list)
        for (make, pace_s), walks in played.items():
            for (due_ms, _), heard in _by_post(walks, round(1000 * pace_s), make in CLOUDS).items():
                schedule[due_ms] += MAKES[make](heard)
        answers = []
        with to_http(ingest.url) as post, ThreadPoolExecutor(1) as posting:  # so that MQTT stays on time
            for due_ms, posts in sorted(schedule.items()):
                time.sleep(max(0, due_ms - now_ms()) / 1000)
                publish([each for each in posts if not each.address.startswith("/")])
                answers.append(posting.submit(post, [it for it in posts if it.address.startswith("/")]))
        assert not any(each.exception() for each in answers)
        drain([ingest], 0)
    return {pace: mean_error_m(walks, pl.DataFrame(fixes)) for pace, walks in played.items()}


def _as_played(packets: pl.DataFrame, number: int, start_ms: int) -> pl.DataFrame:
    walk = pl.col("device").rank("dense").cast(pl.String).str.zfill(2)
    return packets.with_columns(
        device=f"c3:00:00:00:{number:02x}:" + walk,
        time=pl.col("time") - pl.min("time").over("device") + start_ms,
    ).sort("time", maintain_order=True)


def _by_post(packets: pl.DataFrame, pace_ms: int, is_cloud: bool) -> dict[tuple[int, str], list[Packet]]:
    """By when each post is sent, and by whom. Gateways post at moments of their own."""
    phases = {ap: rank * 0.618 % 1 for rank, ap in enumerate(sorted(set(packets["ap"])))}
    posts = defaultdict(list)
    for ap, device, rssi, time_ms in packets.select("ap", "device", "rssi", "time").iter_rows():
        sender, phase_ms = ("", 0) if is_cloud else (ap, round(phases[ap] * pace_ms))
        due_ms = time_ms + pace_ms - (time_ms - phase_ms) % pace_ms
        posts[due_ms, sender].append(Packet(ap, device, round(rssi), time_ms))
    return posts


def errors_m(kafka: str, model: Path, test: Path, parts: Sequence[str] = ("reports",)) -> dict[str, float]:
    table = pl.read_parquet(test).sort("time", maintain_order=True)
    packets = table.with_columns(pl.col("time").dt.epoch("ms"))
    fixes = radiofix.locate(model, table)
    offline = np.hypot(fixes["x"] - table["x"], fixes["y"] - table["y"]).mean()
    errors = {"`locate`": offline}
    for way in ("Kafka", "MQTT") if "reports" in parts else ():
        errors[f"Reports, {way}"] = mean_error_m(packets, as_reports(kafka, model, packets, way))
    for paces in (PACES[part] for part in parts if part in PACES):
        for (make, pace_s), error in as_gateways(kafka, model, packets, paces).items():
            errors[f"{make}, every {pace_s} s"] = error
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--only", default="reports,second,default")
    options = parser.parse_args()
    kind, parts = options.model, options.only.split(",")
    with broker() as kafka, scratch_folder() as folder:
        radiofix.train(SITES / "office-ble" / "survey.parquet", folder / "model", model=kind)
        errors = errors_m(kafka, folder / "model", SITES / "office-ble" / "test.parquet", parts)
    rows = ([way, f"{error:.3f}", f"{error / errors['`locate`'] - 1:+.1%}"] for way, error in errors.items())
    print_table(f"office-ble, {kind} model", ["Through", "Mean error (m)", "Against `locate`"], rows)


if __name__ == "__main__":
    main()
