"""The worker's Prometheus metrics. No label holds a device id."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from radiofix.engine.engine import NO_FIX_REASONS, NOTICES
from radiofix.engine.zones import EVENT_TYPES

STAGES = ("decode", "model", "engine", "encode", "kafka", "redis")
_NO_FIX_REASONS = (*NO_FIX_REASONS, "forgotten")
_NOTICES = (*NOTICES, "wrong_clock", "overtaken", "replayed")
_REJECT_REASONS = ("too_large", "not_json", "bad_field", "no_device")
_LATENCIES_S = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_ACCURACIES_M = (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20, 50)
_BATCH_RECORDS = [4**n for n in range(7)]
_STAGES_S = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class ArrayHistogram(Collector):
    """A histogram that takes a whole batch for the price of a few single observations."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float]) -> None:
        self._name, self._meaning, self._bounds = name, meaning, np.array(bounds, np.float64)
        self._counts, self._sum = np.zeros(len(bounds) + 1, np.int64), 0.0

    def observe(self, values: ArrayLike) -> None:
        self._counts += np.bincount(self._bounds.searchsorted(values), minlength=len(self._counts))
        self._sum += float(np.sum(values))

    def collect(self) -> Iterator[Metric]:
        bounds = [*map(str, self._bounds.tolist()), "+Inf"]
        buckets = list(zip(bounds, self._counts.cumsum().tolist(), strict=True))
        yield HistogramMetricFamily(self._name, self._meaning, buckets, self._sum)


@dataclass(eq=False)
class _LabelledGauge(Collector):
    name: str
    meaning: str
    labels: Sequence[str]
    read: "Samples"

    def collect(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily(self.name, self.meaning, labels=self.labels)
        for values, level in self.read().items():
            gauge.add_metric(values, level)
        yield gauge


Samples = Callable[[], Mapping[tuple[str, ...], float]]


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.scans = Counter("radiofix_scans", "Scans decoded.", registry=registry)
        self.fixes = Counter("radiofix_fixes", "Fixes made.", registry=registry)
        self.rejects = self._counters("rejects", "Messages refused.", "reason", _REJECT_REASONS)
        self.events = self._counters("events", "Events sent.", "type", EVENT_TYPES)
        # By the names under which an outcome counts them.
        self.counts = self._counters("no_fixes", "Scans that gave no fix.", "reason", _NO_FIX_REASONS)
        self.counts |= self._counters("notices", "Odd things that were dealt with.", "kind", _NOTICES)
        latency = "From a scan's Kafka timestamp until Redis has it."
        self.latency_s = ArrayHistogram("radiofix_latency_seconds", latency, _LATENCIES_S)
        self.accuracy_m = ArrayHistogram("radiofix_accuracy_meters", "The accuracy of fixes.", _ACCURACIES_M)
        self.batch_records = ArrayHistogram("radiofix_batch_records", "Records in a batch.", _BATCH_RECORDS)
        stages = Histogram(
            "radiofix_stage_seconds",
            "A batch's time in a stage.",
            ["stage"],
            buckets=_STAGES_S,
            registry=None,
        )
        for histogram in (self.latency_s, self.accuracy_m, self.batch_records, stages):
            registry.register(histogram)
        self.stages_s = {stage: stages.labels(stage) for stage in STAGES}

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """A gauge that is read at each scrape."""
        Gauge(f"radiofix_{name}", meaning, registry=self.registry).set_function(read)

    def gauges(self, name: str, meaning: str, labels: Sequence[str], read: Samples) -> None:
        """The same with labels. `read` gives the level for each set of label values."""
        self.registry.register(_LabelledGauge(f"radiofix_{name}", meaning, labels, read))

    def _counters(self, name: str, meaning: str, label: str, values: Sequence[str]) -> dict[str, Counter]:
        """Each starts at 0, so that Prometheus sees its first rise."""
        family = Counter(f"radiofix_{name}", meaning, [label], registry=self.registry)
        return {value: family.labels(value) for value in values}


class Stopwatch(dict[str, float]):
    """Seconds by stage."""

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self[name] = self.get(name, 0.0) + time.perf_counter() - began
