"""Virtual APs: the several networks of one signal, which are heard together and at the same level.

Read as one AP they cost one reading's time, at a small loss of accuracy. So only large scans are merged.
"""

from dataclasses import replace

import numpy as np

from radiofix.signals.arrays import Int32s, offsets, ranges, row_of_each
from radiofix.signals.windows import Means, Windows

_LARGE_SCAN = 64  # APs
_WINDOWS_COMPARED = 100
_LEAST_TOGETHER = 0.5  # of the windows that hear either
_MOST_APART_DB = 2.6  # root mean square


def find_radios(means: Means, ap_count: int) -> Int32s:
    """(APs,) the AP that stands for each: the most often heard of its radio's."""
    if np.median(np.diff(means.indptr)) < _LARGE_SCAN:
        return np.arange(ap_count, dtype=np.int32)
    times, by_ap = np.bincount(means.ap, minlength=ap_count), np.argsort(means.ap, kind="stable")
    bounds, window = offsets(times), row_of_each(means.indptr)
    radio_of = np.full(ap_count, -1, np.int32)
    for ap in np.argsort(-times, kind="stable").tolist():
        if radio_of[ap] < 0 and times[ap] >= 3:
            own = by_ap[bounds[ap] : bounds[ap + 1] : 1 + times[ap] // _WINDOWS_COMPARED]
            beside, indptr = ranges(means.indptr[window[own]], means.indptr[window[own] + 1])
            apart_db = means.rssi_dbm[beside] - np.repeat(means.rssi_dbm[own], np.diff(indptr))
            together = np.bincount(means.ap[beside])
            others = np.flatnonzero(together >= max(3, _LEAST_TOGETHER * len(own)))
            squares = np.bincount(means.ap[beside], apart_db**2)[others]
            both = together[others] * times[ap] / len(own)
            alike = both >= _LEAST_TOGETHER * (times[ap] + times[others] - both)
            # The fewer the windows, the closer the levels must be.
            alike &= squares <= _MOST_APART_DB**2 * together[others] ** 2 / (together[others] + 10)
            radio_of[others[alike & (radio_of[others] < 0)]] = ap
        if radio_of[ap] < 0:
            radio_of[ap] = ap
    return radio_of


def by_radio(windows: Windows, radio_of: Int32s) -> Windows:
    """One radio's APs become repeated readings of one, whose power `Windows.means` averages."""
    return replace(windows, ap=radio_of[windows.ap], averages_power=True)
