"""One worker process: its parts put together, run until a signal or a fatal error, and stopped."""

import asyncio
import gc
import logging
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import uvloop
from aiohttp import web
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from redis.asyncio import Redis
from redis.exceptions import RedisError

from radiofix.engine.engine import Engine, Limits
from radiofix.errors import RadiofixError, UnavailableError
from radiofix.kafka.connection import client_arguments, open_admin
from radiofix.kafka.producer import open_producer
from radiofix.kafka.topics import ensure_topics
from radiofix.service.listener import listening
from radiofix.service.probes import Probes
from radiofix.service.status import DEPENDENCIES, Status
from radiofix.service.tasks import on_stop, pause, supervised
from radiofix.settings import Settings
from radiofix.site.site import Site, read_site
from radiofix.store.connection import open_redis_async, redis_address, retry_redis
from radiofix.store.releases import Registry
from radiofix.store.writer import Writer
from radiofix.stream.agent import Agent
from radiofix.stream.ap_health import ApMetrics
from radiofix.stream.consumer import IDLE_WAIT_MS, GroupConsumer
from radiofix.stream.driver import run_agent
from radiofix.stream.metrics import Metrics
from radiofix.stream.rollout import Loaded, Rollout, load_folder
from radiofix.stream.state import State

log = logging.getLogger(__name__)

_METRICS_PORTS = range(9410, 9510)
_SHARE_HEALTH_S = 10.0
_PUBLISHED = "published model "  # the start of a commit's note


@dataclass(frozen=True)
class Job:
    folder: Path
    settings: Settings
    site_file: Path | None = None
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    fetch_wait_ms: int = IDLE_WAIT_MS


def run(job: Job) -> None:
    """Returns after SIGTERM or SIGINT, once the batch in hand is stored and committed."""
    scans_topic, *written = _topics(job.settings)
    if scans_topic in written:
        raise RadiofixError(f"The worker would read what it writes to {scans_topic}. Name another topic.")
    client_arguments(job.settings)  # a mistyped address is reported before the model is loaded
    redis_address(job.settings)
    site = read_site(job.site_file)
    with suppress(asyncio.CancelledError):
        uvloop.run(_work(job, site, load_folder(job.folder, site)))
    log.info("Stopped.")


async def _work(job: Job, site: Site, loaded: Loaded) -> None:
    task = asyncio.current_task()
    on_stop(lambda: task and (task.cancelling() or task.cancel()))
    settings, status, metrics = job.settings, Status(), Metrics()
    from_kafka = partial(status.retry, "kafka", "connecting")
    from_redis = partial(retry_redis, status, settings, "connecting")
    _add_status_gauges(metrics, status)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        probes = web.Application()
        probes.add_routes(Probes(metrics.registry, status.obstacles).routes())
        ports = _METRICS_PORTS if job.metrics_port is None else [job.metrics_port]
        url = await enter(listening(probes, job.metrics_host, ports, "--metrics-port"))
        log.info("Loaded %r. Metrics: %s/metrics", loaded.model, url)
        redis = await from_redis(lambda: enter(open_redis_async(settings, writing=True)))
        await from_kafka(lambda: ensure_topics(settings, _topics(settings)))
        producer = await from_kafka(lambda: enter(open_producer(settings)))

        def note() -> str:
            return _PUBLISHED + rollout.loaded.model.id if rollout.serves_published else ""

        consumer = GroupConsumer(settings, status, job.fetch_wait_ms, note)
        engine = Engine(loaded.model, site, job.limits)
        state = State(
            engine, Writer(redis, settings, status, job.limits.silence_ms, site.names), consumer.ends
        )
        agent = Agent(settings, loaded, engine, state, producer, status, metrics)
        rollout = Rollout(Registry(redis, settings), loaded, site, agent.use)
        await from_redis(rollout.start)
        stack.push_async_callback(rollout.leave)
        if not rollout.serves_published:
            await _warn_of_lost_release(settings, rollout.loaded)
        await from_kafka(consumer.start)
        stack.push_async_callback(consumer.stop)
        _add_work_gauges(metrics, engine, consumer, rollout)
        _tune_gc()
        await pause(0)
        async with supervised(consumer.watch(), rollout.follow(), _share_health(rollout, redis, settings)):
            await run_agent(consumer, agent.locate)


def _topics(settings: Settings) -> tuple[str, ...]:
    return settings.scans_topic, settings.events_topic, settings.rejects_topic, settings.fixes_topic


def _tune_gc() -> None:
    """A batch makes thousands of short-lived objects, and few cycles. Few passes are needed."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


async def _share_health(rollout: Rollout, redis: Redis, settings: Settings) -> NoReturn:
    while True:
        await pause(_SHARE_HEALTH_S)
        with suppress(RedisError):
            await rollout.loaded.watch.share(redis, settings)


async def _warn_of_lost_release(settings: Settings, loaded: Loaded) -> None:
    """Commits name the published model, so Kafka remembers it when Redis and every worker have not."""
    first = [TopicPartition(settings.scans_topic, 0)]
    with suppress(KafkaError, UnavailableError):
        async with open_admin(settings) as admin:
            commits = await admin.list_consumer_group_offsets(settings.group, partitions=first)
        for note in (commit.metadata or "" for commit in commits.values()):
            if note.startswith(_PUBLISHED) and note != _PUBLISHED + loaded.model.id:
                log.warning(
                    "Group %s last ran the %s, which Redis cannot supply. Serving %s: publish again.",
                    *(settings.group, note, loaded.model.id),
                )


def _add_status_gauges(metrics: Metrics, status: Status) -> None:
    metrics.gauge("ready", "1 while the worker can do its job.", [], lambda: {(): not status.obstacles()})
    metrics.gauge(
        "dependency_up",
        "0 while the worker waits for it.",
        ["dependency"],
        lambda: {(name,): status.is_up(name) for name in DEPENDENCIES},
    )


def _add_work_gauges(metrics: Metrics, engine: Engine, consumer: GroupConsumer, rollout: Rollout) -> None:
    metrics.gauge("devices", "Devices in memory.", [], lambda: {(): len(engine)})
    metrics.gauge(
        "consumer_lag",
        "Unapplied not yet processed.",
        ["partition"],
        lambda: {
            (str(partition),): lag
            for partition, lag in consumer.assignment.lag.items()
            if not consumer.assignment.revoked
        },
    )
    metrics.gauge(
        "model_info",
        "The model that serves.",
        ["id", "kind"],
        lambda: {(engine.model.id, engine.model.kind): 1},
    )
    metrics.gauge(
        "model_refused",
        "1 while the published model is not served.",
        [],
        lambda: {(): bool(rollout.refusal)},
    )
    metrics.registry.register(ApMetrics(lambda: rollout.loaded.watch))
