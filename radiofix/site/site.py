"""A site: its floors and plans, zones, device names and APs. `Site()` is a site with no file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

import shapely

from radiofix.errors import RadiofixError
from radiofix.signals.geo import GeoFrame
from radiofix.signals.ids import ap_id
from radiofix.signals.survey import DEFAULT_FLOOR
from radiofix.site.outlines import Outline, parse_outline, read_geojson
from radiofix.site.placement import Placement
from radiofix.site.schema import (
    ApEntry,
    BuildingEntry,
    EarthEntry,
    FloorEntry,
    canonical_keys,
    device_names,
    error_context,
    parse_site,
    validate,
)

PLAN_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".svg")


@dataclass(frozen=True)
class Plan:
    """Only the map opens the image, so workers need no copy of it. One of the two scales is set."""

    image: Path
    width_m: float | None
    metres_per_pixel: float | None
    origin_px: tuple[float, float] | None  # from the top left; None: the left corner that y runs from


@dataclass(frozen=True)
class Floor:
    label: str  # as in surveys and fixes
    name: str
    building: str = ""  # its name
    plan: Plan | None = None
    y_down: bool = False  # on the plan
    earth: Placement | None = None


@dataclass(frozen=True)
class Zone:
    name: str  # unique on its floor
    floor: str
    polygon: Outline  # valid, in the floor's metres


@dataclass(frozen=True)
class Ap:
    id: str
    name: str  # the id, where none is given
    floor: str | None = None  # set wherever `xy` is
    xy: tuple[float, float] | None = None
    z: float | None = None  # metres above the floor


@dataclass(frozen=True)
class Site:
    name: str = ""
    floors: Mapping[str, Floor] = field(default_factory=dict)  # by label, in the file's order
    zones: tuple[Zone, ...] = ()
    names: Mapping[str, str] = field(default_factory=dict)  # by canonical device id
    aps: Mapping[str, Ap] = field(default_factory=dict)  # by canonical AP id


def read_site(path: str | Path | None) -> Site:
    """The site in a site file; for None, the empty site. Paths in the file are relative to it."""
    if path is None:
        return Site()
    path = Path(path)
    entry = parse_site(path)
    with error_context(path):
        buildings = {}
        for key, table in canonical_keys(entry.buildings, str.strip).items():
            with error_context(f"building {key}"):
                buildings[key] = validate(table, BuildingEntry)
        floors: dict[str, Floor] = {}
        zones: list[Zone] = []
        for label, table in canonical_keys(entry.floors, str.strip).items():
            with error_context(f"floor {label}"):
                floor = validate(table, FloorEntry)
                floors[label] = _floor(label, floor, buildings, path.parent)
                zones += _zones(floors[label], floor, path.parent)
        for key in buildings.keys() - {label.rpartition("/")[0] for label in floors}:
            raise RadiofixError(f'building {key} has no floor; label its floors like [floors."{key}/1"]')
        with error_context("[aps]"):
            aps = {ap: _ap(ap, table, floors) for ap, table in canonical_keys(entry.aps, ap_id).items()}
        return Site(str(entry.name), floors, tuple(zones), device_names(entry), aps)


def _floor(label: str, entry: FloorEntry, buildings: Mapping[str, BuildingEntry], folder: Path) -> Floor:
    key, _, level = label.rpartition("/")
    building = buildings.get(key, BuildingEntry())
    y_down = entry.y == "down"
    earth = None
    if (table := building.earth if entry.earth is None else entry.earth) is not None:
        with error_context("earth"):
            place = validate(table, EarthEntry)
        earth = Placement(GeoFrame(place.lat, place.lon), place.bearing, y_down)
    name = level if entry.name is None else str(entry.name)
    return Floor(label, name, str(building.name or key), _plan(entry, folder), y_down, earth)


def _plan(entry: FloorEntry, folder: Path) -> Plan | None:
    if entry.plan is None:
        return None
    image = _resolve(folder, entry.plan)
    if image.suffix.lower() not in PLAN_SUFFIXES:
        raise RadiofixError(f"the plan `{entry.plan}` must be an image: {', '.join(PLAN_SUFFIXES)}")
    if (entry.width_m is None) == (entry.metres_per_pixel is None):
        raise RadiofixError("give the plan one scale: `width_m` (of the whole image) or `metres_per_pixel`")
    return Plan(image, entry.width_m, entry.metres_per_pixel, entry.origin_px)


def _zones(floor: Floor, entry: FloorEntry, folder: Path) -> list[Zone]:
    """Outlines that share a name, such as a floor's several lifts, are one zone."""
    parts: defaultdict[str, list[Outline]] = defaultdict(list)
    for name, drawn in canonical_keys(entry.zones, str.strip).items():
        with error_context(f"zone {name}"):
            parts[name].append(parse_outline(drawn, floor.earth))
    if entry.zones_file is not None:
        for name, area in read_geojson(_resolve(folder, entry.zones_file), floor.earth):
            parts[name].append(area)
    return [Zone(name, floor.label, reduce(shapely.union, areas)) for name, areas in parts.items()]


def _ap(ap: str, table: Any, floors: Mapping[str, Floor]) -> Ap:
    with error_context(ap):
        entry = validate({"name": table} if isinstance(table, str) else table, ApEntry)
        if (entry.x is None) != (entry.y is None):
            raise RadiofixError("give both `x` and `y`, or neither")
        xy = None if entry.x is None or entry.y is None else (entry.x, entry.y)
        floor = None if entry.floor is None else str(entry.floor).strip()
        if floor is None and xy and len(floors) <= 1:
            floor = next(iter(floors), DEFAULT_FLOOR)
        if floors and floor not in floors and (xy or floor is not None):
            raise RadiofixError(f"`floor` must be one of {', '.join(floors)}")
        return Ap(ap, str(entry.name or ap).strip(), floor, xy, entry.z)


def _resolve(folder: Path, typed: str) -> Path:
    if not typed.isprintable():  # TOML reads the \n of "plans\new.png" as a line break
        raise RadiofixError(f"write the path {typed!r} with / between folders")
    return folder / typed.strip().replace("\\", "/")
