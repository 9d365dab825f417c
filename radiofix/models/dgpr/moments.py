"""Each AP's mean, standard deviation, skewness and excess kurtosis over a window, in one pass.

They are the population moments, as SciPy's are by default. One reading, or readings that are all equal, have
deviation, skewness and kurtosis zero.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from radiofix.jit import njit
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s
from radiofix.signals.windows import Windows

MOMENTS = ("mean", "std", "skew", "kurt")
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class Moments:
    """Sparse rows, one per window, with an entry for each AP heard in it."""

    indptr: Int64s  # (n + 1,)
    ap: Int32s  # (m,)
    values: Float32s  # (4, m) in the order of MOMENTS; the mean is in dBm
    depth: Int64s  # (n,) the most readings of any one AP: the window's length, for scans and packets alike
    ap_count: int

    @classmethod
    def of(cls, windows: Windows) -> Self:
        first, last = windows.indptr[windows.start], windows.indptr[windows.stop]
        indptr, ap, sums, depth = _central_sums(first, last, windows.ap, windows.rssi_dbm, windows.ap_count)
        count, mean, second, third, fourth = sums.T
        varies = second > _LEAST_VARIANCE * count
        variance = np.where(varies, second / count, 1)
        deviation = np.sqrt(variance)
        shape = [deviation, third / (count * variance * deviation), fourth / (count * variance**2) - 3]
        values = np.vstack([mean, varies * np.array(shape)]).astype(np.float32)
        return cls(indptr, ap, values, depth, windows.ap_count)

    def matrix(self, values: Float32s) -> csr_array:
        """(n, APs) from a value for each entry."""
        return csr_array((values, self.ap, self.indptr), (len(self.depth), self.ap_count))


@njit()
def _central_sums(
    first: Int64s, last: Int64s, ap: Int32s, rssi_dbm: Float32s, ap_count: int
) -> tuple[Int64s, Int32s, Float64s, Int64s]:
    """Each entry's count, mean, and sums of the second to fourth powers about it, reading by reading."""
    room = np.minimum(last - first, ap_count).sum()
    indptr, depth = np.zeros(len(first) + 1, np.int64), np.zeros(len(first), np.int64)
    heard, sums = np.empty(room, np.int32), np.zeros((room, 5))
    entry = np.full(ap_count, -1, np.int64)
    used = 0
    for window in range(len(first)):
        for reading in range(first[window], last[window]):
            if entry[ap[reading]] < indptr[window]:
                entry[ap[reading]], heard[used] = used, ap[reading]
                used += 1
            own = sums[entry[ap[reading]]]
            count, second, third = own[0] + 1, own[2], own[3]
            step = (rssi_dbm[reading] - own[1]) / count
            added = step * step * count * (count - 1)
            own[0] = count
            own[1] += step
            own[2] += added
            own[3] += step * (added * (count - 2) - 3 * second)
            own[4] += step * (step * (added * (count * count - 3 * count + 3) + 6 * second) - 4 * third)
            depth[window] = max(depth[window], int(count))
        indptr[window + 1] = used
    return indptr, heard[:used], sums[:used], depth
