"""Which of a table's levels were heard, and which only stand for "not heard"."""

from typing import NamedTuple

import numpy as np
import polars as pl

from radiofix.signals.arrays import Bools, Float32s, Int32s, Int64s
from radiofix.signals.scans import is_heard
from radiofix.tables.sheet import Say, Sheet

TO_DBM = "Convert percentages or other units to dBm, or restore the minus sign."
NOT_HEARD_MARKS = (-255, -200, -128, -127, -1, 0, 1, 100, 127, 200, 255)
_FILLER_SHARE = 0.02
_SILENT_DBM, _FAINT_DBM = -100, -90
_SPIKE, _SPIKE_READINGS, _SPIKE_APS, _SPIKE_DB = 10, 20, 3, 5


class Levels(NamedTuple):
    scan: Int64s
    ap: Int32s  # indices into `aps`
    rssi_dbm: Float32s  # "not heard" values may be among them
    aps: list[str]
    blanks: int | None = None  # a wide table's cells that are empty or hold a mark, and are left out

    def keeping(self, kept: Bools) -> "Levels":
        return self._replace(scan=self.scan[kept], ap=self.ap[kept], rssi_dbm=self.rssi_dbm[kept])


def only_heard(sheet: Sheet, rows: pl.Series, readings: Levels, say: Say) -> Levels:
    """`rows` holds each scan's first."""
    rssi_dbm = readings.rssi_dbm
    if not (heard := is_heard(rssi_dbm)).all():
        # A mark or an empty cell says "not heard" on purpose. Any other level is one that we lose.
        lost = np.flatnonzero(~heard & ~np.isnan(rssi_dbm) & ~np.isin(rssi_dbm, NOT_HEARD_MARKS))
        if len(lost):
            level, row = rssi_dbm[lost[0]], rows[int(readings.scan[lost[0]])]
            # One value over and over, such as -999, is a mark too.
            if len(lost) > heard.sum() and (not heard.any() or np.ptp(rssi_dbm[lost]) != 0):
                raise sheet.error(
                    f"most levels, such as {level:g}, are outside -120 to -2 dBm. {TO_DBM}", row
                )
            first = f"{level:g} of {readings.aps[readings.ap[lost[0]]]} on {sheet.place(row)}"
            say(f"levels outside -120 to -2 dBm count as not heard: {len(lost):,}, such as {first}")
        readings = readings.keeping(heard)
    if not sheet.as_sent and (filler := _filler(readings)) is not None:
        say(f"{filler:g} fills the table, so it is read as not heard")
        readings = readings.keeping(readings.rssi_dbm != filler)
    return readings


def _filler(heard: Levels) -> float | None:
    """The level, such as -100, that the table's maker put in for every AP that was not heard.

    It is a spike at the weak end, far above the levels beside it. In a wide table it is enough that the
    weakest common level is the usual way to say nothing there.
    """
    weak = heard.rssi_dbm[heard.rssi_dbm <= _FAINT_DBM + _SPIKE_DB]
    levels, counts = np.unique(weak, return_counts=True)
    if not (levels <= _FAINT_DBM).any():
        return None
    top = np.argmax(counts * (levels <= _FAINT_DBM))
    level, count = float(levels[top]), counts[top]
    if count <= _FILLER_SHARE * len(heard.rssi_dbm) or counts[:top].sum() > count / _SPIKE:
        return None
    if heard.blanks is not None and level <= _SILENT_DBM and count > 2 * heard.blanks:
        return level
    beside = counts[(levels != level) & (np.abs(levels - level) <= _SPIKE_DB)].max(initial=0)
    aps = len(np.unique(heard.ap[heard.rssi_dbm == level]))
    return level if count >= max(_SPIKE * beside, _SPIKE_READINGS) and aps >= _SPIKE_APS else None
