"""The API, the live map and their metrics, put together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from radiofix.service.access import Access
from radiofix.service.probes import Probes
from radiofix.service.tasks import supervised
from radiofix.settings import Settings
from radiofix.site.site import Site
from radiofix.store.connection import open_redis_async
from radiofix.web import openapi
from radiofix.web.api import Api
from radiofix.web.metrics import ApiMetrics
from radiofix.web.mirror import Mirror
from radiofix.web.pages import PUBLIC, json_answer, map_application
from radiofix.web.view import View


@asynccontextmanager
async def serving(
    settings: Settings,
    site: Site,
    *,
    host: str = "127.0.0.1",
    port: int = 8080,
    read_token: str = "",
    write_token: str = "",
    metrics_port: int | None = None,
) -> AsyncIterator[str]:
    """Serves until left, and yields the URL once every stored fix has been loaded."""
    access = Access(read_token, write_token, PUBLIC)
    app = map_application(site, access, "map.html")
    described = openapi.description()

    async def describe(_: web.Request) -> web.Response:
        return json_answer(described)

    async with AsyncExitStack() as running:
        client = await running.enter_async_context(open_redis_async(settings))
        view = View(site)
        mirror = Mirror(client, settings, view)
        api = Api(client, settings, view, mirror)
        metrics = ApiMetrics(view, mirror)
        app.middlewares.append(metrics.timing)
        # /healthz is open to all, so it says nothing of where Redis is.
        probes = Probes(metrics.registry, lambda: ["Redis cannot be read."] if mirror.trouble else [])
        app.add_routes(
            [*api.routes(), web.get("/openapi.json", describe), web.get("/healthz", probes.readiness)]
        )
        app.on_shutdown.append(api.close_feeds)
        url = await running.enter_async_context(access.listening(app, host, port))
        if metrics_port is not None:
            # Counts only, so a scraper needs no token; with none set, other web pages are still kept out.
            counts = Access(read_token, write_token, ("/metrics",) if access.needs_token else ())
            scraped = web.Application(middlewares=[counts.middleware])
            scraped.router.add_get("/metrics", probes.metrics)
            await running.enter_async_context(counts.listening(scraped, host, metrics_port))
        await mirror.load()
        await running.enter_async_context(supervised(mirror.follow()))
        yield url
