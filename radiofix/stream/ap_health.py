"""AP health over all workers: each stores its tally, adds up everyone's, and stores the findings."""

import uuid
from collections.abc import Callable, Iterator
from typing import get_args

import msgspec
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from redis.asyncio import Redis

from radiofix.engine.fixes import Fixes
from radiofix.models.model import Model
from radiofix.settings import Settings
from radiofix.signals.scans import Scans
from radiofix.site.site import Site
from radiofix.store.ap_health import findings, tallies
from radiofix.upkeep.health.findings import Ailing, Problem
from radiofix.upkeep.health.monitor import Health

MOST_LABELLED = 20


class ApWatch:
    """One worker's watch over the APs of one model."""

    def __init__(self, model: Model, site: Site | None = None) -> None:
        self._health, self._model, self._worker = Health(model, site), model.id, uuid.uuid4().hex
        self.ailing: list[Ailing] = []

    def observe(self, scans: Scans, fixes: Fixes | None) -> None:
        self._health.observe(scans, fixes)

    async def share(self, redis: Redis, settings: Settings) -> None:
        """Brings `ailing` up to date with all the group's workers. Call it every ten seconds or so."""
        own, shared = self._health.tally(), tallies(redis, settings)
        entries = await shared.read(prune=True)
        entries.pop(self._worker, None)
        others = [own.from_bytes(entry.content) for entry in entries.values() if entry.model == self._model]
        self.ailing = self._health.ailing(own.total([own, *others]))
        await shared.put(self._worker, self._model, own.to_bytes())
        await findings(redis, settings).put(settings.group, self._model, msgspec.json.encode(self.ailing))


class ApMetrics(Collector):
    """Every worker of a group exports the same findings, so queries take the `max`."""

    def __init__(self, watch: Callable[[], ApWatch | None]) -> None:
        self._watch = watch

    def collect(self) -> Iterator[GaugeMetricFamily]:
        watch = self._watch()
        counts = GaugeMetricFamily(
            "radiofix_aps_ailing", "APs that are silent, shifted or new.", labels=["problem"]
        )
        named = GaugeMetricFamily(
            "radiofix_ap_ailing",
            f"The worst {MOST_LABELLED} APs of each problem.",
            labels=["ap", "name", "problem"],
        )
        for problem in get_args(Problem):
            found = [each for each in (watch.ailing if watch else ()) if each.problem == problem]
            counts.add_metric([problem], len(found))
            for each in found[:MOST_LABELLED]:
                named.add_metric([each.ap, each.name, problem], 1)
        yield from (counts, named)
