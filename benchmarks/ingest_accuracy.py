"""The error of `office-ble`'s packets, sent as reports through ingest and a worker, against `locate`'s.

python -m benchmarks.ingest_accuracy [--model auto]
"""

import argparse
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import uvloop
from confluent_kafka import Consumer

import radiofix
from benchmarks.harness import SITES, broker, pipeline, print_table, scratch_folder
from benchmarks.ingest import Ingest, to_kafka, to_mqtt
from infra.mosquitto import Mosquitto
from radiofix.kafka.topics import ensure_topics
from radiofix.signals.scans import is_heard

_REPORTS_AT_ONCE = 200


def mean_error_m(packets: pl.DataFrame, fixes: pl.DataFrame) -> float:
    """Each packet is scored at the newest fix not after it, as on a live map, or else at the first fix."""
    fixes = (
        fixes.select("device", "time", fix_x="x", fix_y="y").drop_nulls().sort("time", maintain_order=True)
    )
    joined = packets.join_asof(fixes, on="time", by="device", check_sortedness=False)
    fix_x, fix_y = (pl.col(name).backward_fill().over("device") for name in ("fix_x", "fix_y"))
    return joined.select(((fix_x - pl.col("x")) ** 2 + (fix_y - pl.col("y")) ** 2).sqrt().mean()).item()


def live_fixes(kafka: str, model: Path, packets: pl.DataFrame, way: str) -> pl.DataFrame:
    reports = [
        (receiver, msgspec.json.encode({"receiver": receiver, "time": time_ms, "rssi": {device: level}}))
        for device, time_ms, receiver, level in packets.select("device", "time", "ap", "rssi").iter_rows()
    ]
    with pipeline(kafka) as pipe, ExitStack() as running:
        pipe.settings = settings = replace(pipe.settings, fixes_topic=f"{pipe.settings.group}.fixes")
        uvloop.run(ensure_topics(settings, [settings.reports_topic, settings.fixes_topic]))
        if way == "MQTT":
            mosquitto = running.enter_context(Mosquitto())
            ingest, send = Ingest(pipe, "--mqtt", mosquitto.url), running.enter_context(to_mqtt(mosquitto))
        else:
            ingest, send = Ingest(pipe), to_kafka(pipe)
        pipe.start("radiofix", "worker", model, "--metrics-port", 0)
        for first in range(0, len(reports), _REPORTS_AT_ONCE):
            send(reports[first : first + _REPORTS_AT_ONCE])
        heard = packets.filter(is_heard(packets["rssi"].to_numpy()))
        ingest.drain(heard.n_unique(["device", "time", "ap", "rssi"]))

        consumer = Consumer(
            {
                "bootstrap.servers": kafka,
                "group.id": f"{settings.group}.scoring",
                "auto.offset.reset": "earliest",
            }
        )
        running.callback(consumer.close)
        consumer.subscribe([settings.fixes_topic])
        fixes: list[dict] = []
        last = set(heard.group_by("device").agg(pl.max("time")).iter_rows())

        def has_every_last_fix() -> bool:
            fixes.extend(msgspec.json.decode(record.value()) for record in consumer.consume(10_000, 0.2))
            return last <= {(fix["device"], fix["time"]) for fix in fixes}

        pipe.wait_until(has_every_last_fix)
        return pl.DataFrame(fixes)


def errors_m(kafka: str, model: Path, test: Path) -> dict[str, float]:
    table = pl.read_parquet(test).sort("time", maintain_order=True)
    packets = table.with_columns(pl.col("time").dt.epoch("ms"))
    located = radiofix.locate(model, table)
    offline = np.hypot(located["x"] - table["x"], located["y"] - table["y"]).mean()
    live = {way: mean_error_m(packets, live_fixes(kafka, model, packets, way)) for way in ("Kafka", "MQTT")}
    return {"`locate`": offline, **live}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    kind = parser.parse_args().model
    with broker() as kafka, scratch_folder() as folder:
        radiofix.train(SITES / "office-ble" / "survey.parquet", folder / "model", model=kind)
        errors = errors_m(kafka, folder / "model", SITES / "office-ble" / "test.parquet")
    rows = ([way, f"{error:.3f}", f"{error / errors['`locate`'] - 1:+.1%}"] for way, error in errors.items())
    print_table(f"office-ble, {kind} model", ["Through", "Mean error (m)", "Against `locate`"], rows)


if __name__ == "__main__":
    main()
