"""Record batches as odd producers make them, and a way to send one as it is."""

import struct

from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from radiofix.kafka.producer import open_producer
from radiofix.service.clock import now_ms

CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


def batch_of(values, codec="none", *, headers=(), base_offset=0):
    builder = DefaultRecordBatchBuilder(2, CODECS[codec], False, -1, -1, -1, 1 << 30)
    for number, value in enumerate(values):
        builder.append(number, now_ms(), b"key", value, list(headers))
    return struct.pack(">q", base_offset) + bytes(builder.build())[8:]


def with_bad_header_name(values, **options):
    """No Python client will write a header's name that is not UTF-8, but those in C and Go do."""
    batch = batch_of(values, headers=[("????", b"x")], **options).replace(b"????", b"\xff\xfe\xfd\xfc")
    return batch[:17] + struct.pack(">I", calc_crc32c(batch[21:])) + batch[21:]


async def send_batches(settings, topic, batches, partition=0):
    async with open_producer(settings) as producer:
        await producer.partitions_for(topic)
        (broker,) = producer.client.cluster.brokers()
        for batch in batches:
            request = ProduceRequest(None, -1, 30_000, [(topic, [(partition, batch)])])
            assert (await producer.client.send(broker.nodeId, request)).topics[0][1][0][1] == 0
