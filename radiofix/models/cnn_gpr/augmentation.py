"""Training images made from a survey, to resemble live traffic more than the survey does.

Each shows a device somewhere between two neighbouring places, with a gain, a sensitivity, a fading pattern
and missing APs of its own. Their windows have every length, and some were walked.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from radiofix.jit import njit
from radiofix.models.cnn_gpr.images import Images
from radiofix.models.gp.examples import binned
from radiofix.models.levels import scaled
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s, offsets
from radiofix.signals.survey import FLOORS_APART_M, Survey, apart
from radiofix.signals.windows import Means, Windows

_SAME_PLACE_M = 0.5
_NEIGHBOURS = 8
_REACH = 4.0  # in usual gaps between places
_GAIN_DB, _FADING_DB, _NOISE_DB = 3.0, 5.0, 2.5
_MOST_MISSING = 0.3
_SPARSE_SHARE = 0.05  # the share of windows that may miss nearly every AP, as a track's first packets do
_INSENSITIVE_SHARE = 0.2  # the share of devices that lose faint APs


class Minibatch(NamedTuple):
    images: Images
    xy: Float32s  # (n, 2) where the device was at the newest round
    floor: Int32s  # (n,)


class Augmenter:
    def __init__(self, rounds: Windows, truth: Survey, most_rounds: int, walking: float) -> None:
        """Draws from a survey's distinct `rounds`. `walking` is the share of windows that were walked."""
        self._means, self._truth, self.ap_count = rounds.means(), truth, rounds.ap_count
        self._most_rounds, self._walking = most_rounds, walking
        place, self._xy, floor = binned(truth.xy, truth.floor, _SAME_PLACE_M)
        self._members, self._bounds = np.argsort(place, kind="stable"), offsets(np.bincount(place))
        points = apart(floor, self._xy)
        distance_m, found = KDTree(points).query(points, range(2, _NEIGHBOURS + 2))
        near = distance_m < FLOORS_APART_M / 2
        # Blending across a gap in the survey would teach signals that were never there.
        reach_m = _REACH * np.median(distance_m[near[:, 0], 0]) + 2 if near.any() else 0
        self._neighbours = np.where(distance_m <= reach_m, found, np.arange(len(points))[:, None])

    def draw(self, count: int, rng: np.random.Generator) -> Minibatch:
        # Lengths are even on a log scale, and long windows are mostly full.
        lengths = np.exp(rng.uniform(0, np.log(2.0 * self._most_rounds), count)).astype(np.int64)
        indptr = offsets(np.minimum(lengths, self._most_rounds))
        pace = np.where(rng.random(count) < self._walking, rng.random(count), 0)
        places = _routes(indptr, pace, self._neighbours, self._xy, rng)
        sizes = np.diff(self._bounds)[places]
        ends = self._members[self._bounds[places] + (rng.random(places.shape) * sizes).astype(np.int64)]
        far = rng.uniform(0, 0.5, count)
        bounds, ap, rssi_dbm = _heard(indptr, ends, far, self._means, self.ap_count, rng)
        rounds = csr_array((scaled(rssi_dbm), ap, bounds), (len(ends), self.ap_count))
        newest, share = ends[indptr[:-1]], np.column_stack([1 - far, far])
        xy = (self._truth.xy[newest] * share[..., None]).sum(axis=1).astype(np.float32)
        return Minibatch(Images(rounds, indptr, np.arange(len(ends))), xy, self._truth.floor[newest[:, 0]])


@njit()
def _routes(
    indptr: Int64s, pace: Float64s, neighbours: Int64s, xy: Float64s, rng: np.random.Generator
) -> Int64s:
    """(rounds, 2) the two places that the device is between. `pace` is its chance of a step a round."""
    places = np.empty((indptr[-1], 2), np.int64)
    for window in range(len(pace)):
        here = int(rng.random() * len(xy))
        beside = neighbours[here, int(rng.random() * _NEIGHBOURS)]
        east, north = rng.standard_normal(), rng.standard_normal()
        for entry in range(indptr[window], indptr[window + 1]):
            places[entry] = here, beside
            if rng.random() < pace[window]:
                one = neighbours[here, int(rng.random() * _NEIGHBOURS)]
                two = neighbours[here, int(rng.random() * _NEIGHBOURS)]
                ahead = east * (xy[one, 0] - xy[two, 0]) + north * (xy[one, 1] - xy[two, 1]) > 0
                here, beside = (one if ahead else two), here
    return places


@njit()
def _heard(
    indptr: Int64s, ends: Int64s, far: Float64s, means: Means, ap_count: int, rng: np.random.Generator
) -> tuple[Int64s, Int32s, Float32s]:
    """Sparse rows, one per round: what the device of each window hears between the fingerprints `ends`."""
    source, source_ap, source_dbm, _ = means
    room = (source[ends.ravel() + 1] - source[ends.ravel()]).sum()
    bounds = np.zeros(len(ends) + 1, np.int64)
    heard, level = np.empty(room, np.int32), np.empty(room, np.float32)
    weight, total = np.zeros(ap_count), np.zeros(ap_count)
    fading_db, faded_for = np.zeros(ap_count), np.full(ap_count, -1)
    used = 0
    for window in range(len(far)):
        gain_db = _GAIN_DB * rng.standard_normal()
        missing = rng.random() * (1.0 if rng.random() < _SPARSE_SHARE else _MOST_MISSING)
        depth_db = _FADING_DB * rng.random()
        deaf_dbm = rng.uniform(-95.0, -80.0) if rng.random() < _INSENSITIVE_SHARE else -200.0
        for entry in range(indptr[window], indptr[window + 1]):
            for end in range(2):
                share = far[window] if end else 1 - far[window]
                for reading in range(source[ends[entry, end]], source[ends[entry, end] + 1]):
                    weight[source_ap[reading]] += share
                    total[source_ap[reading]] += share * source_dbm[reading]
            for end in range(2):
                for ap in source_ap[source[ends[entry, end]] : source[ends[entry, end] + 1]]:
                    # An AP that one end did not hear is heard as often as the other end counts.
                    if weight[ap] > 0 and rng.random() < weight[ap]:
                        if faded_for[ap] != window:
                            faded_for[ap] = window
                            gone = rng.random() < missing
                            fading_db[ap] = -np.inf if gone else depth_db * rng.standard_normal()
                        dbm = total[ap] / weight[ap] + gain_db + fading_db[ap]
                        dbm += _NOISE_DB * rng.standard_normal()
                        if dbm > deaf_dbm:
                            heard[used], level[used] = ap, dbm
                            used += 1
                    weight[ap] = total[ap] = 0
            bounds[entry + 1] = used
    return bounds, heard[:used], level[:used]
