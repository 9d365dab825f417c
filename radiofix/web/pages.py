"""What the live map and the survey page share: their files, the site's description and its plans."""

from pathlib import Path
from typing import Any

import msgspec
import shapely
from aiohttp import web

from radiofix.errors import RadiofixError
from radiofix.service.access import Access, refusal
from radiofix.service.clock import now_ms
from radiofix.site.site import Floor, Site, Zone

STATIC = Path(__file__).parent / "static"
PUBLIC = ("/", "/static", "/healthz", "/openapi.json")  # the same bytes on every site

_HEADERS = {
    # Also holds for an SVG plan opened on its own: no script in it runs.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def json_answer(content: Any) -> web.Response:
    """`content` is JSON already if it is bytes."""
    body = content if isinstance(content, bytes) else msgspec.json.encode(content)
    return web.Response(body=body, content_type="application/json")


def map_application(site: Site, access: Access, page: str) -> web.Application:
    """A guarded application that shows `page` at its root."""
    plans = {label: floor.plan.image for label, floor in site.floors.items() if floor.plan}
    for label, image in plans.items():
        if not image.is_file():
            raise RadiofixError(f"The plan of floor {label} is missing: there is no file {image}.")
    described = {"name": site.name, "floors": [_floor(site, floor) for floor in site.floors.values()]}

    async def index(_: web.Request) -> web.FileResponse:
        return web.FileResponse(STATIC / page)

    async def describe(request: web.Request) -> web.Response:
        return json_answer(described | {"may_write": access.may_write(request), "now": now_ms()})

    async def plan(request: web.Request) -> web.FileResponse:
        if (image := plans.get(request.query.get("floor", ""))) is None:
            raise refusal(web.HTTPNotFound, "That floor has no plan.")
        return web.FileResponse(image)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[access.middleware])
    app.on_response_prepare.append(add_headers)
    app.add_routes([web.get("/", index), web.get("/map/site", describe), web.get("/map/plan", plan)])
    app.router.add_static("/static", STATIC)
    return app


def _floor(site: Site, floor: Floor) -> dict[str, Any]:
    plan = floor.plan
    return {
        "label": floor.label,
        "name": floor.name,
        "building": floor.building,
        "y_down": floor.y_down,
        "plan": plan
        and {"width_m": plan.width_m, "metres_per_pixel": plan.metres_per_pixel, "origin_px": plan.origin_px},
        "zones": [_zone(zone) for zone in site.zones if zone.floor == floor.label],
        "aps": [
            {"id": ap.id, "name": ap.name, "x": ap.xy[0], "y": ap.xy[1]}
            for ap in site.aps.values()
            if ap.xy and ap.floor == floor.label
        ],
    }


def _zone(zone: Zone) -> dict[str, Any]:
    parts = shapely.get_parts(zone.polygon)
    largest = max(parts, key=lambda part: part.area)
    centre = largest.centroid if largest.contains(largest.centroid) else largest.representative_point()
    return {
        "name": zone.name,
        "rings": [shapely.get_coordinates(ring).round(2).tolist() for ring in shapely.get_rings(parts)],
        "centre": [centre.x, centre.y],
        "width_m": largest.bounds[2] - largest.bounds[0],
    }
