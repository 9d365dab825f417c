"""A survey brought up to date with unlabelled scans. Its positions never change, only its readings."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from radiofix.errors import RadiofixError
from radiofix.models.reception import Reception
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int64s, offsets, row_of_each
from radiofix.signals.scans import Scans
from radiofix.signals.survey import Survey
from radiofix.upkeep.adapt.comparison import NEAR_M, Comparison
from radiofix.upkeep.adapt.decisions import Decisions, decide, silent
from radiofix.upkeep.adapt.traffic import placed

LEAST_SCANS = 100
LEAST_PLACES = 10
_ROUNDS = 3
_LATEST_ONE_IN = 10
_AS_MUCH_GROUND = 0.8
_READING_NOISE_DB = 3.0


class Declined(RadiofixError):
    """The scans do not support a new model. The old one is as good as it was."""


@dataclass(frozen=True)
class UpdatedSurvey:
    survey: Survey  # its APs are the old survey's, then those new in the scans
    decided: Decisions
    compared: Comparison
    since_ms: int | None = None  # set if earlier scans were left out, because APs died among them


def update_survey(survey: Survey, scans: Scans, seed: int) -> UpdatedSurvey:
    """Places the scans by the APs that still fit, and judges every AP from there.

    Each round places them better: it leaves out the APs found wrong, and has those found under new ids.
    """
    if len(scans) < LEAST_SCANS:
        raise Declined(f"{len(scans):,} scans are too few to learn from. Give at least {LEAST_SCANS}.")
    known, unnumbered = len(survey.scans.aps), survey
    scans = scans.numbered_from(survey.scans.aps)
    survey = replace(survey, scans=replace(survey.scans, aps=scans.aps))
    surveyed = Reception.of(survey)[0]
    number = np.arange(len(scans.aps))
    heard = np.bincount(scans.ap, minlength=len(number)) > 0
    source = np.where(heard & (number < known), number, -1)
    for turn in range(_ROUNDS):
        reference = _with_readings(survey, *_copies(survey.scans, source, np.zeros(len(number))))
        located = placed(scans, reference, source >= 0)
        _require_enough(located, scans)
        compared = Comparison(located, surveyed, source)
        if turn == 0 and (died_ms := _last_death_ms(compared, source)) is not None:
            later = update_survey(unnumbered, scans.take(np.flatnonzero(scans.time_ms > died_ms)), seed)
            return replace(later, since_ms=later.since_ms or died_ms)
        decided = decide(compared, known, heard, trial=turn == 0)
        before, source = source, np.where(heard, decided.trusted_source, -1)
        if (before == source).all():
            break
    return UpdatedSurvey(apply_decisions(decided, survey, compared, seed), decided, compared)


def _last_death_ms(compared: Comparison, source: Int64s) -> int | None:
    """When an AP last fell silent among these scans, if the scans after that cover as much ground.

    A range such as "the last day" often holds the change itself, and what came before would hide it.
    """
    located = compared.located
    time_ms, least = located.scans.time_ms, max(LEAST_SCANS, len(located) // _LATEST_ONE_IN)
    latest = located.take(np.argsort(time_ms, kind="stable")[-least:])
    ending = Comparison(latest, compared.surveyed, source)
    died = silent(ending) & (ending.heard == 0) & (compared.heard > 0) & ~silent(compared)
    if not died.any():
        return None
    died_ms = int(time_ms[row_of_each(located.scans.indptr)[died[located.scans.ap]]].max())
    later = located.take(np.flatnonzero(time_ms > died_ms))
    if len(later) < least:
        return None
    covered = Reception.of(later)[0].nearest(compared.live.floor, compared.live.xy)[0] <= NEAR_M
    return died_ms if covered.mean() >= _AS_MUCH_GROUND else None


def _require_enough(located: Survey, scans: Scans) -> None:
    if len(located) < max(LEAST_SCANS, len(scans) / 4):
        raise Declined(
            f"Only {len(located):,} of {len(scans):,} scans hear three APs that the model knows. "
            "Check that they come from this site. If most APs have new ids, give a table of old and new ids."
        )
    if (places := len(Reception.of(located)[0].xy)) < LEAST_PLACES:
        raise Declined(
            f"The scans come from only {places} places, and {LEAST_PLACES} are needed to tell a changed "
            "AP from a shadowed spot. Give scans of more devices, or of devices on the move."
        )


def apply_decisions(decided: Decisions, survey: Survey, compared: Comparison, seed: int) -> Survey:
    """The survey with each AP's readings as decided. A scan may end up empty."""
    row, ap, rssi_dbm = _copies(survey.scans, decided.source, decided.offset_db)
    covered = compared.covers(survey.floor, survey.xy)
    audible = rssi_dbm >= survey.scans.rssi_dbm.min()
    kept = audible & ~(decided.learned[ap] & covered[row])
    parts = [(row[kept], ap[kept], rssi_dbm[kept])]
    if decided.learned.any():
        parts.append(_drawn(survey, np.flatnonzero(covered), decided.learned, compared, seed))
    return _with_readings(survey, *map(np.concatenate, zip(*parts, strict=True)))


def _copies(scans: Scans, source: Int64s, offset_db: Float64s) -> tuple[Int64s, Int64s, Float32s]:
    """Readings as (scan, AP, level): each AP with those of its source."""
    by_ap = csr_array((scans.rssi_dbm, scans.ap, scans.indptr), (len(scans), len(source))).tocsc()
    wanted = np.flatnonzero(source >= 0)
    taken = by_ap[:, source[wanted]]
    ap = wanted[row_of_each(taken.indptr)]
    return taken.indices.astype(np.int64), ap, taken.data + offset_db[ap].round().astype(np.float32)


def _drawn(
    survey: Survey, rows: Int64s, learned: Bools, compared: Comparison, seed: int
) -> tuple[Int64s, Int64s, Float32s]:
    """Readings of the `learned` APs for these survey scans, at the rate and level of the live scans there."""
    wanted = np.flatnonzero(learned)
    live = compared.live
    of_wanted = replace(live, rate=live.rate[:, wanted], strength=live.strength[:, wanted])
    there = of_wanted.at(survey.floor[rows], survey.xy[rows])
    rng = np.random.default_rng(seed)
    heard = rng.random(there.rate.nnz) < there.rate.data / compared.fullness
    level_dbm = there.level_dbm[heard] + rng.normal(0, _READING_NOISE_DB, heard.sum())
    row = rows[row_of_each(there.rate.indptr)[heard]]
    return row, wanted[there.rate.indices[heard]], level_dbm.round().astype(np.float32)


def _with_readings(survey: Survey, row: Int64s, ap: Int64s, rssi_dbm: Float32s) -> Survey:
    order = np.argsort(row, kind="stable")
    indptr = offsets(np.bincount(row, minlength=len(survey)))
    rssi_dbm, numbers = np.minimum(rssi_dbm[order], -2), ap[order].astype(np.int32)
    return replace(survey, scans=replace(survey.scans, indptr=indptr, ap=numbers, rssi_dbm=rssi_dbm))
