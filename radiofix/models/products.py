"""A matrix product whose rows do not depend on each other, to the last bit.

BLAS orders its sums by the batch's size. A particle filter would grow that rounding into decimetres.
"""

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Float32s

_ROWS_IN_CACHE = 64  # of the matrix; a multiple of four


@njit()
def row_product(rows: Float32s, matrix: Float32s) -> Float32s:
    """(n, k) times (k, t)."""
    (depth, width), out = matrix.shape, np.zeros((len(rows), matrix.shape[1]), np.float32)
    fours = depth - depth % 4
    for first in range(0, fours, _ROWS_IN_CACHE):
        for row in range(len(rows)):
            for k in range(first, min(first + _ROWS_IN_CACHE, fours), 4):
                a, b, c, d = rows[row, k], rows[row, k + 1], rows[row, k + 2], rows[row, k + 3]
                for j in range(width):
                    near, far = a * matrix[k, j] + b * matrix[k + 1, j], c * matrix[k + 2, j]
                    out[row, j] += near + (far + d * matrix[k + 3, j])
    for row in range(len(rows)):
        for k in range(fours, depth):
            for j in range(width):
                out[row, j] += rows[row, k] * matrix[k, j]
    return out
