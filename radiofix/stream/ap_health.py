"""AP health over all workers: each stores its tally, adds up everyone's, and stores the findings."""

import uuid
from collections.abc import Callable
from typing import get_args

import msgspec
from redis.asyncio import Redis

from radiofix.engine.fixes import Fixes
from radiofix.models.model import Model
from radiofix.settings import Settings
from radiofix.signals.scans import Scans
from radiofix.site.site import Site
from radiofix.store.ap_health import findings, tallies
from radiofix.stream.metrics import Metrics
from radiofix.upkeep.health.findings import Ailing, Problem
from radiofix.upkeep.health.monitor import Health

MOST_LABELLED = 20


class ApMonitor:
    """One worker's share of AP health, for one model."""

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


def add_ap_gauges(metrics: Metrics, ailing: Callable[[], list[Ailing]]) -> None:
    """Every worker of a group exports the same findings, so queries take the `max`."""

    def by_problem() -> dict[str, list[Ailing]]:
        return {kind: [each for each in ailing() if each.problem == kind] for kind in get_args(Problem)}

    def counts() -> dict[tuple[str, ...], int]:
        return {(problem,): len(aps) for problem, aps in by_problem().items()}

    def worst() -> dict[tuple[str, ...], int]:
        return {(a.ap, a.name, a.problem): 1 for aps in by_problem().values() for a in aps[:MOST_LABELLED]}

    metrics.gauges("aps_ailing", "APs that are silent, shifted or new.", ["problem"], counts)
    metrics.gauges("ap_ailing", "The worst APs of each problem.", ["ap", "name", "problem"], worst)
