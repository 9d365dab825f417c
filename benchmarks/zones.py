"""False and slow zone events, through the default model and the engine: `python -m benchmarks.zones`.

The simulated office is cut into strips 12 m wide, whose edges follow no wall. Parked devices stand exactly
on an edge for ten minutes; walkers go the length of a corridor at 1.2 m/s. Each scans once a second.
"""

import numpy as np
import shapely

from benchmarks.accuracy import SITES_FOLDER
from radiofix.engine.engine import Engine
from radiofix.engine.fixes import Event
from radiofix.models.estimator import Training
from radiofix.models.kinds import DEFAULT_KIND
from radiofix.models.model import Model, fit_model
from radiofix.models.validation import folds, groups
from radiofix.simulator import BLE, START_MS, WIFI, World, grid_survey, office
from radiofix.site.site import Site, Zone
from radiofix.tables import read_survey

EDGES_X = (12.0, 24.0, 36.0)
DEVICES = 200
SPEED_M_PER_S = 1.2


def events(model: Model, world: World, paths: np.ndarray, rng: np.random.Generator) -> list[Event]:
    """`paths` is (devices, seconds, 2), on the lowest floor. A device's id is its number."""
    bounds = (-100.0, *EDGES_X, 200.0)
    strips = [
        Zone(str(n), world.floors[0], shapely.box(bounds[n], -100, bounds[n + 1], 200)) for n in range(4)
    ]
    device, second = np.indices(paths.shape[:2]).reshape(2, -1)
    ids, lowest = device.astype(str).astype(object), np.zeros(len(device), np.int32)
    scans = world.hear(ids, START_MS + 1000 * second, paths.reshape(-1, 2), lowest, rng).scans
    return Engine(model, Site(zones=tuple(strips))).process(scans.numbered_from(model.aps)).events


def false_events(model: Model, world: World, rng: np.random.Generator) -> float:
    """Per device in ten minutes. Each exit and each entry counts, but for the entry at a first fix."""
    depth_m = world.buildings[0].size_m[1]
    places = np.column_stack([rng.choice(EDGES_X, DEVICES), rng.uniform(1, depth_m - 1, DEVICES)])
    found = events(model, world, np.repeat(places[:, None], 600, axis=1), rng)
    return sum(event.time > START_MS for event in found) / DEVICES


def delays_s(model: Model, world: World, rng: np.random.Generator) -> np.ndarray:
    """From each true crossing to its entry event; infinite for one that is missed."""
    start_x = rng.uniform(1, 2.2, DEVICES)
    x = start_x[:, None] + SPEED_M_PER_S * np.arange(38)
    y = rng.choice(world.buildings[0].corridors_y, DEVICES) + rng.uniform(-1, 1, DEVICES)
    entered_s = np.full((DEVICES, len(EDGES_X) + 1), np.inf)
    for event in reversed(events(model, world, np.stack(np.broadcast_arrays(x, y[:, None]), axis=-1), rng)):
        if event.type == "enter" and event.zone:
            entered_s[int(event.device), int(event.zone)] = (event.time - START_MS) / 1000
    return (entered_s[:, 1:] - (np.array(EDGES_X) - start_x[:, None]) / SPEED_M_PER_S).ravel()


def false_events_on_real_tag() -> float:
    """Per ten minutes, at held-out survey points of `office-ble`, with an edge through each point."""
    survey = read_survey(SITES_FOLDER / "office-ble" / "survey.parquet")
    point, fold, count, minutes = groups(survey), folds(survey, 3, 0), 0, 0.0
    for held_out in range(3):
        model = fit_model(survey.take(np.flatnonzero(fold != held_out)), DEFAULT_KIND, {}, Training())
        for number in np.unique(point[fold == held_out]):
            stay = survey.take(np.flatnonzero(point == number))
            edge_x, time_ms = stay.xy[0, 0], stay.scans.time_ms
            sides = [
                Zone(str(far_x), stay.floors[0], shapely.box(edge_x, -99, far_x, 99)) for far_x in (-99, 99)
            ]
            found = (
                Engine(model, Site(zones=tuple(sides))).process(stay.scans.numbered_from(model.aps)).events
            )
            # The track begins at a single packet, so it gets ten seconds to find the tag.
            count += sum(event.time > time_ms[0] + 10_000 for event in found)
            minutes += (np.ptp(time_ms) - 10_000) / 60_000
    return 10 * count / minutes


def main() -> None:
    print("| Devices | False events per device in 10 min | Crossing reported after, median | Within 5 s |")
    print("|---|---|---|---|")
    for name, radio in (("Wi-Fi phones, simulated", WIFI), ("BLE tags, simulated", BLE)):
        world, rng = office(radio, seed=7), np.random.default_rng(7)
        model = fit_model(grid_survey(world), DEFAULT_KIND, {}, Training())
        false, delay_s = false_events(model, world, rng), delays_s(model, world, rng)
        print(f"| {name} | {false:.2f} | {np.median(delay_s):.1f} s | {np.mean(delay_s <= 5):.1%} |")
    if SITES_FOLDER.is_dir():
        print(f"| The real tag of `office-ble` | {false_events_on_real_tag():.2f} | | |")


if __name__ == "__main__":
    main()
