"""Vectors give what numpy does."""

import math

import numpy as np
import pytest

from radiofix import simd
from radiofix.jit import njit

load, splat = simd.vectors_of(64)


@njit()
def worked(floats, small, out):
    a, b = load(floats, 1, 0), load(small, 1, 1)
    mixed = splat(0.5)
    mixed += (2 * a - b) / (b + 1) + min(a, 0.25) * max(3, b) + math.sqrt(abs(a)) + (a > b)
    simd.store(out, 0, 1, mixed)
    simd.prefetch(small, 1 << 40, 0)  # is harmless anywhere
    lanes, positive = simd.nonzero_bits(a > 0), []
    while lanes:
        lane, lanes = simd.next_lane(lanes)
        positive.append(lane)
    return simd.total(a), simd.largest(a), positive


@pytest.mark.parametrize("seed", range(5))
def test_every_operation(seed):
    rng = np.random.default_rng(seed)
    floats, small = rng.normal(0, 99, (2, 64)).astype(np.float32), rng.integers(0, 256, (2, 128), np.uint8)
    a, b, out = floats[1].astype(float), small[1, 64:].astype(float), np.zeros((1, 128), np.float32)
    total, largest, positive = worked(floats, small, out)
    expected = 0.5 + (2 * a - b) / (b + 1) + np.minimum(a, 0.25) * np.maximum(3, b) + abs(a) ** 0.5 + (a > b)
    np.testing.assert_allclose(out[0], np.append(np.zeros(64), expected), rtol=1e-5, atol=1e-4)
    assert (total, largest) == (pytest.approx(a.sum(), abs=1e-3), a.max())
    assert positive == np.flatnonzero(a > 0).tolist()


@pytest.mark.parametrize("array", [np.zeros((0, 3), np.int64), np.arange(12, dtype=np.uint8).reshape(3, 4).T])
def test_an_aligned_copy(array):
    copy = simd.aligned_copy(array)
    np.testing.assert_array_equal(copy, array, strict=True)
    assert copy.size == 0 or copy.ctypes.data % simd.CACHE_LINE == 0
