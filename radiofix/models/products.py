"""A matrix product whose rows do not depend on each other, to the last bit.

BLAS orders its sums by the batch's size. A particle filter would grow that rounding into decimetres.
"""

import numpy as np

from radiofix import simd
from radiofix.jit import njit
from radiofix.signals.arrays import Float32s

_COLUMNS, _ROWS = 16, 8  # of the product, that are summed at once
_load, _splat = simd.vectors_of(_COLUMNS)


class Multiplier:
    """Multiplies rows (n, k) by one matrix (k, t)."""

    def __init__(self, matrix: Float32s) -> None:
        depth, self._width = matrix.shape
        padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, -self._width % _COLUMNS)))
        self._panels = simd.aligned_copy(padded.reshape(depth, -1, _COLUMNS).swapaxes(0, 1))

    def __call__(self, rows: Float32s) -> Float32s:
        panels, depth, _ = self._panels.shape
        if rows.shape[1] != depth:
            raise ValueError(f"rows of {rows.shape[1]} do not fit a matrix of {depth}")
        out = np.empty((len(rows), panels * _COLUMNS), np.float32)
        _multiply(np.ascontiguousarray(rows, np.float32), self._panels, out)
        return out[:, : self._width]


@njit()
def _multiply(rows: Float32s, panels: Float32s, out: Float32s) -> None:
    """Past the last row, it works that one out again."""
    last = len(rows) - 1
    for number, panel in enumerate(panels):
        for top in range(0, len(rows), _ROWS):
            a = b = c = d = e = f = g = h = _splat(0)
            for k in range(len(panel)):
                factors = _load(panel, k, 0)
                a = simd.multiply_add(rows[top, k], factors, a)
                b = simd.multiply_add(rows[min(top + 1, last), k], factors, b)
                c = simd.multiply_add(rows[min(top + 2, last), k], factors, c)
                d = simd.multiply_add(rows[min(top + 3, last), k], factors, d)
                e = simd.multiply_add(rows[min(top + 4, last), k], factors, e)
                f = simd.multiply_add(rows[min(top + 5, last), k], factors, f)
                g = simd.multiply_add(rows[min(top + 6, last), k], factors, g)
                h = simd.multiply_add(rows[min(top + 7, last), k], factors, h)
            for below, sums in enumerate((a, b, c, d, e, f, g, h)):
                simd.store(out, min(top + below, last), number, sums)
