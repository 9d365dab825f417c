"""Q-learning of the weights that fuse several predictions of a position.

state    how the votes are dealt among the predictors. A weight is votes times precision, scaled to sum to one
action   move one vote from one predictor to another, or stop
reward   the mean error that the action removes, on predictions for points that the predictors did not see
update   θ ← θ + rate (reward + discount max Q(s', ·) - Q(s, a)), the DGPR paper's equations 27 to 30

Q is linear in a one-hot code of state and action, so θ is a table and a gradient step changes one entry.
What else is known of a window is part of the state too, but no action changes it: callers learn a table for
each class of window.
"""

from itertools import combinations, permutations

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Float64s, Int64s

_EPISODES, _MOST_MOVES = 20_000, 30
_RATE, _DISCOUNT = 0.5, 0.9


def learn_votes(
    missed_m: Float64s, precision: Float64s, first: Int64s, rng: np.random.Generator, caution: float = 0.0
) -> Float64s:
    """(k,) the shares of the votes at which the greedy policy stops, starting from the deal `first`.

    `missed_m` is (n, k, 2) errors and `precision` (n, k). An error counts for more, by `caution` times the
    squared distance of the shares from the first ones.
    """
    votes, following, state = _states(first)
    shares = votes / first.sum()
    penalty = 1 + caution * ((shares - shares[state]) ** 2).sum(axis=1)
    weighted = np.concatenate([missed_m * precision[..., None], precision[..., None]], axis=2)
    costs = weighted.transpose(1, 2, 0).astype(np.float64, "C"), shares, penalty
    q = _q_values(costs, following, state, rng)
    for _ in range(_MOST_MOVES):
        state = following[state, q[state].argmax()]
    return shares[state]


def _states(first: Int64s) -> tuple[Int64s, Int64s, int]:
    """Every deal (s, k); the deal after each action, -1 if it cannot be taken; the number of `first`."""
    count, total = len(first), int(first.sum())
    bars = np.array(list(combinations(range(total + count - 1), count - 1)))
    votes = np.diff(bars, axis=1, prepend=-1, append=total + count - 1) - 1
    digit = (total + 1) ** np.arange(count)[::-1]
    code = votes @ digit  # rising, since combinations come in order
    moves = [
        np.where(votes[:, giver] > 0, np.searchsorted(code, code - digit[giver] + digit[taker]), -1)
        for giver, taker in permutations(range(count), 2)
    ]
    return votes, np.column_stack([np.arange(len(votes)), *moves]), int(np.searchsorted(code, first @ digit))


@njit()
def _q_values(
    costs: tuple[Float64s, ...], following: Int64s, start: int, rng: np.random.Generator
) -> Float64s:
    """Action 0 stops, which is worth nothing."""
    weighted, shares, penalty = costs
    q = np.where(following < 0, -np.inf, 0.0)
    error_m = np.full(len(shares), np.nan)
    error_m[start] = _mean_error(weighted, shares[start])
    for episode in range(_EPISODES):
        exploration, state = 1 - episode / _EPISODES, start
        for _ in range(_MOST_MOVES):
            action = q[state].argmax()
            # Stopping teaches nothing, so an episode that would stop tries a move instead.
            while action == 0 or following[state, action] < 0 or rng.random() < exploration / 2:
                action = int(rng.random() * q.shape[1])
            after = following[state, action]
            if np.isnan(error_m[after]):
                error_m[after] = penalty[after] * _mean_error(weighted, shares[after])
            target = error_m[state] - error_m[after] + _DISCOUNT * q[after].max()
            q[state, action] += _RATE * (target - q[state, action])
            state = after
    return q


@njit(fastmath=True)
def _mean_error(weighted: Float64s, shares: Float64s) -> float:
    """`weighted` is (k, 3, n): precision times the error east, times the error north, and alone."""
    sums = np.zeros((3, weighted.shape[2]))
    for predictor, share in enumerate(shares):
        for part in range(3):
            for window in range(weighted.shape[2]):
                sums[part, window] += share * weighted[predictor, part, window]
    return (np.sqrt(sums[0] ** 2 + sums[1] ** 2) / (sums[2] + 1e-30)).mean()
