"""Where a floor's survey is thin."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from radiofix.signals.arrays import Float64s, Int64s
from radiofix.site.site import Site
from radiofix.web.survey.journal import Journal

RADIUS_M = 4.0
MIN_SAMPLES = 5  # within that radius, for a cell to be covered
_COVERED = 2
_MOST_CELLS = 20_000


@dataclass(frozen=True)
class CoverageGrid:
    """Square cells over the floor's zones and whatever lies between its samples."""

    cell_m: float
    xy: Float64s  # (n, 2) centres
    level: Int64s  # (n,) 0: no sample within the radius, 1: too few, 2: covered
    gap: tuple[float, float] | None  # where to go next: the thin cell farthest from any sample
    zones: dict[str, float]  # the share of each that is covered
    good_share: float  # of all cells


def coverage(journal: Journal, site: Site, floor: str) -> CoverageGrid:
    places = [xy for take in journal.takes if take.floor == floor for xy in take.samples.values()]
    samples = np.array(places, np.float64).reshape(-1, 2)
    zones = [zone for zone in site.zones if zone.floor == floor]
    walked = shapely.multipoints(samples).convex_hull.buffer(1) if places else None
    area = shapely.union_all([walked, *(zone.polygon for zone in zones)])
    if area.is_empty:
        return CoverageGrid(1, samples, np.empty(0, np.int64), None, {}, 0)

    left, bottom, right, top = area.bounds
    width_m, height_m = right - left, top - bottom
    cell_m = math.ceil(max(math.sqrt(width_m * height_m / _MOST_CELLS), max(width_m, height_m) / _MOST_CELLS))
    axes = np.arange(left // cell_m + 0.5, right / cell_m), np.arange(bottom // cell_m + 0.5, top / cell_m)
    xy = cell_m * np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    xy = xy[shapely.contains_xy(area, xy)]

    distances_m, _ = KDTree(samples).query(xy, [1, MIN_SAMPLES])
    level = (distances_m <= RADIUS_M).sum(axis=1)
    thin = np.flatnonzero(level < _COVERED)
    gap = tuple(xy[thin[distances_m[thin, 0].argmax()]].tolist()) if len(thin) and places else None
    inside = {zone.name: level[shapely.contains_xy(zone.polygon, xy)] for zone in zones}
    shares = {name: _good_share(levels) for name, levels in inside.items() if len(levels)}
    return CoverageGrid(cell_m, xy, level, gap, shares, _good_share(level))


def _good_share(level: Int64s) -> float:
    return float(np.mean(level == _COVERED)) if len(level) else 0.0
