"""What the worker sends to Kafka: events, rejects and, if a topic is named for them, fixes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec
from aiokafka import AIOKafkaProducer

from radiofix.engine.engine import Outcome
from radiofix.kafka.producer import send_all
from radiofix.kafka.rejects import Refused, send_rejects
from radiofix.service.status import Status
from radiofix.settings import Settings


@dataclass(frozen=True)
class Publisher:
    producer: AIOKafkaProducer
    settings: Settings
    status: Status

    async def send(self, outcome: Outcome, refused: Sequence[Refused]) -> None:
        """Returns once Kafka has everything. It waits while Kafka is down."""
        settings, sends = self.settings, []
        if events := outcome.events:
            keys, messages = [e.device.encode() for e in events], list(map(msgspec.json.encode, events))
            sends.append((settings.events_topic, partial(send_all, keys=keys, values=messages)))
        if settings.fixes_topic and (fixes := outcome.fixes):
            keys = list(map(str.encode, fixes.device))
            sends.append((settings.fixes_topic, partial(send_all, keys=keys, values=fixes.messages())))
        if refused:
            sends.append((settings.rejects_topic, partial(send_rejects, refused=refused)))
        await asyncio.gather(
            *(
                self.status.retry("kafka", f"sending to {t}", partial(send, self.producer, t))
                for t, send in sends
            )
        )
