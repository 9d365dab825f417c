"""The radio map as the search reads it: for each AP, the tiles where it may be heard, a byte a cell."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from radiofix.models.levels import SILENT_DBM
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s, row_of_each

TILE = 64

# The planes of an entry, and what one step of each is worth.
LEVEL, PRECISION, SURE, HIT, MISS, STRENGTH = range(6)
PLANES = 6
DB_PER_STEP = 0.5  # below zero
NATS_PER_STEP = 1 / 48
STRENGTH_STEPS_PER_DB = 2.5

# The rows of `Atlas.cells`.
X, Y, ON_GROUND, SURVEYED, ALL_MISSED, ALL_HEARD, ALL_STRENGTH = range(7)

# `Atlas.constants`: the level of an AP far away, the least and the most variance of a level, the grid,
# and how far below the best a tile may score and still be searched.
FAINT_DBM, NOISE_DB2, TOTAL_DB2, CELL_M, SEARCH_NATS = range(5)
WIDEST_SEARCH = 16.0
SKETCH_MISS = 0.5  # what an AP that was not heard counts for when tiles are picked

# No map is sure that an AP will be heard, or that it will not.
LEAST_CHANCE, MOST_CHANCE = 0.008, 0.95


class Atlas(NamedTuple):
    """t tiles, and e entries: one for each AP and tile. With several stances, each has tiles of its own."""

    ap_weight: Float32s  # (APs,) below 1 for APs that echo others, such as one radio's several networks
    ap_entries: Int64s  # (APs + 1,) each AP's range of entries
    entry_tile: Int32s  # (e,)
    entry_sketch: Float32s  # (e, 3) over the whole tile: the mean level, its precision, the worth of a hit
    entries: NDArray[np.uint8]  # (e, PLANES * TILE)
    tile_floor: Int32s  # (t,)
    tile_sketch: Float32s  # (t,) minus the log chance of hearing nothing
    tile_prior: Float32s  # (t, 4) of its stance, as `Stances.prior`
    cells: Float32s  # (t, 7 * TILE)
    constants: Float64s  # (5,)


def strength_of(level_dbm: Float64s) -> Float64s:
    """What Sørensen similarity compares: strong readings count for much more than weak ones."""
    return np.clip((level_dbm - SILENT_DBM) * STRENGTH_STEPS_PER_DB, 1, 255) ** 3


def laid_out(arrays: Sequence[NDArray[Any]], shapes: Sequence[tuple[int, ...]], types: Sequence[str]) -> bool:
    """Whether arrays from a file have these shapes and types, and no float that is wild or NaN."""
    found = [(array.shape, array.dtype.str[1:]) for array in arrays]
    return found == list(zip(shapes, types, strict=True)) and all(
        (np.abs(array) < 1e15).all() for array in arrays if array.dtype.kind == "f"
    )


def divides(bounds: Int64s, count: int) -> bool:
    """Whether these are the boundaries of ranges that cover `count` elements, in order."""
    return (bounds[0], bounds[-1]) == (0, count) and bool((bounds[1:] >= bounds[:-1]).all())


def check_atlas(atlas: Atlas, ap_count: int, floor_count: int) -> None:
    """The search checks no index, so an atlas from a file must hold none that points outside an array."""
    entries, tiles = len(atlas.entry_tile), len(atlas.tile_floor)
    shapes = [(ap_count,), (ap_count + 1,), (entries,), (entries, 3), (entries, PLANES * TILE)]
    shapes += [(tiles,), (tiles,), (tiles, 4), (tiles, 7 * TILE), (5,)]
    types = ["f4", "i8", "i4", "f4", "u1", "i4", "f4", "f4", "f4", "f8"]
    limits = ((atlas.entry_tile, tiles), (atlas.tile_floor, floor_count))
    if not (
        laid_out(atlas, shapes, types)
        and tiles > 0
        and all(((array >= 0) & (array < limit)).all() for array, limit in limits)
        and divides(atlas.ap_entries, entries)
        and (np.diff(row_of_each(atlas.ap_entries) * tiles + atlas.entry_tile) > 0).all()
    ):
        raise ValueError("the radio map does not fit its survey")
