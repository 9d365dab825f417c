"""Q-learning of the weights that fuse the six pairs' predictions.

state    the window's length class, and how 18 votes are dealt among the pairs: their shares are the weights
action   move one vote from one pair to another, or stop
reward   the mean error that the action removes, on predictions for points that the GPs did not see
update   θ ← θ + rate (reward + discount max Q(s', ·) - Q(s, a)), the paper's equations 27 to 30

Q is linear in a one-hot code of state and action, so θ is a table and a gradient step changes one entry.
Episodes start from the plain mean, and the weights served are those at which the greedy policy stops.
"""

from itertools import combinations, permutations

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Float64s, Int64s

PAIRS = tuple(combinations(range(4), 2))  # of MOMENTS
LENGTH_CLASSES = 9  # 1, 2, 3-4, 5-8, ... 129-256

_VOTES = 18
_LEAST_WINDOWS, _MOST_WINDOWS = 50, 1000
_EPISODES, _MOST_MOVES = 20_000, 30
_RATE, _DISCOUNT = 0.5, 0.9


def length_class(depth: Int64s) -> Int64s:
    return np.minimum(np.ceil(np.log2(np.maximum(depth, 1))), LENGTH_CLASSES - 1).astype(np.int64)


def rows_for(number: int, length: Int64s) -> Int64s:
    """The windows that a length class learns from: its own, and if those are few, the nearest classes'."""
    gap = np.abs(length - number)
    return np.flatnonzero(gap <= np.sort(gap)[:_LEAST_WINDOWS][-1])


def learn_weights(missed_m: Float64s, length: Int64s, rng: np.random.Generator) -> Float64s:
    """(classes, 6) weights, from each pair's held-out error vectors (n, 6, 2) and their length classes."""
    votes, following, start = _states()
    weights, learned = np.empty((LENGTH_CLASSES, len(PAIRS))), {}
    for number in range(LENGTH_CLASSES):
        rows = rows_for(number, length)
        classes = frozenset(length[rows].tolist())
        if classes not in learned:
            sample = missed_m[rng.permutation(rows)[:_MOST_WINDOWS]].transpose(1, 2, 0).copy()
            q = _q_values(sample, votes / _VOTES, following, start, rng)
            learned[classes] = votes[_greedy_end(q, following, start)] / _VOTES
        weights[number] = learned[classes]
    return weights


def _states() -> tuple[Int64s, Int64s, int]:
    """Every deal (s, 6); the deal after each action (s, 31), -1 if it cannot be taken; the even deal."""
    count = len(PAIRS)
    bars = np.array(list(combinations(range(_VOTES + count - 1), count - 1)))
    votes = np.diff(bars, axis=1, prepend=-1, append=_VOTES + count - 1) - 1
    digit = (_VOTES + 1) ** np.arange(count)[::-1]
    code = votes @ digit  # rising, since combinations come in order
    moves = [
        np.where(votes[:, giver] > 0, np.searchsorted(code, code - digit[giver] + digit[taker]), -1)
        for giver, taker in permutations(range(count), 2)
    ]
    start = int(np.searchsorted(code, _VOTES // count * digit.sum()))
    return votes, np.column_stack([np.arange(len(votes)), *moves]), start


def _greedy_end(q: Float64s, following: Int64s, state: int) -> int:
    for _ in range(_MOST_MOVES):
        state = following[state, q[state].argmax()]
    return state


@njit()
def _q_values(
    missed_m: Float64s, weights: Float64s, following: Int64s, start: int, rng: np.random.Generator
) -> Float64s:
    """Action 0 stops, which is worth nothing. `missed_m` is (6, 2, n)."""
    q = np.where(following < 0, -np.inf, 0.0)
    error_m = np.full(len(weights), np.nan)
    error_m[start] = _mean_error(missed_m, weights[start])
    for episode in range(_EPISODES):
        exploration, state = 1 - episode / _EPISODES, start
        for _ in range(_MOST_MOVES):
            action = q[state].argmax()
            # Stopping teaches nothing, so an episode that would stop tries a move instead.
            while action == 0 or following[state, action] < 0 or rng.random() < exploration / 2:
                action = int(rng.random() * q.shape[1])
            after = following[state, action]
            if np.isnan(error_m[after]):
                error_m[after] = _mean_error(missed_m, weights[after])
            target = error_m[state] - error_m[after] + _DISCOUNT * q[after].max()
            q[state, action] += _RATE * (target - q[state, action])
            state = after
    return q


@njit(fastmath=True)
def _mean_error(missed_m: Float64s, weights: Float64s) -> float:
    total = 0.0
    for window in range(missed_m.shape[2]):
        east = north = 0.0
        for pair in range(6):
            east += weights[pair] * missed_m[pair, 0, window]
            north += weights[pair] * missed_m[pair, 1, window]
        total += np.sqrt(east * east + north * north)
    return total / missed_m.shape[2]
