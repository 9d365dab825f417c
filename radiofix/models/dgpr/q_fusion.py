"""The weights of the six pairs' predictions: Q-learned from the plain mean, for each length of window."""

from itertools import combinations

import numpy as np

from radiofix.models.q_learning import learn_votes
from radiofix.signals.arrays import Float64s, Int64s

PAIRS = tuple(combinations(range(4), 2))  # of MOMENTS
LENGTH_CLASSES = 9  # 1, 2, 3-4, 5-8, ... 129-256

_VOTES = np.full(len(PAIRS), 3)
_LEAST_WINDOWS, _MOST_WINDOWS = 50, 1000


def length_class(depth: Int64s) -> Int64s:
    return np.minimum(np.ceil(np.log2(np.maximum(depth, 1))), LENGTH_CLASSES - 1).astype(np.int64)


def rows_for(number: int, length: Int64s) -> Int64s:
    """The windows that a length class learns from: its own, and if those are few, the nearest classes'."""
    gap = np.abs(length - number)
    return np.flatnonzero(gap <= np.sort(gap)[:_LEAST_WINDOWS][-1])


def learn_weights(missed_m: Float64s, length: Int64s, rng: np.random.Generator) -> Float64s:
    """(classes, 6) weights, from each pair's held-out error vectors (n, 6, 2) and their length classes."""
    weights, learned = np.empty((LENGTH_CLASSES, len(PAIRS))), {}
    for number in range(LENGTH_CLASSES):
        rows = rows_for(number, length)
        classes = frozenset(length[rows].tolist())
        if classes not in learned:
            sample = missed_m[rng.permutation(rows)[:_MOST_WINDOWS]]
            learned[classes] = learn_votes(sample, np.ones(sample.shape[:2]), _VOTES, rng)
        weights[number] = learned[classes]
    return weights
