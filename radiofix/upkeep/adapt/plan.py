"""What becomes of each AP.

Only an AP that the evidence singles out is touched, and a surveyed AP's own readings are preferred to
anything learned from estimated positions. That is why adapting again and again does not drift.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.optimize import linear_sum_assignment

from radiofix.signals.arrays import Bools, Float64s, Int64s
from radiofix.upkeep.adapt.evidence import Evidence, Fit

_DUE_TO_RETIRE = 12.0
_DEAD_SHARE = 0.02  # of the readings due, that a dead AP may still have: a cached scan, a mistyped id
_UPHEAVAL_APS, _UPHEAVAL_SHARE = 5, 0.1
_LEAST_TO_RENAME = 2.0
_PLACES_TO_RENAME = 20  # from fewer, the likeliest match is wrong about as often as right
_LEAST_TO_JUDGE = 12.0
_LEAST_PLACES = 6
_LEAST_DEVICES = 3
_MISFIT = 1.6  # times the error of the site's typical AP
_MISFIT_PER_TENFOLD = 0.25  # more, past ten APs: among many, some sound ones always fit badly
_GOOD_FIT = 1.25
_LEAST_SHIFT_DB = 5.0
_STEADY = 0.8  # times the steadiness of the site's typical AP
_FORETOLD = 1.5  # times its error, which is low because it helped to place the scans
_COVERED = 0.85
_STILL_HEARD = 0.7
_CLOSE_SECOND = 0.85
_MOST_NEWCOMERS = 5000


class Fate(IntEnum):
    KEPT = 0
    RETIRED = 1  # silent where it was due
    REPLACED = 2  # its readings have passed to a new id
    OFFSET = 3  # louder or quieter everywhere
    RELEARNED = 4  # moved
    WITHDRAWN = 5  # moved, and the scans do not show all of its new range
    RENAMED = 6  # a new id, with the readings of the AP that it replaced
    COPIED = 7  # new, and heard just as a surveyed AP is: another network on one radio
    LEARNED = 8
    RARE = 9
    UNSTEADY = 10  # it travels, or comes and goes
    UNCOVERED = 11  # the scans do not show all of its range


@dataclass(frozen=True)
class Plan:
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
        """`source` for the APs that stand on measured readings, as they were measured."""
        return np.where(self.has(Fate.KEPT, Fate.RENAMED), self.source, -1)


def silent(evidence: Evidence) -> Bools:
    """The surveyed APs that are not heard where they were due."""
    return (evidence.due_nearby >= _DUE_TO_RETIRE) & (evidence.heard <= _DEAD_SHARE * evidence.due)


def decide(
    evidence: Evidence, known: int, heard_at_all: Bools, *, trial: bool = False, surveyed_again: bool = False
) -> Plan:
    """The first `known` APs are the survey's. `heard_at_all` covers scans that could not be placed too.

    A `trial` is looser in matching new ids: an AP fits better once it helps to place the scans.
    Scans that are `surveyed_again` pass each place once, so cannot show that an AP is heard throughout.
    """
    number = np.arange(len(evidence.heard))
    old = number < known
    plan = Plan(np.where(old, Fate.KEPT, Fate.RARE), np.where(old, number, -1), np.zeros(len(number)))
    own = evidence.fit(plan.source)
    judged = old & (own.readings >= _LEAST_TO_JUDGE) & (evidence.places >= _LEAST_PLACES)
    usual_db = _typical(own.error_db, judged if judged.any() else own.readings > 0, own.readings)

    dead = silent(evidence)
    plan.fate[dead], plan.source[dead] = Fate.RETIRED, -1

    witnessed = evidence.devices >= min(_LEAST_DEVICES, evidence.devices.max())
    guilty, cleared = evidence.culprits()
    times_usual = _MISFIT + _MISFIT_PER_TENFOLD * np.log10(max(judged.sum() / 10, 1))
    off_level = own.error_db > np.maximum(times_usual * usual_db * _slack(own), _LEAST_SHIFT_DB)
    misfit = judged & witnessed & ~dead & (guilty | (off_level & ~cleared))
    # One that is louder, yet missed where it used to be, has moved.
    in_place = (own.offset_db < 0) | (evidence.found_nearby >= _STILL_HEARD)
    even = own.scatter_db <= np.minimum(_GOOD_FIT * usual_db, np.abs(own.offset_db))
    offset = misfit & in_place & even
    plan.fate[offset], plan.offset_db[offset] = Fate.OFFSET, own.offset_db[offset]

    newcomers = np.flatnonzero((misfit & ~offset) | (~old & (evidence.heard >= _LEAST_TO_RENAME)))
    newcomers = newcomers[np.argsort(-evidence.heard[newcomers], kind="stable")[:_MOST_NEWCOMERS]]
    if len(newcomers):
        likelihood = evidence.likelihoods(newcomers, known)
        # An AP that was seldom due is not proved dead by silence, unless many that were due are dead too.
        often_due = np.sum(evidence.due_nearby >= _DUE_TO_RETIRE)
        upheaval = dead.sum() >= max(_UPHEAVAL_APS, _UPHEAVAL_SHARE * often_due)
        vacant = dead | (old & ~heard_at_all & upheaval)
        # Nor does one lone id prove a new name, if it comes and goes as a hotspot does.
        present, put = _steady(evidence, judged & ~misfit)
        named = ~old[newcomers] & (present[newcomers] | upheaval | surveyed_again)
        named &= evidence.places[newcomers] >= min(_PLACES_TO_RENAME, len(evidence.live.xy) / 3)
        tolerated_db = usual_db * (_MISFIT if trial else 1)
        _rename(plan, evidence, newcomers[named], likelihood[named], vacant, tolerated_db)
        likelihood[:, misfit[:known]] = -np.inf
        twin = np.full(len(number), -1)
        twin[newcomers] = likelihood.argmax(axis=1)
        twin[plan.has(Fate.RENAMED)] = -1
        _learn(plan, evidence, twin, old, present & put, witnessed, usual_db)
    return plan


def _rename(
    plan: Plan, evidence: Evidence, live: Int64s, likelihood: Float64s, vacant: Bools, usual_db: float
) -> None:
    """Pairs new ids with the APs that are no longer heard, one to one, and keeps the pairs that fit."""
    silent = np.flatnonzero(vacant)
    rows, columns = linear_sum_assignment(np.maximum(likelihood[:, silent], 0), maximize=True)
    score = likelihood[rows, silent[columns]]
    likely = (score > 0) & (score >= _CLOSE_SECOND * likelihood[rows].max(axis=1))
    source = np.full(len(plan.fate), -1)
    source[live[rows[likely]]] = silent[columns[likely]]
    renamed = _is_like(evidence, source, usual_db)
    plan.fate[renamed], plan.source[renamed] = Fate.RENAMED, source[renamed]
    plan.fate[source[renamed]], plan.source[source[renamed]] = Fate.REPLACED, -1


def _learn(
    plan: Plan, evidence: Evidence, twin: Int64s, old: Bools, steady: Bools, witnessed: Bools, usual_db: float
) -> None:
    """`twin` is the surveyed AP most like each that is new or has moved, and shows how far it may reach."""
    regular = (
        (twin >= 0) & witnessed & (evidence.heard >= _LEAST_TO_JUDGE) & (evidence.places >= _LEAST_PLACES)
    )
    steady = steady & regular
    covered = np.minimum(evidence.covered_share[twin], 1 - evidence.spilling_share) >= _COVERED
    copied = steady & covered & ~old & _is_like(evidence, twin, usual_db / _GOOD_FIT)
    learned = steady & covered & ~copied
    plan.fate[regular] = Fate.UNSTEADY
    plan.fate[steady] = Fate.UNCOVERED
    plan.fate[copied] = Fate.COPIED
    plan.fate[learned] = Fate.LEARNED
    plan.fate[(twin >= 0) & old] = Fate.WITHDRAWN
    plan.fate[learned & old] = Fate.RELEARNED
    plan.source[twin >= 0] = np.where(copied | learned, twin, -1)[twin >= 0]


def _steady(evidence: Evidence, sound: Bools) -> tuple[Bools, Bools]:
    """Which APs are heard throughout, and which keep their levels, about as well as the `sound` ones."""
    cosine, foretold = evidence.steadiness
    sound = sound & (foretold.readings > 0)
    if not sound.any():
        return sound, sound
    usual_cosine, usual_db = (
        _typical(each, sound, foretold.readings) for each in (cosine, foretold.error_db)
    )
    return cosine >= _STEADY * usual_cosine, foretold.error_db <= _FORETOLD * usual_db


def _is_like(evidence: Evidence, source: Int64s, usual_db: float) -> Bools:
    """Whether each AP is heard about as often as its `source` was, and at its levels."""
    fit = evidence.fit(source)
    ratio = (evidence.heard + 2) / (evidence.due[source] + 2)
    return (
        (source >= 0) & (fit.error_db <= _GOOD_FIT * usual_db * _slack(fit)) & (ratio > 1 / 3) & (ratio < 3)
    )


def _slack(fit: Fit) -> Float64s:
    """How far above its true value chance may put an error measured on so few readings."""
    return 1 + 1 / np.sqrt(1 + fit.readings)


def _typical(values: Float64s, among: Bools, weights: Float64s) -> float:
    return float(np.quantile(values[among], 0.5, weights=weights[among], method="inverted_cdf"))
