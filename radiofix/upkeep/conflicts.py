"""How badly a reading conflicts with the rest of its scan.

Where a device hears only a few APs, one that has moved drags the position along, and then seems to fit.
It still gives itself away: no surveyed place explains it together with the others. A reading's conflict
is how much likelier, as a logarithm, the scan's best place becomes when its AP is ignored.
"""

from typing import NamedTuple

import numpy as np

from radiofix.jit import njit
from radiofix.models.levels import SILENT_DBM
from radiofix.models.reception import Reception
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int32s, Int64s
from radiofix.signals.scans import Scans

# With fewer readings, the others cannot place the scan. With more, no single AP can drag it.
_FEWEST_READINGS, _MOST_READINGS = 3, 10
_AT_ODDS = 1.55  # times the conflict of the site's typical AP
_FEWEST_APS = 5


class _Likelihoods(NamedTuple):
    """The survey's log-likelihood terms, by AP, as e entries over p places."""

    indptr: Int64s  # (APs + 1,)
    place: Int32s  # (e,)
    terms: Float32s  # (e, 3) the two likelihood terms, and the rate
    due: Float32s  # (p,) readings expected of a scan
    stray: tuple[float, float, float]


class Conflicts:
    def __init__(self, coverage: Reception) -> None:
        by_ap = coverage.with_values(np.arange(1, coverage.rate.nnz + 1)).tocsc()
        terms = np.column_stack([*coverage.likelihood_terms(), coverage.rate.data]).astype(np.float32)
        indptr, place = by_ap.indptr.astype(np.int64), by_ap.indices.astype(np.int32)
        due = coverage.rate.sum(axis=1).astype(np.float32)
        self._survey = _Likelihoods(indptr, place, terms[by_ap.data - 1], due, coverage.stray_terms())
        self._scores = np.empty((2, len(due)), np.float32)

    def of(self, scans: Scans) -> Float32s:
        """One for each reading. NaN for an unknown AP, and in a scan with too few readings or too many."""
        conflicts = np.full(len(scans.ap), np.nan, np.float32)
        _conflicts(scans.indptr, scans.ap, scans.rssi_dbm, self._survey, self._scores, conflicts)
        return conflicts


def at_odds(conflict: Float64s, judged: Bools) -> Bools:
    """The APs whose mean conflict stands out. A changed AP raises its neighbours' too, but by less."""
    if judged.sum() < _FEWEST_APS:
        return np.zeros_like(judged)
    usual = np.median(conflict[judged])
    return judged & (conflict > max(_AT_ODDS * usual, (usual + conflict[judged].max()) / 2))


@njit()
def _conflicts(
    indptr: Int64s, ap: Int32s, rssi_dbm: Float32s, survey: _Likelihoods, scores: Float32s, out: Float32s
) -> None:
    """`scores` (2, p) is scratch space. Plain loops compile several times faster than array expressions."""
    starts, places, terms, due, (stray, faint, per_square_db) = survey
    known = len(starts) - 1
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
                for entry in range(starts[ap[reading]], starts[ap[reading] + 1]):
                    scores[0, places[entry]] += terms[entry, 0] + terms[entry, 1] * strength
        for reading in range(indptr[row], indptr[row + 1]):
            if ap[reading] < known:
                strength, best, best_without = rssi_dbm[reading] - SILENT_DBM, -np.inf, -np.inf
                for place in range(len(due)):
                    scores[1, place] = scores[0, place]
                for entry in range(starts[ap[reading]], starts[ap[reading] + 1]):
                    scores[1, places[entry]] -= terms[entry, 0] + terms[entry, 1] * strength - terms[entry, 2]
                for place in range(len(due)):
                    best, best_without = max(best, scores[0, place]), max(best_without, scores[1, place])
                out[reading] = best_without - best - stray + per_square_db * (strength - faint) ** 2
