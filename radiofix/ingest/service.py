"""Ingest's parts, started together and stopped in order."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from radiofix.errors import RadiofixError
from radiofix.ingest.allow import AllowList
from radiofix.ingest.formats import load_formats
from radiofix.ingest.formats.format import Format
from radiofix.ingest.http import http_listener
from radiofix.ingest.intake import Intake
from radiofix.ingest.mqtt import Broker, Subscriber
from radiofix.ingest.operators import Merging, Rekeying
from radiofix.ingest.relay import Relay
from radiofix.ingest.sink import Sink, ignore_abandoned_sends
from radiofix.kafka.connection import open_admin
from radiofix.kafka.producer import open_producer
from radiofix.kafka.topics import ensure_topics
from radiofix.service.tasks import supervised
from radiofix.settings import Settings

_STOP_S = 20


@dataclass(frozen=True)
class Sources:
    """See `radiofix ingest --help`."""

    host: str
    port: int
    token: str = field(repr=False)
    merge_ms: int
    wait_ms: int
    merged_topic: str
    rekey_topic: str
    allow: Path | None
    mqtt: Broker | None
    mqtt_topics: Mapping[str, str]  # a format's name to its topic filter, in place of its usual one


async def run_ingest(
    settings: Settings, sources: Sources, stop: asyncio.Event, say: Callable[[str], None]
) -> None:
    """Runs until `stop` is set, and forwards what it holds before it returns."""
    merged_topic = sources.merged_topic or settings.scans_topic
    read, written = [settings.reports_topic, sources.rekey_topic], [settings.scans_topic, merged_topic]
    if set(read) & {*written, settings.rejects_topic} or read[0] == read[1]:
        raise RadiofixError("Ingest would read its own output. Give each topic a name of its own.")
    allowed = AllowList(sources.allow) if sources.allow else None
    formats = load_formats()
    mqtt_topics = _mqtt_topics(formats, sources.mqtt_topics)
    asyncio.get_running_loop().set_exception_handler(ignore_abandoned_sends)
    if sources.rekey_topic:
        async with open_admin(settings) as admin:
            if sources.rekey_topic not in await admin.list_topics():
                raise RadiofixError(f"Kafka shows no topic {sources.rekey_topic} to re-key.")
    await ensure_topics(settings, [settings.reports_topic, *written, settings.rejects_topic])

    async with open_producer(settings) as producer:
        sink = Sink(producer, settings, allowed)
        intake = Intake({"scans": settings.scans_topic, "reports": settings.reports_topic}, sink)
        subscriber = sources.mqtt and Subscriber(sources.mqtt, mqtt_topics, intake)
        merging = partial(Merging, sources.merge_ms, sink.metrics)
        relays = {f"{settings.group}.ingest": Relay(read[0], merged_topic, merging, sources.wait_ms, sink)}
        if sources.rekey_topic:
            relays[f"{settings.group}.rekey"] = Relay(read[1], written[0], Rekeying, sources.wait_ms, sink)
        listener = http_listener(formats.values(), intake, sources.host, sources.port, sources.token)
        async with supervised(intake.run(), sink.watch(), *[allowed.follow()] if allowed else []) as start:
            async with listener as url:
                running = [start(relay.run(settings, group, stop)) for group, relay in relays.items()]
                running += [start(subscriber.run(stop))] if subscriber else []
                say(f"Listening on {url}")
                await stop.wait()
            await asyncio.wait(running, timeout=_STOP_S)


def _mqtt_topics(formats: Mapping[str, Format], chosen: Mapping[str, str]) -> dict[str, Format]:
    if unknown := chosen.keys() - formats.keys():
        raise RadiofixError(f"There is no format {min(unknown)!r}. The formats are {', '.join(formats)}.")
    filters = [(chosen.get(name, each.mqtt_topic), each) for name, each in formats.items()]
    topics = {topic: each for topic, each in filters if topic}
    if not topics or len(topics) < sum(bool(topic) for topic, _ in filters):
        raise RadiofixError("--mqtt-topic must leave at least one format, each with a filter of its own.")
    return topics
