"""Producers as users have them. Each sends a fifth of the scans with each codec."""

import asyncio
import subprocess
from pathlib import Path

import confluent_kafka
from aiokafka import AIOKafkaProducer

from infra.services import JAVA_OPTIONS, kafka_classpath
from tests.support import require, skip_if_unavailable

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def shares(rig):
    """Each codec, with its stretch of (key, value) pairs."""
    records = [(device.encode(), message) for device, message in zip(rig.devices, rig.messages, strict=True)]
    size = len(records) // len(CODECS)
    return [(codec, records[number * size : (number + 1) * size]) for number, codec in enumerate(CODECS)]


def assert_all_arrived_and_nothing_else(rig, worker):
    rig.sent = len(rig.messages)
    rig.wait_fresh(worker)
    # Markers and aborted records take offsets too, and must not look like a backlog.
    worker.child.wait_until(lambda: set(worker.samples("consumer_lag")) == {0}, "no lag")
    rig.assert_as_undisturbed()
    assert worker.metric("scans_total") == rig.sent


def test_aiokafka(rig):
    async def send(codec, records):
        options = {"bootstrap_servers": rig.settings.kafka, "linger_ms": 5}
        async with AIOKafkaProducer(
            compression_type=None if codec == "none" else codec, **options
        ) as producer:
            await asyncio.gather(*[await producer.send(rig.settings.scans_topic, v, k) for k, v in records])

    worker = rig.start().wait_ready()
    for codec, records in shares(rig):
        asyncio.run(send(codec, records))
    assert_all_arrived_and_nothing_else(rig, worker)


def test_confluent_kafka_with_its_own_partitioner_and_aborted_transactions(rig):
    worker, topic = rig.start().wait_ready(), rig.settings.scans_topic
    for codec, records in shares(rig):
        options = {"bootstrap.servers": rig.settings.kafka, "transactional.id": topic, "log_level": 2}
        producer = confluent_kafka.Producer(options | {"compression.type": codec})
        producer.init_transactions(120)
        producer.list_topics(topic, 120)
        # The last thing in every partition is an aborted transaction.
        for prefix, end in (
            (b"phone-", producer.commit_transaction),
            (b"ghost-", producer.abort_transaction),
        ):
            producer.begin_transaction()
            for key, value in records:
                producer.produce(topic, value.replace(b"phone-", prefix), key)
            assert producer.flush(120) == 0
            end(120)
    assert_all_arrived_and_nothing_else(rig, worker)


def test_kafkas_java_client_with_aborted_transactions(rig, tmp_path):
    require("javac")  # running a source file takes the whole JDK
    with skip_if_unavailable():
        java = [
            require("java"),
            *JAVA_OPTIONS,
            "-cp",
            kafka_classpath(),
            Path(__file__).with_name("Produce.java"),
        ]
    worker = rig.start().wait_ready()
    for codec, records in shares(rig):
        (tmp_path / codec).write_bytes(b"\n".join(map(b"\t".join, records)))
    command = [*java, rig.settings.kafka, rig.settings.scans_topic, *CODECS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert_all_arrived_and_nothing_else(rig, worker)
