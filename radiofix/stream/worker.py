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
from radiofix.kafka.topics import ensure_topics, worker_topics
from radiofix.service.listener import listening
from radiofix.service.probes import Probes
from radiofix.service.status import DEPENDENCIES, Status
from radiofix.service.tasks import on_stop, pause, supervised
from radiofix.settings import Settings
from radiofix.site.site import Site, read_site
from radiofix.store.connection import open_redis_async, redis_address, retry_redis
from radiofix.store.releases import ReleaseStore
from radiofix.store.writer import Writer
from radiofix.stream.agent import Agent
from radiofix.stream.ap_health import add_ap_gauges
from radiofix.stream.consumer import IDLE_WAIT_MS, GroupConsumer
from radiofix.stream.driver import run_agent
from radiofix.stream.metrics import Metrics
from radiofix.stream.publisher import Publisher
from radiofix.stream.rollout import LoadedModel, Rollout, load_folder
from radiofix.stream.state import State

log = logging.getLogger(__name__)

_METRICS_PORTS = range(9410, 9510)
_SHARE_HEALTH_S = 10.0
_PUBLISHED = "published model "  # the start of a commit's metadata


@dataclass(frozen=True)
class WorkerConfig:
    folder: Path
    settings: Settings
    site_file: Path | None = None
    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    fetch_wait_ms: int = IDLE_WAIT_MS


def run(config: WorkerConfig) -> None:
    """Returns after SIGTERM or SIGINT, once the batch in hand is stored and committed."""
    scans_topic, *written = worker_topics(config.settings)
    if scans_topic in written:
        raise RadiofixError(f"The worker would read what it writes to {scans_topic}. Name another topic.")
    client_arguments(config.settings)  # a mistyped address is reported before the model is loaded
    redis_address(config.settings)
    site = read_site(config.site_file)
    with suppress(asyncio.CancelledError):
        uvloop.run(_work(config, site, load_folder(config.folder, site)))
    log.info("Stopped.")


async def _work(config: WorkerConfig, site: Site, loaded: LoadedModel) -> None:
    task = asyncio.current_task()
    on_stop(lambda: task and (task.cancelling() or task.cancel()))
    settings, status, metrics = config.settings, Status(), Metrics()
    from_kafka = partial(status.retry, "kafka", "connecting")
    from_redis = partial(retry_redis, status, settings, "connecting")
    metrics.gauge("ready", "1 while the worker can do its job.", lambda: not status.obstacles())
    metrics.gauges(
        "dependency_up",
        "0 while the worker waits for it.",
        ["dependency"],
        lambda: {(name,): status.is_up(name) for name in DEPENDENCIES},
    )
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        probes = web.Application()
        probes.add_routes(Probes(metrics.registry, status.obstacles).routes())
        ports = _METRICS_PORTS if config.metrics_port is None else [config.metrics_port]
        url = await enter(listening(probes, config.metrics_host, ports, "--metrics-port"))
        log.info("Loaded %r. Metrics: %s/metrics", loaded.model, url)
        redis = await from_redis(lambda: enter(open_redis_async(settings, writing=True)))
        await from_kafka(lambda: ensure_topics(settings, worker_topics(settings)))
        producer = await from_kafka(lambda: enter(open_producer(settings)))

        def commit_metadata() -> str:
            return _PUBLISHED + rollout.loaded.model.id if rollout.serves_published else ""

        consumer = GroupConsumer(settings, status, config.fetch_wait_ms, commit_metadata)
        engine = Engine(loaded.model, site, config.limits)
        writer = Writer(redis, settings, status, config.limits.silence_ms, site.names)
        state = State(engine, writer, consumer.ends)
        agent = Agent(loaded, engine, state, Publisher(producer, settings, status), status, metrics)
        rollout = Rollout(ReleaseStore(redis, settings), loaded, site, agent.use)
        await from_redis(rollout.start)
        stack.push_async_callback(rollout.leave)
        if not rollout.serves_published:
            await _warn_of_lost_release(settings, rollout.loaded)
        await from_kafka(consumer.start)
        stack.push_async_callback(consumer.stop)
        _add_gauges(metrics, engine, consumer, rollout)
        _tune_gc()
        await pause(0)
        async with supervised(consumer.watchdog(), rollout.follow(), _share_health(rollout, redis, settings)):
            await run_agent(consumer, agent.locate)


def _tune_gc() -> None:
    """A batch makes thousands of short-lived objects, and few cycles. Few passes are needed."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


async def _share_health(rollout: Rollout, redis: Redis, settings: Settings) -> NoReturn:
    while True:
        await pause(_SHARE_HEALTH_S)
        with suppress(RedisError):
            await rollout.loaded.ap_monitor.share(redis, settings)


async def _warn_of_lost_release(settings: Settings, loaded: LoadedModel) -> None:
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


def _add_gauges(metrics: Metrics, engine: Engine, consumer: GroupConsumer, rollout: Rollout) -> None:
    def lags() -> dict[tuple[str, ...], int]:
        assignment = consumer.assignment
        return {} if assignment.revoked else {(str(p),): lag for p, lag in assignment.lag.items()}

    def model() -> dict[tuple[str, ...], int]:
        return {(engine.model.id, engine.model.kind): 1}

    metrics.gauge("devices", "Devices in memory.", lambda: len(engine))
    metrics.gauges("consumer_lag", "Records not yet processed.", ["partition"], lags)
    metrics.gauges("model_info", "The model that serves.", ["id", "kind"], model)
    metrics.gauge(
        "model_refused", "1 while the published model is not served.", lambda: bool(rollout.refusal)
    )
    add_ap_gauges(metrics, lambda: rollout.loaded.ap_monitor.ailing)
