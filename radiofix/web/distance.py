"""How far devices are from a point, also those on other floors."""

from typing import NamedTuple

import numpy as np

from radiofix.signals.arrays import Float64s
from radiofix.site.site import Site

STOREY_M = 15.0  # the walk that going up or down one floor is worth


class Point(NamedTuple):
    floor: str
    x: float
    y: float


def distances_m(site: Site, point: Point, floor: str, xy: Float64s) -> Float64s:
    """To each of (n, 2) places on a floor. Infinite between buildings that the site does not place on Earth.

    Two floors of a building that has no place on Earth are taken to lie one above the other.
    """
    here = np.array([[point.x, point.y]])
    start, end = site.floors.get(point.floor), site.floors.get(floor)
    if floor != point.floor and start and end and start.earth and end.earth:
        here = end.earth.to_metres(*start.earth.to_degrees(here))
    elif _building(floor) != _building(point.floor):
        return np.full(len(xy), np.inf)
    return np.sqrt((xy[:, 0] - here[0, 0]) ** 2 + (xy[:, 1] - here[0, 1]) ** 2) + STOREY_M * _storeys_between(
        site, point.floor, floor
    )


def _storeys_between(site: Site, start: str, end: str) -> int:
    """By the site file's order. Between buildings the way leads down to the first floor listed, and up."""
    if start not in site.floors or end not in site.floors:
        return int(start != end)
    levels = [
        [label for label in site.floors if _building(label) == _building(floor)].index(floor)
        for floor in (start, end)
    ]
    return abs(levels[0] - levels[1]) if _building(start) == _building(end) else sum(levels)


def _building(floor: str) -> str:
    return floor.rpartition("/")[0]
