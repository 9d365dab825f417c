"""The wall-attenuation model (equation 1 of the DGPR paper), with floors and shadowing added.

    level = level_at_1m - 10 n log10(distance) - min(walls, C) WAF - storeys floor_db + shadowing

Shadowing is a smooth field, one for each AP and storey: the same place always gets the same value.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Float32s, Float64s, Int32s

STOREY_M = 3.5
AP_HEIGHT_M = 2.6
_DEVICE_HEIGHT_M = 1.1
FIELD_CELLS = 256


@dataclass(frozen=True)
class Radio:
    level_at_1m_dbm: float = -38.0
    exponent: float = 2.6  # the paper's n
    wall_db: float = 3.5  # its WAF
    most_walls: int = 5  # its C
    floor_db: float = 15.0
    shadowing_db: float = 4.0  # standard deviation
    shadowing_m: float = 3.0  # the distance at which its correlation falls to about a half
    noise_db: float = 3.0  # standard deviation from one reading to the next
    missed: float = 0.1  # the share of readings that are lost however strong
    weakest_dbm: float = -90.0
    ap_spacing_m: float = 9.0
    ap_prefix: str = "02:00:5e:10"


WIFI = Radio()
BLE = Radio(
    level_at_1m_dbm=-59.0,
    exponent=2.2,
    wall_db=4.0,
    floor_db=20.0,
    noise_db=4.5,
    missed=0.15,
    weakest_dbm=-93.0,
    ap_prefix="02:00:5e:20",
)


def shadowing_field(rng: np.random.Generator) -> Float64s:
    """A periodic Gaussian field of unit variance, whose correlation falls to 1/2 in two cells."""
    frequency = np.fft.fftfreq(FIELD_CELLS)
    blur = np.exp(-2 * (math.pi * 1.1) ** 2 * (frequency[:, None] ** 2 + frequency**2))
    field = np.fft.ifft2(np.fft.fft2(rng.standard_normal(blur.shape)) * blur).real
    return np.ascontiguousarray(field / field.std())


class Transmitters(NamedTuple):
    """The a APs of one building."""

    xy: Float64s  # (a, 2)
    storey: Int32s
    level_dbm: Float64s  # at 1 m
    field_corner: Float64s  # (a, storeys, 2) where each one's shadowing lies in the field


@njit()
def mean_levels(
    xy: Float64s, storey: Int32s, aps: Transmitters, walls: Any, field: Float64s, model: tuple[float, ...]
) -> Float32s:
    """(n, a) levels before noise. One that falls under `hopeless_dbm` without walls is left at that."""
    exponent, wall_db, most_walls, floor_db, shadowing_db, shadowing_m, hopeless_dbm = model
    ap_xy, ap_storey, ap_level_dbm, field_corner = aps
    levels = np.empty((len(xy), len(ap_xy)), np.float32)
    for row in range(len(xy)):
        x, y = xy[row, 0], xy[row, 1]
        for ap in range(len(ap_xy)):
            ap_x, ap_y = ap_xy[ap, 0], ap_xy[ap, 1]
            storeys = ap_storey[ap] - storey[row]
            up_m = storeys * STOREY_M + AP_HEIGHT_M - _DEVICE_HEIGHT_M
            squared_m = (ap_x - x) ** 2 + (ap_y - y) ** 2 + up_m**2
            level = ap_level_dbm[ap] - 5 * exponent * math.log10(squared_m) - abs(storeys) * floor_db
            if level > hopeless_dbm:
                crossed = _walls_crossed(x, y, ap_x, ap_y, walls, most_walls)
                u = field_corner[ap, storey[row], 0] + 2 * x / shadowing_m
                v = field_corner[ap, storey[row], 1] + 2 * y / shadowing_m
                level += shadowing_db * _interpolate(field, u, v) - crossed * wall_db
            levels[row, ap] = level
    return levels


@njit()
def _walls_crossed(x: float, y: float, to_x: float, to_y: float, walls: Any, most: float) -> int:
    """Follows the straight line from cell to cell. `walls` holds a building's edges and cells."""
    x_edges, y_edges, cells = walls
    column, row = _cell(x_edges, x), _cell(y_edges, y)
    last_column, last_row = _cell(x_edges, to_x), _cell(y_edges, to_y)
    crossed = 0
    while crossed < most and (column != last_column or row != last_row):
        here = cells[column, row]
        east, north = int(last_column > column), int(last_row > row)
        sideways_first = abs((x_edges[column + east] - x) * (to_y - y)) < abs(
            (y_edges[row + north] - y) * (to_x - x)
        )
        if row == last_row or (column != last_column and sideways_first):
            column += 2 * east - 1
        else:
            row += 2 * north - 1
        crossed += cells[column, row] != here
    return crossed


@njit()
def _cell(edges: Float64s, at: float) -> int:
    cell = 0
    while cell < len(edges) - 2 and edges[cell + 1] <= at:
        cell += 1
    return cell


@njit()
def _interpolate(field: Float64s, u: float, v: float) -> float:
    i, j = math.floor(u), math.floor(v)
    u, v = u - i, v - j
    i, j, next_i, next_j = i % FIELD_CELLS, j % FIELD_CELLS, (i + 1) % FIELD_CELLS, (j + 1) % FIELD_CELLS
    south = (1 - u) * field[i, j] + u * field[next_i, j]
    north = (1 - u) * field[i, next_j] + u * field[next_i, next_j]
    return (1 - v) * south + v * north
