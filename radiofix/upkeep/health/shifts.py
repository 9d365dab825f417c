"""Which APs no longer fit the survey: moved, or at another power."""

import numpy as np

from radiofix.models.reception import Reception
from radiofix.signals.arrays import Bools, Float64s, row_of_each
from radiofix.upkeep.conflicts import at_odds
from radiofix.upkeep.health.tally import WORST_RESIDUAL_DB, Sums

_READINGS_OF_A_WITNESS = 3.0
_LEAST_WITNESSES = 5
_LEAST_AREAS = 6
_LEAST_SHIFT_DB = 8.0
_SHIFTED = 1.8  # times the error of the site's typical AP
_UNNATURAL = 1.6  # times the AP's own natural error
_CLEAR_OFFSET_DB = 8.0
_NEARLY = 0.8


def natural_errors_db(measured: Reception, smoothed: Reception, error_m: float) -> Float64s:
    """(a,) how far off each AP seems while all is well: the survey against itself, as if badly placed."""
    astray = measured.xy + np.random.default_rng(0).normal(0, 0.8 * error_m, measured.xy.shape)
    place = measured.nearest(measured.floor, astray)[1][row_of_each(measured.rate.indptr)]
    ap = measured.rate.indices
    expected_dbm = smoothed.expected_dbm(place, ap)
    weight = measured.rate.data * smoothed.reliability(np.maximum(expected_dbm, measured.level_dbm)) ** 2
    squares = np.minimum((measured.level_dbm - expected_dbm) ** 2, WORST_RESIDUAL_DB**2)
    return np.sqrt(np.bincount(ap, weight * squares) / np.bincount(ap, weight))


def shifted(sums: Sums, natural_db: Float64s) -> dict[int, str]:
    """The APs that most witnesses find at odds with the survey, the worst first, and how."""
    weight, first, second, sure, conflict = np.moveaxis(sums.residuals, -1, 0)
    squares, judged = _by_most_witnesses(second, weight)
    error_db, offset_db = np.sqrt(squares), _by_most_witnesses(first, weight)[0]
    usual_db = np.median(error_db[judged]) if judged.any() else 0
    # A bad position errs both ways, so an offset that all agree on need not beat the natural error.
    unnatural = (error_db > _UNNATURAL * natural_db) | (np.abs(offset_db) > _CLEAR_OFFSET_DB)
    off_level = judged & unnatural & (error_db > max(_SHIFTED * usual_db, _LEAST_SHIFT_DB))
    # A changed AP misplaces devices, so its neighbours conflict too, though less. Only the worst are named.
    mean_conflict, heard_enough = _by_most_witnesses(conflict, sure)
    worst = mean_conflict[np.sum(sure >= _READINGS_OF_A_WITNESS, axis=1) > 2].max(initial=0)
    suspects = off_level | (at_odds(mean_conflict, heard_enough) & (mean_conflict >= _NEARLY * worst))
    aps = np.flatnonzero(suspects & (np.bitwise_count(sums.areas) >= _LEAST_AREAS))
    return {int(ap): _in_words(offset_db[ap], error_db[ap]) for ap in aps[np.argsort(-error_db[aps])]}


def _by_most_witnesses(sums: Float64s, weight: Float64s) -> tuple[Float64s, Bools]:
    """For each AP, the median of its witnesses' means, and whether it has enough witnesses."""
    counts = weight >= _READINGS_OF_A_WITNESS
    witnesses = counts.sum(axis=1)
    means = np.sort(np.where(counts, sums / np.maximum(weight, 1e-9), np.inf), axis=1)
    median = np.where(witnesses > 0, means[np.arange(len(means)), (witnesses - 1) // 2], 0)
    return median, witnesses >= _LEAST_WITNESSES


def _in_words(offset_db: float, error_db: float) -> str:
    if abs(offset_db) > 0.85 * error_db:
        return f"Heard {abs(offset_db):.0f} dB {'louder' if offset_db > 0 else 'quieter'} than surveyed."
    return "Heard louder than surveyed in some places and quieter in others, as if it had moved."
