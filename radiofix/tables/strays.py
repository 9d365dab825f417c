"""Positions that cannot be right: a slipped decimal mark, a 0, 0 among map coordinates, a time for an x.

A stray lies beyond a wide empty ring around the rest of its floor, yet hears what the rest hear. Another
building lies as far off, but has APs of its own.
"""

import numpy as np

from radiofix.signals.arrays import Bools, Float64s, row_of_each
from radiofix.signals.survey import Survey

_RING_TIMES, _RING_M = 3.0, 30.0  # the ring's outer radius is that many times its inner, and that much more
_LEAST_POINTS, _MANY_POINTS = 4, 20
_OWN_AP_DB = 10.0  # an AP that is this much louder out there than anywhere else stands out there


def stray_scans(survey: Survey) -> Bools:
    """(n,) for each scan."""
    stray = np.zeros(len(survey), bool)
    for floor in range(len(survey.floors)):
        rows = np.flatnonzero(survey.floor == floor)
        points, point = np.unique(survey.xy[rows].view(np.complex128).ravel(), return_inverse=True)
        distance_m = np.abs(points - np.median(points.real) - 1j * np.median(points.imag))
        if len(points) < _LEAST_POINTS or not (far := _beyond_a_ring(distance_m)).any():
            continue
        from scipy.spatial import KDTree

        scans = survey.scans.take(rows)
        heard_at = point[row_of_each(scans.indptr)]
        loudest_dbm = np.full(len(scans.aps), -np.inf)
        np.maximum.at(loudest_dbm, scans.ap[~far[heard_at]], scans.rssi_dbm[~far[heard_at]])
        # The loudest reading at each point decides, as any point may catch a faint hotspot.
        peak_dbm = np.full(len(points), -np.inf)
        np.maximum.at(peak_dbm, heard_at, scans.rssi_dbm)
        own = (scans.rssi_dbm > loudest_dbm[scans.ap] + _OWN_AP_DB) & (scans.rssi_dbm == peak_dbm[heard_at])
        elsewhere = np.zeros(len(points), bool)
        if len(with_own_aps := heard_at[own]):
            # The edge of another building may hear this one best, so the points around are spared too.
            plane = np.column_stack([points.real, points.imag])
            elsewhere = KDTree(plane[with_own_aps]).query(plane)[0] <= _RING_M
        stray[rows] = (far & ~elsewhere)[point]
    return stray


def _beyond_a_ring(distance_m: Float64s) -> Bools:
    """Going out from the nearer half of the points, those past the first empty ring."""
    outer = np.sort(distance_m)[len(distance_m) // 2 :]
    least_m = _RING_M * max(1, _MANY_POINTS / len(distance_m))  # a few points leave wide gaps by chance
    rings = np.flatnonzero(outer[1:] > _RING_TIMES * outer[:-1] + least_m)
    return distance_m > (outer[rings[0]] if len(rings) else np.inf)
