"""A window against the atlas: pick the likeliest tiles, then add up what each reading says of their cells.

Loops over a tile's cells, here and in `posterior.py`, are written to compile to vector instructions:
constant offsets into one row, float32 throughout, and no call to exp or log.
"""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64

from radiofix.jit import njit
from radiofix.models.levels import SILENT_DBM
from radiofix.models.radio_map import atlas as layout
from radiofix.models.radio_map.atlas import TILE, Atlas
from radiofix.signals.arrays import Float32s, Int32s

TILES = 12  # the most that one window is compared with

# Sums over a window's readings, for each cell, as offsets into a tile's row.
SQUARES, PULL, PRECISION, SURE, HIT, MISS, SHARED = range(0, 7 * TILE, TILE)
SUMS = 7 * TILE

_WIDEST_MISFIT_DB = float32(25)  # so that one moved AP cannot outvote the rest
_SKETCH_PRIOR = float32(2)
_CACHE_LINE = 64

# Not type-checked through: inside a compiled, numba decides what each number is.
compiled: Any = njit(fastmath=True, error_model="numpy")
inlined: Any = njit(inline="always")


@compiled
def pick_tiles(
    atlas: Atlas, ap: Int32s, rssi_dbm: Float32s, prior: Float32s, score: Float32s, tiles: Int32s
) -> int:
    """Fills `tiles` with those worth a closer look, best first, then -1. Returns how many there are."""
    faint_dbm, far_weight = _far_level(atlas)
    sketch, heard = atlas.entry_sketch, float32(0)
    for tile in range(len(score)):
        score[tile] = _SKETCH_PRIOR * prior[tile]
    for reading in range(len(ap)):
        weight, level = atlas.ap_weight[ap[reading]], rssi_dbm[reading]
        elsewhere = far_weight * min(abs(level - faint_dbm), _WIDEST_MISFIT_DB) ** 2
        heard += weight
        for entry in range(uint64(atlas.ap_entries[ap[reading]]), uint64(atlas.ap_entries[ap[reading] + 1])):
            off = min(abs(level - sketch[entry, 0]), _WIDEST_MISFIT_DB)
            worth = sketch[entry, 2] + float32(0.5) * (elsewhere - off * off * sketch[entry, 1])
            score[uint32(atlas.entry_tile[entry])] += weight * worth
    for tile in range(len(score)):
        # A device may be deaf to some APs, so missing many counts for little more than missing some.
        hearing = min(
            (float32(1.5) * heard + float32(1)) / (atlas.tile_sketch[tile] + float32(1)), float32(1)
        )
        score[tile] += float32(layout.SKETCH_MISS) * (
            float32(1.5) * heard * rough_log(hearing) - hearing * atlas.tile_sketch[tile]
        )
    count, least = 0, -1e29
    for slot in range(len(tiles)):
        best, best_score = 0, score[0]
        for tile in range(len(score)):
            if score[tile] > best_score:
                best, best_score = tile, score[tile]
        if slot == 0:
            least = best_score - atlas.constants[layout.SEARCH_NATS] * (1 + heard / 10)
        tiles[slot], score[best] = best if best_score >= least else -1, -1e30
        count += best_score >= least
    return count


@compiled
def add_readings(
    atlas: Atlas, ap: Int32s, rssi_dbm: Float32s, slot_of: Int32s, count: int, jobs: Int32s, sums: Float32s
) -> tuple[float32, float32]:
    """Fills the (count, SUMS) sums of the tiles that have a slot. Returns the readings' weight and strength.

    `jobs` is room for an entry and a reading, for each reading and tile.
    """
    faint_dbm, far_weight = _far_level(atlas)
    per_step, entries = float32(1 / (255 * atlas.constants[layout.NOISE_DB2])), atlas.entries
    # First as if no tile had an entry for any of these APs. Each entry then adds its difference.
    squares = pull = heard = strength = float32(0)
    job_count = uint64(0)
    for reading in range(len(ap)):
        weight, stray = atlas.ap_weight[ap[reading]], _capped(rssi_dbm[reading] - faint_dbm)
        squares, pull = (
            squares + weight * far_weight * stray * stray,
            pull + weight * far_weight * stray,
        )
        heard, strength = heard + weight, strength + weight * root_strength(rssi_dbm[reading]) ** 3
        for each in range(uint64(atlas.ap_entries[ap[reading]]), uint64(atlas.ap_entries[ap[reading] + 1])):
            jobs[job_count, 0], jobs[job_count, 1] = each, reading
            job_count += uint64(slot_of[uint32(atlas.entry_tile[each])] >= 0)
    for slot in range(count):
        for cell in range(TILE):
            sums[slot, SQUARES + cell], sums[slot, PULL + cell] = squares, pull
            sums[slot, PRECISION + cell] = heard * far_weight
            sums[slot, SURE + cell] = sums[slot, HIT + cell] = 0
            sums[slot, MISS + cell] = sums[slot, SHARED + cell] = 0

    # A large site's entries are not in the cache. Touching them all first lets their fetches overlap.
    touched = 0
    for job in range(job_count):
        for byte in range(0, layout.PLANES * TILE, _CACHE_LINE):
            touched += entries[uint32(jobs[job, 0]), byte]
    jobs[job_count, 0] = touched

    for job in range(job_count):
        entry, reading = uint32(jobs[job, 0]), jobs[job, 1]
        slot, level = slot_of[atlas.entry_tile[entry]], rssi_dbm[reading]
        weight, own, stray = atlas.ap_weight[ap[reading]], root_strength(level), _capped(level - faint_dbm)
        for cell in range(TILE):
            off = _capped(
                level + float32(layout.DB_PER_STEP) * float32(entries[entry, layout.LEVEL * TILE + cell])
            )
            precision = weight * per_step * float32(entries[entry, layout.PRECISION * TILE + cell])
            sure = float32(entries[entry, layout.SURE * TILE + cell])
            hit = float32(entries[entry, layout.HIT * TILE + cell])
            miss = float32(entries[entry, layout.MISS * TILE + cell])
            shared = min(own, float32(entries[entry, layout.STRENGTH * TILE + cell]))
            sums[slot, SQUARES + cell] += precision * off * off - weight * far_weight * stray * stray
            sums[slot, PULL + cell] += precision * off - weight * far_weight * stray
            sums[slot, PRECISION + cell] += precision - weight * far_weight
            sums[slot, SURE + cell] += weight * sure
            sums[slot, HIT + cell] += weight * hit
            sums[slot, MISS + cell] += weight * miss
            sums[slot, SHARED + cell] += weight * shared * shared * shared
    return heard, strength


@inlined
def rough_log(value: float32) -> float32:
    """Within 1% from 1/15 to 15, and a little flatter beyond, from instructions that vectorise."""
    root = np.sqrt(np.sqrt(np.sqrt(value)))
    return float32(16) * (root - float32(1)) / (root + float32(1))


@inlined
def _far_level(atlas: Atlas) -> tuple[float32, float32]:
    """The mean and precision of an AP's level where the map has no entry for it."""
    return float32(atlas.constants[layout.FAINT_DBM]), float32(1 / atlas.constants[layout.TOTAL_DB2])


@inlined
def _capped(misfit_db: Any) -> float32:
    return min(max(misfit_db, -_WIDEST_MISFIT_DB), _WIDEST_MISFIT_DB)


@inlined
def root_strength(level_dbm: float32) -> float32:
    steps = (level_dbm - float32(SILENT_DBM)) * float32(layout.STRENGTH_STEPS_PER_DB)
    return min(max(steps, float32(1)), float32(255))
