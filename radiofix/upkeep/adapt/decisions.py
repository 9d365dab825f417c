"""What becomes of each AP.

Only an AP that the scans single out is touched, and a surveyed AP's own readings are preferred to
anything learned from estimated positions. That is why adapting again and again does not drift.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.optimize import linear_sum_assignment

from radiofix.signals.arrays import Bools, Float64s, Int64s
from radiofix.upkeep.adapt.comparison import Comparison, Residuals

_DUE_TO_RETIRE = 12.0
_DEAD_SHARE = 0.02  # of the readings due, that a dead AP may still have: a cached scan, a mistyped id
_MANY_APS, _MANY_SHARE = 5, 0.1
_LEAST_TO_RENAME = 2.0
_LEAST_TO_JUDGE = 12.0
_LEAST_PLACES = 6
_LEAST_DEVICES = 3
_MISFIT = 1.6  # times the error of the site's typical AP
_MISFIT_PER_TENFOLD = 0.25  # more, past ten APs: among many, some sound ones always fit badly
_GOOD_FIT = 1.25
_LEAST_SHIFT_DB = 5.0
_STEADY = 0.8  # times the steadiness of the site's typical AP
_PREDICTED = 1.5  # times its error, which is low because it helped to place the scans
_COVERED = 0.85
_STILL_HEARD = 0.7
_MOST_NEWCOMERS = 5000


class Fate(IntEnum):
    KEPT = 0
    RETIRED = 1  # silent where it was due
    REPLACED = 2  # its readings have passed to a new id
    OFFSET = 3  # louder or quieter everywhere
    RELEARNED = 4  # moved
    WITHDRAWN = 5  # moved, and the scans do not show all of its new range
    RENAMED = 6  # a new id, with the readings of the AP that it replaced
    LEARNED = 7
    RARE = 8
    UNSTEADY = 9  # it travels, or comes and goes
    UNCOVERED = 10  # the scans do not show all of its range


@dataclass(frozen=True)
class Decisions:
    """For each AP, surveyed or new."""

    fate: Int64s
    source: Int64s  # the surveyed AP whose readings it takes, or -1. If learned, only where no scan passed
    offset_db: Float64s

    def has(self, *fates: Fate) -> Bools:
        return np.isin(self.fate, fates)

    @property
    def learned(self) -> Bools:
        return self.has(Fate.LEARNED, Fate.RELEARNED)

    @property
    def trusted_source(self) -> Int64s:
        """`source` for the APs whose surveyed readings are used unchanged, and -1 for the rest."""
        return np.where(self.has(Fate.KEPT, Fate.RENAMED), self.source, -1)


def silent(compared: Comparison) -> Bools:
    """The surveyed APs that are not heard where they were due."""
    return (compared.due_nearby >= _DUE_TO_RETIRE) & (compared.heard <= _DEAD_SHARE * compared.due)


def decide(
    compared: Comparison,
    known: int,
    heard_at_all: Bools,
    *,
    trial: bool = False,
    surveyed_again: bool = False,
) -> Decisions:
    """The first `known` APs are the survey's. `heard_at_all` covers scans that could not be placed too.

    A `trial` is looser in matching new ids: an AP fits better once it helps to place the scans.
    Scans that are `surveyed_again` pass each place once, so cannot show that an AP is heard throughout.
    """
    number = np.arange(len(compared.heard))
    old = number < known
    decided = Decisions(np.where(old, Fate.KEPT, Fate.RARE), np.where(old, number, -1), np.zeros(len(number)))
    own = compared.fit(decided.source)
    judged = old & (own.readings >= _LEAST_TO_JUDGE) & (compared.places >= _LEAST_PLACES)
    usual_db = _typical(own.error_db, judged if judged.any() else own.readings > 0, own.readings)

    dead = silent(compared)
    decided.fate[dead], decided.source[dead] = Fate.RETIRED, -1

    conflicting, cleared = compared.conflicting()
    times_usual = _MISFIT + _MISFIT_PER_TENFOLD * np.log10(max(judged.sum() / 10, 1))
    off_level = own.error_db > np.maximum(times_usual * usual_db * _slack(own), _LEAST_SHIFT_DB)
    misfit = judged & _widely_heard(compared) & ~dead & (conflicting | (off_level & ~cleared))
    # One that is louder, yet missed where it used to be, has moved.
    in_place = (own.offset_db < 0) | (compared.found_nearby >= _STILL_HEARD)
    even = own.scatter_db <= np.minimum(_GOOD_FIT * usual_db, np.abs(own.offset_db))
    offset = misfit & in_place & even
    decided.fate[offset], decided.offset_db[offset] = Fate.OFFSET, own.offset_db[offset]

    newcomers = np.flatnonzero((misfit & ~offset) | (~old & (compared.heard >= _LEAST_TO_RENAME)))
    newcomers = newcomers[np.argsort(-compared.heard[newcomers], kind="stable")[:_MOST_NEWCOMERS]]
    if len(newcomers):
        likelihood = compared.likelihoods(newcomers, known)
        # A rarely expected AP counts as gone only if many often expected ones are gone too.
        often_due = np.sum(compared.due_nearby >= _DUE_TO_RETIRE)
        many_died = dead.sum() >= max(_MANY_APS, _MANY_SHARE * often_due)
        vacant = dead | (old & ~heard_at_all & many_died)
        # A new id that comes and goes, as a hotspot does, is not taken for a renamed AP.
        present, level_holds = _steady(compared, judged & ~misfit)
        named = ~old[newcomers] & (present[newcomers] | many_died | surveyed_again)
        tolerated_db = usual_db * (_MISFIT if trial else 1)
        _rename(decided, compared, newcomers[named], likelihood[named], vacant, tolerated_db)
        likelihood[:, misfit[:known]] = -np.inf
        twin = np.full(len(number), -1)
        twin[newcomers] = likelihood.argmax(axis=1)
        twin[decided.has(Fate.RENAMED)] = -1
        _learn(decided, compared, twin, old, present & level_holds)
    return decided


def _rename(
    decided: Decisions,
    compared: Comparison,
    live: Int64s,
    likelihood: Float64s,
    vacant: Bools,
    usual_db: float,
) -> None:
    """Pairs new ids with the APs that are no longer heard, one to one, and keeps the pairs that fit."""
    gone = np.flatnonzero(vacant)
    rows, columns = linear_sum_assignment(np.maximum(likelihood[:, gone], 0), maximize=True)
    likely = likelihood[rows, gone[columns]] > 0
    source = np.full(len(decided.fate), -1)
    source[live[rows[likely]]] = gone[columns[likely]]
    renamed = _is_like(compared, source, usual_db)
    decided.fate[renamed], decided.source[renamed] = Fate.RENAMED, source[renamed]
    decided.fate[source[renamed]], decided.source[source[renamed]] = Fate.REPLACED, -1


def _learn(decided: Decisions, compared: Comparison, twin: Int64s, old: Bools, steady: Bools) -> None:
    """`twin` is the surveyed AP most like each that is new or has moved, and shows how far it may reach."""
    regular = (twin >= 0) & (compared.heard >= _LEAST_TO_JUDGE) & _widely_heard(compared)
    steady = steady & regular
    covered = np.minimum(compared.covered_share[twin], 1 - compared.spilling_share) >= _COVERED
    learned = steady & covered
    decided.fate[regular] = Fate.UNSTEADY
    decided.fate[steady] = Fate.UNCOVERED
    decided.fate[learned] = Fate.LEARNED
    decided.fate[(twin >= 0) & old] = Fate.WITHDRAWN
    decided.fate[learned & old] = Fate.RELEARNED
    decided.source[twin >= 0] = np.where(learned, twin, -1)[twin >= 0]


def _steady(compared: Comparison, sound: Bools) -> tuple[Bools, Bools]:
    """Which APs are heard throughout, and which keep their levels, about as well as the `sound` ones."""
    cosine, predicted = compared.steadiness
    sound = sound & (predicted.readings > 0)
    if not sound.any():
        return sound, sound
    usual_cosine = _typical(cosine, sound, predicted.readings)
    usual_db = _typical(predicted.error_db, sound, predicted.readings)
    return cosine >= _STEADY * usual_cosine, predicted.error_db <= _PREDICTED * usual_db


def _is_like(compared: Comparison, source: Int64s, usual_db: float) -> Bools:
    """Whether each AP is heard about as often as its `source` was, and at its levels."""
    fit = compared.fit(source)
    ratio = (compared.heard + 2) / (compared.due[source] + 2)
    fits = fit.error_db <= _GOOD_FIT * usual_db * _slack(fit)
    return (source >= 0) & fits & (ratio > 1 / 3) & (ratio < 3)


def _widely_heard(compared: Comparison) -> Bools:
    devices = compared.devices
    return (devices >= min(_LEAST_DEVICES, devices.max())) & (compared.places >= _LEAST_PLACES)


def _slack(fit: Residuals) -> Float64s:
    """How far above its true value chance may lift an error measured on so few readings."""
    return 1 + 1 / np.sqrt(1 + fit.readings)


def _typical(values: Float64s, among: Bools, weights: Float64s) -> float:
    return float(np.quantile(values[among], 0.5, weights=weights[among], method="inverted_cdf"))
