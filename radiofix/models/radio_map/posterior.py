"""From a window's sums to a probability for each cell, and from those to a position and its accuracy.

A cell's log probability is a weighted sum of TERMS kinds of evidence. `calibration.py` learns the weights.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from radiofix.models.levels import sorensen_similarity
from radiofix.models.radio_map import atlas as layout
from radiofix.models.radio_map import search
from radiofix.models.radio_map.atlas import TILE, Atlas
from radiofix.models.radio_map.search import SUMS, TILES, add_readings, compiled, pick_tiles, rough_log
from radiofix.signals.arrays import Float32s, Float64s, Int32s
from radiofix.signals.windows import Means

# The terms, as offsets into a tile's row.
(
    LEVELS,  # how well the levels fit, for a device with about the survey's gain
    SHIFTED_LEVELS,  # the same, for any gain
    HITS,  # the APs heard are those heard here
    MISSES,  # the APs not heard are those not heard here
    DEAF_MISSES,  # the same, for a device that hears fewer or more APs than the survey's
    ON_GROUND,
    SURVEYED,
    NEIGHBOURS,  # the most similar survey fingerprints are near
) = range(0, 8 * TILE, TILE)
TERMS = 8
CUES = 3  # signs of a doubtful window: APs missing, levels that fit nowhere, no similar fingerprint

_NEIGHBOURS, _NEIGHBOUR_REACH_CELLS = 12, 3.0
_SAME_GAIN_DB2, _ANY_GAIN_DB2, _ODD_GAIN_DB2 = float32(1.5**2), float32(5.0**2), float32(8.0**2)
# APs share their errors, so past about this many the evidence grows as the square root of their number.
_INDEPENDENT_APS = float32(6)
_HALF, _ONE = float32(0.5), float32(1)


class Posterior(NamedTuple):
    floor_probability: Float32s  # (n, f)
    xy: Float32s  # (n, f, 2)
    accuracy_m: Float32s  # (n, f)
    cues: Float32s  # (n, CUES)
    tiles: Int32s  # (k, TILES) -1 pads; of every window if asked for, or else of the last
    priors: Float32s  # (k, TILES)
    terms: Float32s  # (k, TILES, TERMS * TILE)


class Weights(NamedTuple):
    terms: Float32s  # (TERMS,)
    radius: Float64s  # log(accuracy) = radius · (1, log of the spread in metres, the cues)


def posterior(
    atlas: Atlas, weights: Weights, floors: int, means: Means, heading_deg: Float32s, keep_terms: bool = False
) -> Posterior:
    count, kept = len(heading_deg), len(heading_deg) if keep_terms else 1
    out = Posterior(
        np.zeros((count, floors), float32),
        np.empty((count, floors, 2), float32),
        np.empty((count, floors), float32),
        np.empty((count, CUES), float32),
        np.empty((kept, TILES), np.int32),
        np.empty((kept, TILES), float32),
        _aligned(kept * TILES, TERMS * TILE).reshape(kept, TILES, -1),
    )
    heading = np.radians(heading_deg)
    facing = np.nan_to_num(np.column_stack([np.isfinite(heading), np.cos(heading), np.sin(heading)]))
    _posterior(atlas, weights, means, facing, out, _aligned(TILES, SUMS))
    return out


def _aligned(rows: int, columns: int) -> Float32s:
    """Zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(rows * columns + 16, float32)
    first = -room.ctypes.data % 64 // 4
    return room[first : first + rows * columns].reshape(rows, columns)


@compiled
def _posterior(
    atlas: Atlas, weights: Weights, means: Means, facing: Float32s, out: Posterior, sums: Float32s
) -> None:
    """`facing` is (n, 3): 1, and the heading's cosine and sine; or zeros where it is unknown."""
    prior, tile_score = np.empty(len(atlas.tile_floor), float32), np.empty(len(atlas.tile_floor), float32)
    slot_of, radius = np.full(len(atlas.tile_floor), -1, np.int32), weights.radius
    jobs = np.empty((TILES * min(len(means.ap), len(atlas.ap_weight)) + 1, 2), np.int32)
    nearest, moments = np.empty((_NEIGHBOURS, 3), float32), np.empty((TILES, 5))
    for row in range(len(facing)):
        ap = means.ap[means.indptr[row] : means.indptr[row + 1]]
        rssi_dbm = means.rssi_dbm[means.indptr[row] : means.indptr[row + 1]]
        tiles, terms = out.tiles[row % len(out.tiles)], out.terms[row % len(out.terms)]
        cells, stance, (known, north, east) = atlas.cells, atlas.tile_prior, facing[row]
        prior[:] = stance[:, 0] + known * stance[:, 1] + north * stance[:, 2] + east * stance[:, 3]
        count = pick_tiles(atlas, ap, rssi_dbm, prior, tile_score, tiles)
        for slot in range(count):
            slot_of[tiles[slot]] = slot
        heard, strength = add_readings(atlas, ap, rssi_dbm, slot_of, count, jobs, sums)
        similarity = _find_nearest(cells, tiles, count, sums, strength, nearest)
        reach_m = float32(_NEIGHBOUR_REACH_CELLS * atlas.constants[layout.CELL_M])
        best_slot, best_cell, best = 0, 0, -np.inf
        for slot in range(count):
            slot_of[tiles[slot]] = -1
            _fill_terms(cells[tiles[slot]], sums[slot], heard, nearest, reach_m, terms[slot])
            cell = _add_up(cells[tiles[slot]], terms[slot], weights.terms, sums[slot], moments[slot])
            out.priors[row % len(out.priors), slot] = prior[tiles[slot]]
            moments[slot, 0] += prior[tiles[slot]]
            if slot == 0 or moments[slot, 0] > best:
                best_slot, best_cell, best = slot, cell, moments[slot, 0]

        expected = cells[tiles[best_slot], layout.ALL_HEARD * TILE + best_cell]
        pull = sums[best_slot, search.PULL + best_cell]
        precision = sums[best_slot, search.PRECISION + best_cell]
        misfit = sums[best_slot, search.SQUARES + best_cell] - pull * pull / (precision + 1 / _ODD_GAIN_DB2)
        out.cues[row, 0] = max(np.log((expected + 1) / (heard + 1)), 0)
        out.cues[row, 1] = np.log(1 + max(misfit, 0) / (heard + 1))
        out.cues[row, 2] = 1 - similarity
        log_scale = radius[0]
        for cue in range(CUES):
            log_scale += radius[2 + cue] * out.cues[row, cue]

        total = 0.0
        for slot in range(count):
            moments[slot, 1] *= np.exp(max(moments[slot, 0] - best, -80.0))
            total += moments[slot, 1]
        for floor in range(out.xy.shape[1]):
            mass = x = y = square = 0.0
            for slot in range(count):
                if atlas.tile_floor[tiles[slot]] == floor:
                    weight, tile_x, tile_y = moments[slot, 1], moments[slot, 2], moments[slot, 3]
                    mass, x, y = mass + weight, x + weight * tile_x, y + weight * tile_y
                    square += weight * (moments[slot, 4] + tile_x * tile_x + tile_y * tile_y)
            out.xy[row, floor, 0] = out.xy[row, floor, 1] = out.accuracy_m[row, floor] = np.nan
            if mass > 0:
                x, y = x / mass, y / mass
                variance = max(square / mass - x * x - y * y, 0.0) + atlas.constants[layout.CELL_M] ** 2 / 2
                out.floor_probability[row, floor] = mass / total if len(ap) else 0.0
                out.xy[row, floor, 0], out.xy[row, floor, 1] = x, y
                out.accuracy_m[row, floor] = np.exp(log_scale + radius[1] * np.log(variance) / 2)


@compiled
def _find_nearest(
    cells: Float32s, tiles: Int32s, count: int, sums: Float32s, strength: float, nearest: Float32s
) -> float:
    """Fills `nearest` with the weight, x and y of the most similar fingerprints. Returns the best match."""
    last = len(nearest) - 1
    for place in range(len(nearest)):
        nearest[place, 0] = nearest[place, 1] = nearest[place, 2] = 0
    for slot in range(count):
        tile = tiles[slot]
        for cell in range(TILE):
            shared = sums[slot, search.SHARED + cell]
            both = strength + cells[tile, layout.ALL_STRENGTH * TILE + cell]
            if 2 * shared > nearest[last, 0] * both:
                similarity, place = min(sorensen_similarity(shared, both), 1), last
                while place > 0 and nearest[place - 1, 0] < similarity:
                    for column in range(3):
                        nearest[place, column] = nearest[place - 1, column]
                    place -= 1
                nearest[place, 0] = similarity
                nearest[place, 1], nearest[place, 2] = cells[tile, cell], cells[tile, layout.Y * TILE + cell]
    best, total = nearest[0, 0], 1e-9
    for place in range(len(nearest)):
        if nearest[place, 0] > 0:
            nearest[place, 0] = 1 / (1.02 - nearest[place, 0]) ** 3
        total += nearest[place, 0]
    for place in range(len(nearest)):
        nearest[place, 0] /= total
    return best


@compiled
def _fill_terms(
    cells: Float32s, sums: Float32s, heard: float, nearest: Float32s, reach_m: float, terms: Float32s
) -> None:
    temper, nats = _ONE / np.sqrt(_ONE + heard / _INDEPENDENT_APS), float32(layout.NATS_PER_STEP)
    for cell in range(TILE):
        fit = nats * sums[search.SURE + cell] - _HALF * sums[search.SQUARES + cell]
        pull, precision = _HALF * sums[search.PULL + cell] ** 2, sums[search.PRECISION + cell]
        # A gain is integrated out. Its prior is narrow, with a wide tail for the odd device.
        same, odd = _ONE + precision * _SAME_GAIN_DB2, _ONE + precision * _ODD_GAIN_DB2
        odd_gain = pull * _ODD_GAIN_DB2 / odd - _HALF * rough_log(odd / same) - _ONE
        terms[LEVELS + cell] = temper * (fit + max(pull * _SAME_GAIN_DB2 / same, odd_gain))
        terms[SHIFTED_LEVELS + cell] = temper * (fit + pull / (precision + _ONE / _ANY_GAIN_DB2))
        terms[HITS + cell] = temper * nats * sums[search.HIT + cell]
        missed = cells[layout.ALL_MISSED * TILE + cell] - nats * sums[search.MISS + cell]
        hearing = min((heard + _ONE) / (cells[layout.ALL_HEARD * TILE + cell] + _ONE), float32(1.5))
        terms[MISSES + cell] = -temper * missed
        terms[DEAF_MISSES + cell] = temper * (heard * rough_log(hearing) - hearing * missed)
        terms[ON_GROUND + cell] = cells[layout.ON_GROUND * TILE + cell]
        terms[SURVEYED + cell] = cells[layout.SURVEYED * TILE + cell]
        terms[NEIGHBOURS + cell] = 0.002
    per_m2 = _ONE / (reach_m * reach_m)
    for place in range(len(nearest)):
        weight, x, y = nearest[place, 0], nearest[place, 1], nearest[place, 2]
        for cell in range(TILE):
            away = _ONE + per_m2 * ((cells[cell] - x) ** 2 + (cells[layout.Y * TILE + cell] - y) ** 2)
            terms[NEIGHBOURS + cell] += weight / (away * away)
    for cell in range(TILE):
        terms[NEIGHBOURS + cell] = rough_log(terms[NEIGHBOURS + cell])


@compiled
def _add_up(cells: Float32s, terms: Float32s, weights: Float32s, sums: Float32s, moments: Float64s) -> int:
    """Fills a tile's best score, mass relative to that, mean x and y, and variance. Returns its best cell."""
    score = sums[search.SHARED :]  # no longer needed
    for cell in range(TILE):
        score[cell] = 0
    for term in range(TERMS):
        weight, values = weights[term], terms[term * TILE :]
        for cell in range(TILE):
            score[cell] += weight * values[cell]
    best_cell, best = 0, score[0]
    for cell in range(TILE):
        if score[cell] > best:
            best_cell, best = cell, score[cell]
    best_x, best_y = cells[best_cell], cells[layout.Y * TILE + best_cell]
    mass = x = y = square = float32(0)
    for cell in range(TILE):
        chance = _ONE + max(score[cell] - best, float32(-30)) / float32(256)
        for _ in range(8):
            chance *= chance  # exp(s) is (1 + s / 256) ** 256
        off_x, off_y = cells[cell] - best_x, cells[layout.Y * TILE + cell] - best_y
        mass, x, y = mass + chance, x + chance * off_x, y + chance * off_y
        square += chance * (off_x * off_x + off_y * off_y)
    x, y = x / mass, y / mass
    moments[0], moments[1], moments[2], moments[3] = best, mass, best_x + x, best_y + y
    moments[4] = square / mass - x * x - y * y
    return best_cell
