"""Which zones each device is in, with hysteresis.

A fix on the other side of a zone's edge is evidence of a crossing, the more the deeper it lies, measured
in its own accuracy. Evidence adds up over time and drains while fixes are shallow or back on the old side.
A device that has just come from elsewhere needs less depth than one that has lingered. So a walk across is
believed within seconds, and the wander of a device parked on the edge is not.
The constants balance the two figures of `python -m benchmarks.zones`.
"""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from radiofix.engine.admission import Steps
from radiofix.jit import njit
from radiofix.signals.arrays import Float32s, Float64s, Int64s, offsets
from radiofix.site.site import Zone

_MARGIN = 0.1  # of the accuracy: a fix shallower than this is no evidence
_LINGERING_MARGIN = 0.5  # the same, for a device within `_LINGERING` accuracies of where it has lately been
_LINGERING = 1.5
_LATELY_S = 30.0
_MARGIN_OF_ROOM = 0.4  # but a small zone can be entered: at most this much of its inner radius
_PROOF_S = 0.12  # a fix one accuracy past the margin for this long proves a crossing
_LONGEST_STEP_S = 3.0  # one fix counts for no longer, however rare fixes are
_MOST_ZONES = 8  # that one device is in, or about to enter

# Where a device was at its last advance. All zeros before its first fix.
PLACE = np.dtype(
    [
        ("time_ms", np.int64),
        ("x", np.float64),
        ("y", np.float64),
        ("travel_x", np.float32),  # from the mean of its recent places
        ("travel_y", np.float32),
        ("floor_key", np.uint32),
        ("zone_key", np.uint32, (_MOST_ZONES,)),  # 0: a free entry
        ("evidence_s", np.float32, (_MOST_ZONES,)),
        ("inside", np.uint8, (_MOST_ZONES,)),
    ],
    align=True,
)

EVENT_TYPES = ("enter", "exit", "lost")
ENTER, EXIT, LOST = range(3)


def key_of(*names: str) -> int:
    """A non-zero number for a floor or zone that outlasts changes of model and site file."""
    return zlib.crc32("\0".join(names).encode()) or 1


class Shapes(NamedTuple):
    """z zones in the order of their keys."""

    key: Int64s
    floor_key: Int64s
    box: Float64s  # (z, 4) least x, least y, most x, most y
    area_m2: Float64s
    inner_radius_m: Float64s
    edge_bounds: Int64s  # (z + 1,)
    edges: Float64s  # (e, 4) from x, y to x, y


class Crossing(NamedTuple):
    row: int
    type: int
    zone: int  # -1: in none
    floor_key: int
    x: float
    y: float


def lay_out(zones: Sequence[Zone]) -> tuple[list[str], Shapes]:
    """The zones' names and shapes, in one order."""
    zones = sorted(zones, key=lambda zone: key_of(zone.floor, zone.name))
    polygons = np.array([zone.polygon for zone in zones], object)
    edges = []
    for polygon in polygons:
        rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(polygon)))
        edges.append(np.concatenate([np.hstack([ring[:-1], ring[1:]]) for ring in rings]))
    return [zone.name for zone in zones], Shapes(
        key=np.array([key_of(zone.floor, zone.name) for zone in zones], np.int64),
        floor_key=np.array([key_of(zone.floor) for zone in zones], np.int64),
        box=np.ascontiguousarray(shapely.bounds(polygons)),
        area_m2=shapely.area(polygons),
        inner_radius_m=shapely.length(shapely.maximum_inscribed_circle(polygons, 0.05)),
        edge_bounds=offsets(np.array([len(each) for each in edges], np.int64)),
        edges=np.concatenate([np.empty((0, 4)), *edges]),
    )


@njit()
def cross(
    places: NDArray[Any], steps: Steps, floor_key: Int64s, xy: Float64s, accuracy_m: Float32s, shapes: Shapes
) -> tuple[Int64s, list[Crossing]]:
    """Each row's zone (the smallest, or -1) and the crossings. A `floor_key` of 0 means no fix."""
    _, slot, time_ms, advances, restarts, _ = steps
    named = np.full(len(slot), -1, np.int64)
    crossings = [Crossing(0, 0, 0, 0, 0.0, 0.0) for _ in range(0)]
    for row in range(len(slot)):
        place = places[slot[row]]
        if restarts[row] and place.floor_key:
            crossings.append(_lost(row, place, shapes))
            place.floor_key = 0
            for entry in range(_MOST_ZONES):
                place.zone_key[entry] = 0
        if floor_key[row] and advances[row]:
            x, y = xy[row, 0], xy[row, 1]
            # A first fix, or the first on another floor, needs no further evidence.
            certain = place.floor_key != floor_key[row]
            step_s = min((time_ms[row] - place.time_ms) / 1000, _LONGEST_STEP_S)
            kept = 0.0 if certain else 1 - step_s / _LATELY_S
            place.travel_x = kept * (place.travel_x + x - place.x)
            place.travel_y = kept * (place.travel_y + y - place.y)
            place.time_ms, place.floor_key, place.x, place.y = time_ms[row], floor_key[row], x, y
            if len(shapes.key):
                _consider_zones_here(place, shapes)
                for entry in range(_MOST_ZONES):
                    zone = _weigh(place, entry, shapes, step_s, accuracy_m[row], certain)
                    if zone >= 0:
                        change = ENTER if place.inside[entry] else EXIT
                        crossings.append(Crossing(row, change, zone, shapes.floor_key[zone], x, y))
        if len(shapes.key) and floor_key[row] == place.floor_key:
            named[row] = _smallest_zone(place, shapes)
    return named, crossings


@njit()
def lose(places: NDArray[Any], slots: Int64s, shapes: Shapes) -> list[Crossing]:
    """A loss for each of these devices that ever had a fix."""
    return [
        _lost(row, places[slots[row]], shapes) for row in range(len(slots)) if places[slots[row]].floor_key
    ]


@njit()
def _lost(row: int, place: Any, shapes: Shapes) -> Crossing:
    floor_key: Any = np.int64(place.floor_key)
    return Crossing(row, LOST, _smallest_zone(place, shapes), floor_key, place.x, place.y)


@njit()
def _smallest_zone(place: Any, shapes: Shapes) -> int:
    smallest = -1
    for entry in range(_MOST_ZONES):
        zone = _find(shapes.key, place.zone_key[entry]) if place.inside[entry] else -1
        if zone >= 0 and (smallest < 0 or shapes.area_m2[zone] < shapes.area_m2[smallest]):
            smallest = zone
    return smallest


@njit()
def _consider_zones_here(place: Any, shapes: Shapes) -> None:
    """Gives an entry to each zone that holds the place and has none."""
    box, floor_key, x, y = shapes.box, shapes.floor_key, place.x, place.y
    for zone in range(len(box)):
        boxed = (box[zone, 0] <= x) & (x <= box[zone, 2]) & (box[zone, 1] <= y) & (y <= box[zone, 3])
        if not (boxed & (floor_key[zone] == place.floor_key)):
            continue
        free, listed = -1, False
        for entry in range(_MOST_ZONES):
            listed |= place.zone_key[entry] == shapes.key[zone]
            if place.zone_key[entry] == 0:
                free = entry
        if free >= 0 and not listed and _depth_m(shapes, zone, x, y) > 0:
            place.zone_key[free], place.evidence_s[free], place.inside[free] = shapes.key[zone], 0, False


@njit()
def _weigh(place: Any, entry: int, shapes: Shapes, step_s: float, accuracy_m: float, certain: bool) -> int:
    """Adds the place's evidence to one entry. Returns the entry's zone if that proves a crossing, else -1."""
    zone = _find(shapes.key, place.zone_key[entry])
    if zone < 0:  # free, or no longer in the site file
        place.zone_key[entry] = 0
        return -1
    here = shapes.floor_key[zone] == place.floor_key
    depth_m = _depth_m(shapes, zone, place.x, place.y) if here else -np.inf
    lingers = place.travel_x**2 + place.travel_y**2 < (_LINGERING * accuracy_m) ** 2
    margin_m = (_LINGERING_MARGIN if lingers else _MARGIN) * accuracy_m
    if place.inside[entry]:
        depth_m = -depth_m
    else:
        margin_m = min(margin_m, _MARGIN_OF_ROOM * shapes.inner_radius_m[zone])
    evidence_s = max(0.0, place.evidence_s[entry] + step_s * (depth_m - margin_m) / accuracy_m)
    crossed = depth_m > 0 if certain else evidence_s >= _PROOF_S
    place.inside[entry] ^= crossed
    place.evidence_s[entry] = 0.0 if crossed or certain else evidence_s
    if not place.inside[entry] and place.evidence_s[entry] == 0:
        place.zone_key[entry] = 0
    return zone if crossed else -1


@njit()
def _find(keys: Int64s, key: int) -> int:
    zone = int(np.searchsorted(keys, key)) if key else len(keys)
    return zone if zone < len(keys) and keys[zone] == key else -1


@njit()
def _depth_m(shapes: Shapes, zone: int, x: float, y: float) -> float:
    """The distance to the zone's nearest edge: positive inside, negative outside."""
    edges, nearest_m2, inside = shapes.edges, np.inf, False
    for edge in range(shapes.edge_bounds[zone], shapes.edge_bounds[zone + 1]):
        from_x, from_y = edges[edge, 0] - x, edges[edge, 1] - y
        to_y = edges[edge, 3] - y
        run, rise = edges[edge, 2] - edges[edge, 0], edges[edge, 3] - edges[edge, 1]
        if (from_y > 0) != (to_y > 0) and from_x - from_y * run / rise > 0:
            inside = not inside
        along = min(max(-(from_x * run + from_y * rise) / (run * run + rise * rise + 1e-18), 0.0), 1.0)
        nearest_m2 = min(nearest_m2, (from_x + along * run) ** 2 + (from_y + along * rise) ** 2)
    return np.sqrt(nearest_m2) if inside else -np.sqrt(nearest_m2)
