"""How badly a reading conflicts with the rest of its scan.

Where a device hears only a few APs, one that has moved drags the position along, and then seems to fit.
It still gives itself away: no surveyed place explains it together with the others. A reading's conflict
is how much likelier, as a logarithm, the scan's best place becomes when its AP is ignored.
"""

import numpy as np

from radiofix.jit import njit
from radiofix.models.reception import SILENT_DBM, Reception
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from radiofix.signals.scans import Scans

# With fewer readings the rest place nothing. With more, no single AP can drag them.
_FEWEST_READINGS, _MOST_READINGS = 3, 10
_AT_ODDS = 1.55  # times the conflict of the site's typical AP
_FEWEST_APS = 5


class Conflicts:
    def __init__(self, coverage: Reception) -> None:
        by_ap = coverage.holding(np.arange(1, coverage.rate.nnz + 1)).tocsc()
        table = np.column_stack([*coverage.likelihood_terms(), coverage.rate.data]).astype(np.float32)
        due = coverage.rate.sum(axis=1).astype(np.float32)
        self._map = (
            by_ap.indptr.astype(np.int64),
            by_ap.indices.astype(np.int32),
            table[by_ap.data - 1],
            due,
        )
        self._scores = np.empty((2, len(due)), np.float32)
        self._stray = coverage.stray_terms()

    def of(self, scans: Scans) -> Float32s:
        """One for each reading. NaN for an unknown AP, and in a scan with too few readings or too many."""
        conflicts = np.full(len(scans.ap), np.nan, np.float32)
        _conflicts(scans.indptr, scans.ap, scans.rssi_dbm, *self._map, *self._stray, self._scores, conflicts)
        return conflicts


def at_odds(conflict: Float64s, judged: Bools) -> Bools:
    """The APs whose mean conflict stands out. A culprit raises its neighbours' too, but by less."""
    if judged.sum() < _FEWEST_APS:
        return np.zeros_like(judged)
    usual = np.median(conflict[judged])
    return judged & (conflict > max(_AT_ODDS * usual, (usual + conflict[judged].max()) / 2))


@njit()
def _conflicts(
    indptr: Int64s,
    ap: Int32s,
    rssi_dbm: Float32s,
    map_indptr: Int64s,
    map_place: Int32s,
    table: Float32s,  # (entries, 3) the two likelihood terms, and the rate
    due: Float32s,
    stray: float,
    fringe: float,
    per_square_db: float,
    scores: Float32s,  # (2, places) room for a scan's log-likelihoods, with and without one reading
    conflicts: Float32s,
) -> None:
    """In plain loops, which compile several times faster than array expressions."""
    known = len(map_indptr) - 1
    for row in range(len(indptr) - 1):
        count = 0
        for reading in range(indptr[row], indptr[row + 1]):
            count += ap[reading] < known
        if not _FEWEST_READINGS <= count <= _MOST_READINGS:
            continue
        for place in range(len(due)):
            scores[0, place] = -due[place]
        for reading in range(indptr[row], indptr[row + 1]):
            if ap[reading] < known:
                strength = rssi_dbm[reading] - SILENT_DBM
                for entry in range(map_indptr[ap[reading]], map_indptr[ap[reading] + 1]):
                    scores[0, map_place[entry]] += table[entry, 0] + table[entry, 1] * strength
        for reading in range(indptr[row], indptr[row + 1]):
            if ap[reading] < known:
                strength, best, best_without = rssi_dbm[reading] - SILENT_DBM, -np.inf, -np.inf
                for place in range(len(due)):
                    scores[1, place] = scores[0, place]
                for entry in range(map_indptr[ap[reading]], map_indptr[ap[reading] + 1]):
                    scores[1, map_place[entry]] -= (
                        table[entry, 0] + table[entry, 1] * strength - table[entry, 2]
                    )
                for place in range(len(due)):
                    best, best_without = max(best, scores[0, place]), max(best_without, scores[1, place])
                conflicts[reading] = best_without - best - stray + per_square_db * (strength - fringe) ** 2
