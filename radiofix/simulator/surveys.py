"""A surveyor who stands still at one place after another."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from radiofix.signals.survey import Survey
from radiofix.simulator.world import World

START_MS = 1_767_225_600_000  # 2026-01-01
_BETWEEN_PLACES_MS = 60_000


def survey_at(
    world: World,
    xy: ArrayLike,
    floor: str | Sequence[str] | None = None,
    *,
    scans: int = 5,
    device: str | Sequence[str] = "surveyor",
    start_ms: int = START_MS,
    period_ms: int = 1000,
    seed: int = 0,
) -> Survey:
    """`scans` scans at one place (2,) or at each of (n, 2), with a minute between two places.

    `floor` (the lowest by default) and `device` are one for all places, or one each.
    """
    places = np.atleast_2d(np.asarray(xy, np.float64))
    labels = np.broadcast_to(np.array(world.floors[0] if floor is None else floor, object), len(places))
    floors = np.array([world.floors.index(label) for label in labels], np.int32)
    devices = np.broadcast_to(np.array(device, object), len(places))
    place = np.repeat(np.arange(len(places)), scans)
    time_ms = start_ms + np.arange(len(place)) * period_ms + place * _BETWEEN_PLACES_MS
    rng = np.random.default_rng([world.seed, seed, start_ms])
    return world.hear(devices[place], time_ms, places[place], floors[place], rng)


def grid_survey(world: World, spacing_m: float = 3.0, *, scans: int = 5, seed: int = 0) -> Survey:
    """`scans` scans at each point of a grid on every floor."""
    grids = {label: building.grid(spacing_m) for building in world.buildings for label in building.floors}
    floors = [label for label, grid in grids.items() for _ in grid]
    return survey_at(world, np.concatenate(list(grids.values())), floors, scans=scans, seed=seed)
