"""The API's Prometheus metrics: occupancy, and how the server itself is doing. No label holds a device."""

import time
from collections.abc import Iterator

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from radiofix.web.mirror import Mirror
from radiofix.web.view import View

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)


class ApiMetrics:
    def __init__(self, view: View, mirror: Mirror) -> None:
        self._view = view
        self._mirror = mirror
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self._seconds = Histogram(
            "radiofix_api_request_seconds",
            "Time to answer a request.",
            ["route"],
            buckets=_BUCKETS_S,
            registry=self.registry,
        )

    @web.middleware
    async def timing(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        started_s = time.perf_counter()
        try:
            return await handler(request)
        finally:
            route = getattr(request.match_info.route.resource, "canonical", "")
            if route.startswith("/v1/") and route != "/v1/feed":
                self._seconds.labels(route).observe(time.perf_counter() - started_s)

    def collect(self) -> Iterator[Metric]:
        connected = not self._mirror.trouble
        yield GaugeMetricFamily("radiofix_api_connected", "1 while the API can read Redis.", connected)
        resyncs = max(self._mirror.loads - 1, 0)
        yield CounterMetricFamily("radiofix_api_resyncs", "Tries at reloading every fix from Redis.", resyncs)
        if not connected:
            return  # a gap in a graph is truer than the last count drawn on
        occupancy = self._view.occupancy()
        floors = GaugeMetricFamily("radiofix_floor_devices", "Live devices on a floor.", labels=["floor"])
        for floor in occupancy.floors:
            floors.add_metric([floor.floor], floor.devices)
        zones = GaugeMetricFamily(
            "radiofix_zone_devices", "Live devices in a zone.", labels=["floor", "zone"]
        )
        for zone in occupancy.zones:
            zones.add_metric([zone.floor, zone.zone], zone.devices)
        yield from (floors, zones)
