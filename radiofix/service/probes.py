"""/metrics, /healthz and /readyz. They run on the service's own loop, so a hung service does not answer."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from radiofix.service.listener import listening

PROBE_PATHS = ("/metrics", "/healthz", "/readyz")


@dataclass(frozen=True)
class Probes:
    registry: CollectorRegistry
    obstacles: Callable[[], Sequence[str]]  # why the service is not ready

    def routes(self) -> list[web.RouteDef]:
        return list(map(web.get, PROBE_PATHS, (self.metrics, self.liveness, self.readiness)))

    def listening(self, host: str, port: int | None, usual_ports: range) -> AbstractAsyncContextManager[str]:
        """Serves these alone, on `port` or else the first usual one that is free, and yields the URL."""
        app = web.Application()
        app.add_routes(self.routes())
        return listening(app, host, usual_ports if port is None else [port], "--metrics-port")

    async def metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.registry), headers={"Content-Type": content_type})

    async def liveness(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readiness(self, request: web.Request) -> web.Response:
        if obstacles := self.obstacles():
            return web.json_response({"error": " ".join(obstacles)}, status=503)
        return await self.liveness(request)
