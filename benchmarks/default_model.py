"""The default model and the tracker: `python -m benchmarks.default_model`.

Their cost, what tracking does to errors and to parked dots, and what missing APs do beside the peers.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

import radiofix
from benchmarks.accuracy import SITES, SITES_FOLDER, peers
from benchmarks.harness import ONE_THREAD, print_table
from radiofix import simulator
from radiofix.engine import tracker
from radiofix.models.estimator import Training
from radiofix.models.model import Model, fit_model
from radiofix.models.validation import folds, points
from radiofix.offline.baselines import Baselines
from radiofix.offline.locating import locate_scans
from radiofix.offline.scoring import score_model
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, device_windows
from radiofix.tables import read_survey

PARTS = ("cost", "tracking", "parked", "missing")
_BATCH, _ROUNDS = 1000, 9
_MISSING = 0.3
_FOLDS = 4


def train(site: str, folder: Path) -> tuple[Model, float, float]:
    """By the command, as users do: the model, its CPU seconds and its peak memory in GB."""
    survey = SITES_FOLDER / site / "survey.parquet"
    command = [sys.executable, "-m", "radiofix", "train", str(survey), "--out", str(folder)]
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | ONE_THREAD
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException(f"Training failed: {' '.join(command)}")
    return radiofix.load(folder), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def windows_of(model: Model, test: Survey) -> Windows:
    return device_windows(test.scans.numbered_from(model.aps), len(model.aps), model.window)


def least_cpu_us(run: Callable[[], object]) -> float:
    times = []
    for _ in range(_ROUNDS):
        began = time.process_time()
        run()
        times.append(time.process_time() - began)
    return 1e6 * min(times)


def cost(model: Model, test: Survey) -> list[str]:
    """µs a scan: the model in batches of 1,000, 20 and 1, and the tracker in batches of 1,000."""
    rows = np.random.default_rng(0).integers(len(test), size=_BATCH)
    windows = windows_of(model, test).take(rows).compact()
    cells = []
    for size in (_BATCH, 20, 1):
        batches = [
            windows.take(slice(at, at + size)).compact() for at in range(0, min(_BATCH, 200 * size), size)
        ]
        batch_us = least_cpu_us(lambda batches=batches: list(map(model.estimate, batches))) / len(batches)
        cells.append(f"{batch_us / size:.1f}")
    estimates, tracks = model.estimate(windows), np.zeros(_BATCH, tracker.TRACK)
    slot, always, time_ms = np.arange(_BATCH), np.ones(_BATCH, bool), np.zeros(_BATCH, np.int64)

    def follow() -> None:
        time_ms[:] += 1000
        tracker.follow(tracks, slot, time_ms, always, ~always, estimates)

    follow()
    return [*cells, f"{least_cpu_us(lambda: [follow(), follow()]) / (2 * _BATCH):.1f}"]


def untracked_xy(model: Model, test: Survey) -> np.ndarray:
    """Each window's estimate with no tracker; NaN where there is none."""
    positions = tracker.untracked(model.estimate(windows_of(model, test)))
    return np.where(positions.floor[:, None] < 0, np.nan, positions.xy)


def tracking(model: Model, test: Survey) -> list[str]:
    window_m = np.nanmean(np.linalg.norm(untracked_xy(model, test) - test.xy, axis=1))
    alone, tracked = score_model(model, test, track=False), score_model(model, test)
    return [f"{error_m:.2f}" for error_m in (alone.mean_error_m, window_m, tracked.mean_error_m)]


def stays(survey: Survey) -> Survey:
    """In order, with each stay at a point as a device of its own, so that every track starts cold."""
    survey = survey.take(np.lexsort((survey.scans.time_ms, survey.scans.device.astype(str))))
    scans = survey.scans
    moved = (np.diff(points(survey)) != 0) | (scans.device[1:] != scans.device[:-1])
    stay = np.append(0, np.cumsum(moved | (np.diff(scans.time_ms) > 10_000)))
    return replace(survey, scans=replace(scans, device=stay.astype(str).astype(object)))


def wander(trials: list[tuple[Model, Survey]]) -> list[str]:
    """How far the dots of parked devices travel from one fix to the next, untracked and tracked."""
    steps_m = []
    for model, parked in trials:
        parked = stays(parked)
        tracked = locate_scans(model, parked.scans).fixes.select("x", "y").to_numpy()
        same = parked.scans.device[1:] == parked.scans.device[:-1]
        steps_m.append(
            np.linalg.norm(np.diff([untracked_xy(model, parked), tracked], axis=1), axis=2)[:, same]
        )
    before_m, after_m = np.nanmean(np.hstack(steps_m), axis=1)
    return [f"{before_m:.2f}", f"{after_m:.2f}", f"{after_m / before_m:.2f}"]


def held_out_points(site: str) -> list[tuple[Model, Survey]]:
    survey = read_survey(SITES_FOLDER / site / "survey.parquet")
    fold_of = folds(survey, _FOLDS, seed=0)
    parts = [
        [survey.take(np.flatnonzero((fold_of == fold) == held)) for held in (False, True)]
        for fold in range(_FOLDS)
    ]
    return [(fit_model(kept, "auto", {}, Training()), held) for kept, held in parts]


def simulated(radio: simulator.Radio) -> list[tuple[Model, Survey]]:
    world = simulator.office(radio)
    parked = simulator.Crowd(world, 100, walking=0).between(simulator.START_MS, simulator.START_MS + 60_000)
    return [(fit_model(simulator.grid_survey(world), "auto", {}, Training()), parked)]


def missing(model: Model, survey: Survey, test: Survey) -> list[str]:
    """The same APs are gone from every scan. The peer is the one that is best with all of them."""
    gone = np.random.default_rng(0).permutation(len(test.scans.aps)) < _MISSING * len(test.scans.aps)
    tests = test, replace(test, scans=test.scans.keeping(~gone[test.scans.ap]))
    others = []
    for each in tests:
        baselines = Baselines.of(survey, each)
        knns = [*map(baselines.plain, (1, 9)), *map(baselines.weighted, (3, 7, 15, 40))]
        others.append([peer.mean_error_m for peer in peers(baselines, knns)])
    ours = [score_model(model, each) for each in tests]
    errors_m = [each.mean_error_m for each in ours], np.array(others)[:, np.argmin(others[0])]
    growths = [f"{whole:.2f} to {part:.2f} (+{part - whole:.2f})" for whole, part in errors_m]
    return [*growths, f"{min(others[1]):.2f}", f"{ours[1].coverage:.0%}"]


@click.command(help=__doc__)
@click.option("--site", "sites", multiple=True, default=SITES)
@click.option("--only", "parts", multiple=True, type=click.Choice(PARTS), default=PARTS)
def main(sites: tuple[str, ...], parts: tuple[str, ...]) -> None:
    if not SITES_FOLDER.is_dir():
        raise click.ClickException(f"The real surveys are not in {SITES_FOLDER}")
    rows: dict[str, list[list[str]]] = {part: [] for part in PARTS}
    for site in sites if set(parts) != {"parked"} else ():
        with tempfile.TemporaryDirectory() as folder:
            model, seconds, memory_gb = train(site, Path(folder) / "model")
            size_mb = sum(path.stat().st_size for path in Path(folder, "model").iterdir()) / 1e6
        test, name = read_survey(SITES_FOLDER / site / "test.parquet"), f"`{site}`"
        if "cost" in parts:
            rows["cost"].append(
                [name, f"{seconds:.0f}", f"{memory_gb:.1f}", f"{size_mb:.0f}", *cost(model, test)]
            )
        if "tracking" in parts:
            rows["tracking"].append([name, *tracking(model, test)])
        if "missing" in parts:
            rows["missing"].append(
                [name, *missing(model, read_survey(SITES_FOLDER / site / "survey.parquet"), test)]
            )
    if "parked" in parts:
        for site in ("library", "campus", "office-ble"):
            if site in sites:
                rows["parked"].append([f"`{site}`, held-out points", *wander(held_out_points(site))])
        for name, radio in (("phones", simulator.WIFI), ("tags", simulator.BLE)):
            rows["parked"].append([f"Simulated {name}", *wander(simulated(radio))])

    for part, title, header in (
        (
            "cost",
            "Cost",
            [
                "Training, CPU s",
                "Peak, GB",
                "Folder, MB",
                "µs a scan, by 1,000",
                "By 20",
                "Alone",
                "Tracker, µs",
            ],
        ),
        ("tracking", "Mean error in metres", ["Each scan alone", "Each window alone", "Tracked"]),
        ("parked", "A parked dot's mean step in metres", ["Untracked", "Tracked", "Ratio"]),
        (
            "missing",
            "Mean error in metres, then with 30% of the APs gone",
            ["`auto`", "Best peer", "Best peer without them", "In circle"],
        ),
    ):
        if rows[part]:
            print_table(title, ["Site", *header], rows[part])


if __name__ == "__main__":
    main()
