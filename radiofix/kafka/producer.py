"""Sending messages in batches."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from itertools import repeat
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import murmur2

from radiofix.kafka.connection import REQUEST_TIMEOUT_MS, client_arguments, start_client
from radiofix.settings import Settings

_BATCH_BYTES = 256 << 10


@asynccontextmanager
async def open_producer(settings: Settings, **options: Any) -> AsyncIterator[AIOKafkaProducer]:
    """A started producer that waits for all replicas. `options` are aiokafka's. Leaving flushes it."""
    defaults = {"acks": "all", "max_batch_size": _BATCH_BYTES, "request_timeout_ms": REQUEST_TIMEOUT_MS}
    producer = AIOKafkaProducer(**client_arguments(settings), **defaults | options)
    try:
        await start_client(producer, settings)
        yield producer
    finally:
        await producer.stop()


@lru_cache(1 << 17)
def _hash(key: bytes) -> int:
    return murmur2(key) & 0x7FFFFFFF


async def send_all(
    producer: AIOKafkaProducer,
    topic: str,
    keys: Iterable[bytes],
    values: Iterable[bytes],
    timestamps_ms: Iterable[int] | None = None,
) -> None:
    """Sends messages and waits until Kafka has them all, at a fraction of the cost of `send` for each.

    Keys choose partitions as in Java's client, and one key's messages keep their order.
    """
    count = len(await producer.partitions_for(topic))
    by_partition: defaultdict[int, list[tuple[bytes, bytes, int | None]]] = defaultdict(list)
    times: Iterable[int | None] = repeat(None) if timestamps_ms is None else timestamps_ms
    for message in zip(keys, values, times, strict=False):
        by_partition[_hash(message[0]) % count].append(message)

    async def send(partition: int) -> None:
        batch = producer.create_batch()
        for key, value, time_ms in by_partition[partition]:
            if batch.append(key=key, value=value, timestamp=time_ms) is None:
                await (await producer.send_batch(batch, topic, partition=partition))
                batch = producer.create_batch()
                batch.append(key=key, value=value, timestamp=time_ms)
        await (await producer.send_batch(batch, topic, partition=partition))

    for failure in await asyncio.gather(*map(send, by_partition), return_exceptions=True):
        if failure is not None:
            raise failure
