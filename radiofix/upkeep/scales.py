"""Receivers that report on another scale than in the survey, found in a recording of any length.

Each reading is compared with the survey at the place that the window's other readings give, so the receiver
cannot drag that place towards itself. Its neighbours seem off too, so the one named is the one without which
the rest fit best.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from radiofix.models.model import Model
from radiofix.models.reception import Reception
from radiofix.signals.arrays import row_of_each
from radiofix.signals.scans import NO_TIME, Scans
from radiofix.signals.windows import Means, device_windows
from radiofix.upkeep.conflicts import Conflicts

_FEWEST_APS, _MOST_APS = 4, 40  # in a window. Among more, one receiver does little harm
_WINDOWS, _READINGS = 2000, 6000
_MOST_NAMED = 3
_LEAST_READINGS, _LEAST_PLACES = 5, 5
_LEAST_OFFSET_DB, _MOSTLY_DB = 11.0, 5.0  # of the median, and of three readings in four


def off_scale(model: Model, scans: Scans) -> dict[str, float]:
    """Each such AP, and how many dB louder it is than surveyed."""
    scans = replace(scans.numbered_from(model.aps), time_ms=np.where(scans.alone, NO_TIME, scans.time_ms))
    rows = np.random.default_rng(0).permutation(len(scans))[:_WINDOWS]
    windows = device_windows(scans, len(model.aps), model.window).take(rows)
    counts = np.diff(windows.means().indptr)
    usable = np.flatnonzero((counts >= _FEWEST_APS) & (counts <= _MOST_APS))
    if model.rough or len(usable) < max(_LEAST_READINGS, len(rows) / 10):
        return {}
    heard = windows.take(usable[np.cumsum(counts[usable]) <= _READINGS]).means()
    measured = Reception.of(model.survey)[0]
    surveyed = measured.at(measured.floor, measured.xy)
    judge, found = partial(_suspects, heard, surveyed, Conflicts(surveyed)), dict[int, float]()
    suspects = judge([])[0]
    while suspects and len(found) < _MOST_NAMED:
        trials = {ap: judge([*found, ap]) for ap in suspects}
        worst = min(trials, key=lambda ap: trials[ap][1])
        found[worst], suspects = suspects[worst], trials[worst][0]
    return {model.aps[ap]: off_db for ap, off_db in found.items()}


def _suspects(
    heard: Means, surveyed: Reception, conflicts: Conflicts, set_aside: list[int]
) -> tuple[dict[int, float], float]:
    """The offsets of the few APs that are furthest off, and how far off the mean reading is."""
    window, kept = row_of_each(heard.indptr), np.flatnonzero(~np.isin(heard.ap, set_aside))
    place = np.zeros(len(window), np.int64)
    for own in np.split(kept, np.flatnonzero(np.diff(window[kept])) + 1):
        for reading in own:
            others = own[own != reading]
            place[reading] = conflicts.best_place(heard.ap[others], heard.rssi_dbm[others])
    expected_dbm = surveyed.expected_dbm(place, heard.ap)
    readings = pl.DataFrame(
        {"window": window, "ap": heard.ap, "place": place, "off": heard.rssi_dbm - expected_dbm}
    )
    off = pl.col("off")
    readings = readings[kept].with_columns(off - off.median().over("window"))  # the device's own gain
    by_ap = (
        readings.filter(surveyed.reliability(np.maximum(heard.rssi_dbm, expected_dbm))[kept] >= 0.25)
        .group_by("ap")
        .agg(
            off.median(),
            mostly=(off * off.median().sign()).quantile(0.25),
            readings=pl.len(),
            places=pl.col("place").n_unique(),
        )
    )
    # A few places prove little, unless they are all that the recording has.
    widely = (pl.col("places") >= _LEAST_PLACES) | (2 * pl.col("readings") > len(heard.indptr))
    suspects = by_ap.filter(
        widely,
        pl.col("readings") >= _LEAST_READINGS,
        off.abs() >= _LEAST_OFFSET_DB,
        pl.col("mostly") >= _MOSTLY_DB,
    )
    furthest = suspects.sort(-off.abs(), "ap").head(_MOST_NAMED)
    return dict(furthest["ap", "off"].rows()), readings.select(off.abs().mean()).item() or 0.0
