"""A Kalman filter for each way of moving, mixed by how well each explains the estimates (an IMM filter).

An estimate is the position, plus a steady error that changes only as the device moves, plus jitter. No filter
can tell the first two apart, so this one follows their sum and removes the jitter. The two axes share one
covariance.
"""

from typing import Any

import numpy as np

from radiofix.jit import njit
from radiofix.signals.arrays import Float64s

STILL, MODES = 0, 3
# The columns of a (MODES, COLUMNS) filter: position and velocity, their covariances, and the mode's chance.
X, Y, VX, VY, PP, PV, VV, CHANCE = range(8)
COLUMNS = 8

# The modes: still; going straight, as a cart does; walking, with turns. Tuned on held-out points and walks
# of real surveys, and on simulations.
_SPEED_M_PER_S = (0.0, 0.33, 0.62)  # along each axis
_TURN_S = (1.0, 250.0, 3.4)  # how long a velocity lasts
_FIRST_CHANCE = (0.74, 0.06, 0.2)
_JITTER = (1.38, 1.55, 1.5)  # of an estimate's own; a parked device's drifts over seconds
_FADING_JITTER = (0.0, 0.035, 0.02)  # of the steady error that moving averages out
_STAY_S = 35.0  # how long a new stay lasts
_MOVE_S = 60.0  # and a move
_PACE_S = 70.0  # and a pace
_STEADY_ERROR_REACH_M = 45.0  # the steady error changes over this far
_STEADY_ERROR_S = 3000.0  # or over this long
_TAIL = 4.5  # degrees of freedom

compiled: Any = njit(error_model="numpy")


@compiled
def start(modes: Float64s, jitter_m2: float) -> None:
    """From one estimate, at (0, 0)."""
    for mode in range(MODES):
        for column in range(COLUMNS):
            modes[mode, column] = 0
        modes[mode, PP], modes[mode, VV] = jitter_m2, _SPEED_M_PER_S[mode] ** 2
        modes[mode, CHANCE] = _FIRST_CHANCE[mode]


@compiled
def predict(before: Float64s, modes: Float64s, gap_s: float, parked_s: float, steady_m2: float) -> None:
    """Fills `modes` with what `before` becomes over a gap."""
    # The longer that a device has stood, the longer it is likely to stand.
    sets_off = 1 - np.exp(-gap_s / (_STAY_S + parked_s))
    keeps_going, changes_pace = np.exp(-gap_s / _MOVE_S), (1 - np.exp(-gap_s / _PACE_S)) / 2
    # To be still for all of a long gap is unlikely, even for a device that is still at its end.
    stops = (1 - keeps_going) * keeps_going
    for number in range(MODES):
        mode, speed = modes[number], _SPEED_M_PER_S[number]
        for column in range(COLUMNS):
            mode[column] = 0
        for origin in range(MODES):
            if origin == STILL:
                passes = 1 - sets_off if number == STILL else sets_off / 2
            elif number == STILL:
                passes = stops
            else:
                passes = (1 - stops) * (1 - changes_pace if number == origin else changes_pace)
            _mix(mode, before[origin], passes * before[origin, CHANCE] + 1e-12, speed * (origin == STILL))
        if number == STILL:
            mode[VX] = mode[VY] = mode[PV] = mode[VV] = 0
            mode[PP] += steady_m2 * gap_s / _STEADY_ERROR_S
        else:
            _move(mode, gap_s, speed, _TURN_S[number])
            mode[PP] += 2 * steady_m2 * (1 - np.exp(-gap_s * speed / _STEADY_ERROR_REACH_M))


@njit(inline="always")
def _mix(mixed: Float64s, part: Float64s, chance: float, new_speed: float) -> None:
    """Merges one Gaussian into another, keeping their mean and covariance."""
    mixed[CHANCE] += chance
    share = chance / mixed[CHANCE]
    apart = share * (1 - share) / 2
    x, y, vx, vy = part[X] - mixed[X], part[Y] - mixed[Y], part[VX] - mixed[VX], part[VY] - mixed[VY]
    for column in range(CHANCE):
        mixed[column] += share * (part[column] - mixed[column])
    mixed[PP] += apart * (x * x + y * y)
    mixed[PV] += apart * (x * vx + y * vy)
    mixed[VV] += apart * (vx * vx + vy * vy) + share * new_speed**2


@njit(inline="always")
def _move(mode: Float64s, gap_s: float, speed: float, turn_s: float) -> None:
    """Velocity is an Ornstein-Uhlenbeck process, solved exactly for any gap."""
    kept = np.exp(-gap_s / turn_s)
    coast_s = turn_s * (1 - kept)
    for axis in range(2):
        mode[X + axis] += coast_s * mode[VX + axis]
        mode[VX + axis] *= kept
    wander_m2 = speed**2 * max(2 * turn_s * (gap_s - coast_s) - coast_s**2, 0.0)
    mode[PP] += coast_s * (2 * mode[PV] + coast_s * mode[VV]) + wander_m2
    mode[PV] = kept * (mode[PV] + coast_s * mode[VV]) + speed**2 * coast_s * (1 - kept)
    mode[VV] = kept**2 * mode[VV] + speed**2 * (1 - kept**2)


@compiled
def correct(
    modes: Float64s, x: float, y: float, own_jitter_m2: float, fading_m2: float, repeats: float, age_s: float
) -> float:
    """Takes in an estimate of where the device was `age_s` ago, which counts as one of `repeats` like it.

    Returns the least surprise of any mode: the distance from its prediction in standard deviations, squared.
    """
    least, total = np.inf, 0.0
    for number in range(MODES):
        mode, jitter_m2 = modes[number], _JITTER[number] * own_jitter_m2 + _FADING_JITTER[number] * fading_m2
        off_x, off_y = x - mode[X] + age_s * mode[VX], y - mode[Y] + age_s * mode[VY]
        position, velocity = mode[PP] - age_s * mode[PV], mode[PV] - age_s * mode[VV]
        predicted_m2 = max(position - age_s * velocity, 0.0)
        surprise = (off_x**2 + off_y**2) / (predicted_m2 + jitter_m2)
        least = min(least, surprise)
        # Student's t: a wild estimate neither rules a mode out nor drags a parked dot far.
        wildness = 1 + surprise / _TAIL
        mode[CHANCE] *= (wildness ** (_TAIL / 2 + 1) * (predicted_m2 + jitter_m2)) ** (-1 / repeats)
        total += mode[CHANCE]
        if number == STILL:
            jitter_m2 *= max(wildness * _TAIL / (_TAIL + 2), 1.0)
        per_m2 = 1 / (predicted_m2 + repeats * jitter_m2)
        mode[X], mode[Y] = mode[X] + per_m2 * position * off_x, mode[Y] + per_m2 * position * off_y
        mode[VX], mode[VY] = mode[VX] + per_m2 * velocity * off_x, mode[VY] + per_m2 * velocity * off_y
        mode[PP] -= per_m2 * position * position
        mode[PV] -= per_m2 * position * velocity
        mode[VV] -= per_m2 * velocity * velocity
    for number in range(MODES):
        modes[number, CHANCE] /= total
    return least
