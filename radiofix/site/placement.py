"""Where a floor lies on Earth."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from radiofix.signals.arrays import Float64s
from radiofix.signals.geo import GeoFrame


@dataclass(frozen=True)
class Placement:
    frame: GeoFrame  # at the floor's x = 0, y = 0
    bearing_deg: float = 0.0  # of the top of the plan, clockwise from north
    y_down: bool = False

    def to_degrees(self, xy: Float64s) -> tuple[Float64s, Float64s]:
        """(n, 2) of the floor's metres to latitudes and longitudes."""
        return self.frame.to_degrees(xy @ self._axes)

    def to_metres(self, lat: Float64s, lon: Float64s) -> Float64s:
        """(n,) degrees to (n, 2) of the floor's metres."""
        return self.frame.to_metres(lat, lon) @ self._axes.T

    @cached_property
    def _axes(self) -> Float64s:
        """(2, 2): the floor's x and y axes, each as east and north."""
        sin, cos = math.sin(math.radians(self.bearing_deg)), math.cos(math.radians(self.bearing_deg))
        return np.array([[cos, -sin], [-sin, -cos] if self.y_down else [sin, cos]])
