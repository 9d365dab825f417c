"""The least that any aiokafka consumer of these scans must do: fetch them and decode their JSON.

It stores the time of each partition's last scan, so that the benchmark can tell how far it has got.
"""

import msgspec
import redis.asyncio
import uvloop
from aiokafka import AIOKafkaConsumer

from radiofix.settings import Settings
from radiofix.signals.wire import Scan
from radiofix.store.keys import Keys


async def main(settings: Settings) -> None:
    decode, keys = msgspec.json.Decoder(Scan).decode, Keys(settings.redis_prefix)
    store = redis.asyncio.from_url(settings.redis)
    options = {
        "bootstrap_servers": settings.kafka,
        "group_id": settings.group,
        "auto_offset_reset": "earliest",
    }
    async with AIOKafkaConsumer(settings.scans_topic, **options) as consumer:
        while True:
            fetched = await consumer.getmany(timeout_ms=1000)
            batches = [[decode(record.value) for record in records] for records in fetched.values()]
            if batches:
                await store.mset({keys.position(s[-1].device): b'{"time":%d}' % s[-1].time for s in batches})


if __name__ == "__main__":
    uvloop.run(main(Settings.from_environment()))
