"""The OpenAPI 3.1 description, made from the types that the API itself checks and answers with."""

from importlib.metadata import version
from typing import Any

import msgspec

from radiofix.upkeep.health.findings import Ailing
from radiofix.web.answers import (
    Change,
    FeedQuery,
    Fix,
    Fixes,
    Forgotten,
    Occupancy,
    Problem,
    RegisteredDevices,
    RegisterQuery,
    TypeQuery,
)
from radiofix.web.history_answers import (
    AtQuery,
    DwellQuery,
    Dwells,
    Heat,
    HeatQuery,
    ListAtQuery,
    Recorded,
    Stays,
    StaysQuery,
    Trail,
    TrailQuery,
)

_PROBLEMS = {
    "400": "A parameter is wrong.",
    "401": "The token is missing or wrong.",
    "403": "The token may only read, or the request came from another web page.",
    "404": "The device has no fix.",
    "409": "Several devices have that name.",
    "503": "Redis or the history cannot be read.",
}
_DEVICE = {
    "name": "device",
    "in": "path",
    "required": True,
    "description": "An id in any spelling, or a name from the register.",
    "schema": {"type": "string"},
}
_PAST = {
    "/v1/devices/{device}/trail": ("trail", "One device's moves, smoothed.", Trail, TrailQuery),
    "/v1/stays": ("stays", "Stays in zones that overlap a range, oldest first.", Stays, StaysQuery),
    "/v1/dwell": ("dwell", "Time in each zone, and its utilisation.", Dwells, DwellQuery),
    "/v1/heat": ("heat", "Time in each cell of a floor.", Heat, HeatQuery),
}
_PAST_ANSWERS = (Recorded, Trail, Stays, Dwells, Heat)


def description() -> dict[str, Any]:
    answers = (
        Fix,
        Fixes,
        Change,
        Occupancy,
        RegisteredDevices,
        Forgotten,
        list[Ailing],
        Problem,
        *_PAST_ANSWERS,
    )
    references, schemas = msgspec.json.schema_components(answers, ref_template="#/components/schemas/{name}")
    schema = dict(zip(answers, references, strict=True))

    def operation(
        name: str, summary: str, answer: Any, parameters: list[Any], *problems: str
    ) -> dict[str, Any]:
        media = "text/event-stream" if answer is Change else "application/json"
        responses = {"200": {"description": summary, "content": {media: {"schema": schema[answer]}}}}
        for status in sorted((*problems, "401", "403", "503")):
            content = {"application/json": {"schema": schema[Problem]}}
            responses[status] = {"description": _PROBLEMS[status], "content": content}
        return {"operationId": name, "summary": summary, "parameters": parameters, "responses": responses}

    past = {}
    for path, (name, summary, answer, query) in _PAST.items():
        parameters = [_DEVICE] * ("{device}" in path) + _parameters(query)
        past[path] = {"get": operation(name, summary, answer, parameters, "400", "409")}
        past[path]["get"]["responses"]["200"]["content"]["text/csv"] = {"schema": {"type": "string"}}
    listing = "Fixes by id, floor, zone, distance from a point, or part of a name."
    counts = "Devices per floor, zone and type."
    register = "Registered devices, those never heard among them."
    feed = "Server-sent events, each with a Change as its data. The stream ends if Redis is lost."
    forgetting = "Deletes a device's fix, track and past. Needs the write token."
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "radiofix",
            "version": version("radiofix"),
            "summary": "Where devices are, and were.",
        },
        "security": [{"token": []}, {}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "paths": {
            "/v1/devices": {
                "get": operation("devices", listing, Fixes, _parameters(ListAtQuery), "400", "409")
            },
            "/v1/devices/{device}": {
                "get": operation(
                    "where", "One device's fix.", Fix, [_DEVICE, *_parameters(AtQuery)], "400", "404", "409"
                ),
                "delete": operation("forget", forgetting, Forgotten, [_DEVICE], "400", "409"),
            },
            "/v1/occupancy": {
                "get": operation("occupancy", counts, Occupancy, _parameters(TypeQuery), "400")
            },
            "/v1/register": {
                "get": operation("register", register, RegisteredDevices, _parameters(RegisterQuery), "400")
            },
            "/v1/feed": {"get": operation("feed", feed, Change, _parameters(FeedQuery), "400", "409")},
            "/v1/history": {"get": operation("history", "The span that is recorded.", Recorded, [], "404")},
            **past,
            "/v1/aps": {"get": operation("aps", "APs that are silent, shifted or new.", list[Ailing], [])},
        },
    }


def _parameters(query: type) -> list[dict[str, Any]]:
    fields = msgspec.json.schema(query)["$defs"][query.__name__]["properties"]
    parameters = []
    for name, field in fields.items():
        schema = field | next(iter(field.get("anyOf", [])), {})  # a query string cannot say null
        kept = {key: value for key, value in schema.items() if key != "anyOf" and value is not None}
        parameters.append(
            {"name": name, "in": "query", "description": kept.pop("description"), "schema": kept}
        )
    return parameters
