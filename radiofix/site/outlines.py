"""Zone outlines: GeoJSON, or corners typed into the site file, as valid polygons in a floor's metres."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
import shapely
from shapely.geometry import shape

from radiofix.errors import RadiofixError
from radiofix.site.placement import Placement
from radiofix.site.schema import error_context

Outline: TypeAlias = shapely.Polygon | shapely.MultiPolygon

# An outline narrower than this is in degrees: no zone in metres is so small, and no building so large.
_DEGREES_UNDER = 0.05
_AREAS = ("Polygon", "MultiPolygon")


def read_geojson(path: Path, earth: Placement | None) -> Iterator[tuple[str, Outline]]:
    """Each named area of a GeoJSON file. Points, lines and unnamed areas are skipped."""
    with error_context(path):
        document = msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
        features = document.get("features", [document]) if isinstance(document, dict) else document
        found = False
        for number, feature in enumerate(msgspec.convert(features, list[_Feature]), 1):
            properties = {key.strip().lower(): value for key, value in (feature.properties or {}).items()}
            name = "" if properties.get("name") is None else str(properties["name"]).strip()
            if name and feature.geometry and feature.geometry.get("type") in _AREAS:
                with error_context(f"feature {number} ({name})"):
                    yield name, parse_outline(feature.geometry, earth)
                found = True
        if not found:
            raise RadiofixError("no feature is a Polygon or MultiPolygon with a `name` among its properties")


class _Feature(msgspec.Struct):
    geometry: dict[str, Any] | None = None
    properties: dict[str, Any] | None = None


def parse_outline(drawn: Any, earth: Placement | None) -> Outline:
    """From a GeoJSON geometry or a list of corners, in metres or (longitude first) in degrees."""
    geometry = drawn if isinstance(drawn, dict) else {"type": "Polygon", "coordinates": [drawn]}
    if geometry.get("type") not in _AREAS:
        raise RadiofixError("a zone is a list of [x, y] corners, or a GeoJSON Polygon or MultiPolygon")
    try:
        with np.errstate(invalid="ignore"):
            area = shapely.force_2d(shape(geometry))
    except (ValueError, TypeError, LookupError, OverflowError, shapely.errors.ShapelyError):
        raise RadiofixError("an outline needs three or more corners, each [x, y] in numbers") from None
    if area.is_empty or not area.is_valid:
        cause = "it has no corners" if area.is_empty else shapely.is_valid_reason(area)
        raise RadiofixError(f"the outline is not a polygon ({cause}); list its corners in order around it")

    left, bottom, right, top = area.bounds
    if max(right - left, top - bottom) >= _DEGREES_UNDER:
        return area
    if earth is None:
        raise RadiofixError("the corners look like degrees: give the floor an `earth`, or draw it in metres")
    if max(abs(bottom - earth.frame.lat), abs((left - earth.frame.lon + 180) % 360 - 180)) > 1:
        raise RadiofixError("the corners are degrees far from the floor's `earth`; longitude comes first")
    return shapely.transform(area, lambda lon_lat: earth.to_metres(lon_lat[:, 1], lon_lat[:, 0]))
