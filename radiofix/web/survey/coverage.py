"""Where a floor's survey is thin."""

import math
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree

from radiofix.signals.arrays import Float64s, Int64s
from radiofix.site.site import Site
from radiofix.web.survey.journal import Journal

REACH_M = 4.0
ENOUGH = 5  # samples within reach
LEVELS = ("none", "thin", "good")
_MOST_CELLS = 20_000


@dataclass(frozen=True)
class Coverage:
    """Square cells over the floor's zones and whatever lies between its samples."""

    cell_m: float
    xy: Float64s  # (n, 2) centres
    level: Int64s  # (n,) indices into LEVELS
    gap: tuple[float, float] | None  # where to go next: the thin cell farthest from any sample
    zones: dict[str, float]  # the share of each that is good

    @property
    def good_share(self) -> float:
        return _good_share(self.level)


def coverage(journal: Journal, site: Site, floor: str) -> Coverage:
    places = [xy for take in journal.takes if take.floor == floor for xy in take.samples.values()]
    samples = np.array(places, np.float64).reshape(-1, 2)
    zones = [zone for zone in site.zones if zone.floor == floor]
    walked = shapely.multipoints(samples).convex_hull.buffer(1) if places else None
    area = shapely.union_all([walked, *(zone.polygon for zone in zones)])
    if area.is_empty:
        return Coverage(1, samples, np.empty(0, np.int64), None, {})

    left, bottom, right, top = area.bounds
    width_m, height_m = right - left, top - bottom
    cell_m = math.ceil(max(math.sqrt(width_m * height_m / _MOST_CELLS), max(width_m, height_m) / _MOST_CELLS))
    axes = [
        np.arange(low // cell_m + 0.5, high / cell_m) * cell_m for low, high in ((left, right), (bottom, top))
    ]
    xy = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    xy = xy[shapely.contains_xy(area, xy)]

    distances_m, _ = KDTree(samples).query(xy, [1, ENOUGH])
    level = (distances_m <= REACH_M).sum(axis=1)
    thin = np.flatnonzero(level < len(LEVELS) - 1)
    gap = tuple(xy[thin[distances_m[thin, 0].argmax()]].tolist()) if len(thin) and places else None
    inside = {zone.name: level[shapely.contains_xy(zone.polygon, xy)] for zone in zones}
    return Coverage(cell_m, xy, level, gap, {name: _good_share(of) for name, of in inside.items() if len(of)})


def _good_share(level: Int64s) -> float:
    return float(np.mean(level == len(LEVELS) - 1)) if len(level) else 0.0
