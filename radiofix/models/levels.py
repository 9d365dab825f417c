"""Signal levels as the models compare them. An AP not heard is zero, so rows stay sparse."""

import numpy as np
from scipy.sparse import csr_array

from radiofix.jit import njit
from radiofix.signals.arrays import Float32s, row_of_each

SILENT_DBM = -105.0  # the level that stands for "not heard"
_LOUD_DBM = -30.0
_FAINT_DBM = -95.0


def strength(rssi_dbm: Float32s) -> Float32s:
    """dB above silence, and at least 1 for any AP that was heard."""
    return np.maximum(rssi_dbm - np.float32(SILENT_DBM), np.float32(1))


@njit(inline="always")
def sorensen_similarity(shared: float, total: float) -> float:
    """1 minus the Sørensen distance of a and b, from Σ min(a, b) and Σ a + Σ b."""
    return 2 * shared / total


def scaled(rssi_dbm: Float32s) -> Float32s:
    """Min-max scaling, with fixed ends so that one stray reading cannot squeeze the rest."""
    return np.maximum(rssi_dbm - np.float32(SILENT_DBM), 0) / np.float32(_LOUD_DBM - SILENT_DBM)


def gp_input(levels: csr_array, relative: bool) -> csr_array:
    """Scaled levels (n, APs) as a GP's input, in which an AP that fades out makes only a small step.

    Relative rows have length one, which removes most of the difference between phones. Among a few receivers
    the overall level says too much about the position to lose.
    """
    if relative:
        values = levels.data**1.4
        row = row_of_each(levels.indptr)
        values = values / np.sqrt(np.bincount(row, values**2) + 1e-9)[row]
    else:
        values = np.maximum(levels.data - scaled(np.array([_FAINT_DBM], np.float32)), 0)
    return csr_array((values.astype(np.float32), levels.indices, levels.indptr), levels.shape)
