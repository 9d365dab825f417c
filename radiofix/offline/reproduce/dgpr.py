"""The DGPR paper's tables of kernels, methods and crowds: in its simulated room, and on a real BLE site.

DGPR sees 30% of the survey's points, and fingerprinting all of them. No tracker runs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.spatial import KDTree

from radiofix.errors import RadiofixError
from radiofix.models.dgpr import Dgpr, DgprOptions, KernelName
from radiofix.models.dgpr.moments import Moments
from radiofix.models.dgpr.q_fusion import PAIRS
from radiofix.models.estimator import Training
from radiofix.models.validation import points
from radiofix.offline.reproduce.results import Experiment, Statistic
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s, ranges, row_of_each
from radiofix.signals.scans import WEAKEST_DBM
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, WindowSpec, natural_window, survey_windows
from radiofix.simulator import paper_room, survey_at
from radiofix.tables import read_survey

_SURVEYED = 0.3
_INDUCING = 512
_SURVEY_SCANS, _TEST_SCANS = 15, 5
_MOST_TESTS = 2000
_WALL_DB, _WALL_EVERY_M = 0.2, 5.0
_CROWDS = {0.2: "1.78", 0.3: "2.25", 0.5: "2.26", 1.0: "2.46", 2.0: "2.72"}  # the paper's RMSE by wall factor
_KERNELS: dict[KernelName, str] = {
    "rational-quadratic": "2.75",
    "exp-sine-squared": "4.05",
    "white": "2.71",
    "matern": "2.83",
    "constant": "2.44",
}
_MODES, _DGPR = "Fingerprinting, all points: nearest by mode", "DGPR, 30% of the points"
_STATISTICS: dict[str, Statistic] = {
    "mean, m": lambda errors: float(errors.mean()),
    "RMSE, m": lambda errors: float(np.sqrt(np.mean(errors**2))),
    "within 3 m": lambda errors: float(np.mean(errors <= 3)),
}


@dataclass(frozen=True)
class Trial:
    name: str
    survey: Survey
    test: Callable[[float], Survey]  # by the live wall factor, in dB
    rows: Int64s  # the test's scans whose windows are scored
    window: WindowSpec

    def windows(self, wall_db: float = _WALL_DB) -> tuple[Windows, Float64s]:
        test = self.test(wall_db)
        return survey_windows(test, self.window).take(self.rows), test.xy[self.rows]


def reproduce(site: Path | None, trainings: list[Training]) -> list[Experiment]:
    kernels = Experiment("Table 3: kernels", _STATISTICS, {k: f"RMSE {m}" for k, m in _KERNELS.items()})
    paper = {_MODES: "1.46 simulated, 2.34 field", _DGPR: "1.78 simulated, 2.30 field"}
    methods = Experiment("Table 4: methods", _STATISTICS, paper)
    crowds = Experiment(
        "Table 6: simulated crowds", _STATISTICS, {_crowd(w): f"RMSE {m}" for w, m in _CROWDS.items()}
    )
    real = [_real(site)] if site else []
    for training in trainings:
        for trial in (_simulated(training.seed), *real):
            _run(trial, training, kernels, methods, crowds)
    return [kernels, methods, crowds]


def _crowd(wall_db: float) -> str:
    return f"Wall factor {wall_db:g} dB"


def _simulated(seed: int) -> Trial:
    room = paper_room(_WALL_DB, seed=seed)
    grid = np.stack(np.meshgrid(*((np.arange(count) + 0.5) * 30 / count for count in (32, 25))), -1).reshape(
        -1, 2
    )

    def test(wall_db: float) -> Survey:
        return survey_at(room.with_radio(wall_db=wall_db), grid, scans=_TEST_SCANS, seed=1)

    rows = np.arange(_TEST_SCANS - 1, _TEST_SCANS * len(grid), _TEST_SCANS)
    survey = survey_at(room, grid, scans=_SURVEY_SCANS)
    return Trial("Simulated room", survey, test, rows, natural_window(survey).overridden(_TEST_SCANS, None))


def _real(site: Path) -> Trial:
    survey, walks = read_survey(site / "survey.parquet"), read_survey(site / "test.parquet")
    if len(survey.floors) > 1:
        raise RadiofixError(f"{site} has {len(survey.floors)} floors, and this experiment is for one.")
    origin, scans = survey.xy.mean(axis=0), walks.scans.numbered_from(survey.scans.aps)
    scans = replace(scans.keeping(scans.ap < len(survey.scans.aps)), aps=survey.scans.aps)
    survey = replace(survey, xy=survey.xy - origin)
    walks = replace(walks, scans=scans, xy=walks.xy - origin)
    # A crowd is one obstacle every 5 m between the device and the survey point at which the AP is strongest.
    levels, point_xy = _point_levels(survey, "mean")
    ap_xy = point_xy[levels.argmax(axis=0)]
    walls = np.linalg.norm(walks.xy[row_of_each(scans.indptr)] - ap_xy[scans.ap], axis=1) // _WALL_EVERY_M

    def test(wall_db: float) -> Survey:
        rssi_dbm = (scans.rssi_dbm - (wall_db - _WALL_DB) * walls).astype(np.float32)
        return replace(walks, scans=replace(scans, rssi_dbm=rssi_dbm))

    rows = np.arange(0, len(walks), 1 + len(walks) // _MOST_TESTS)
    return Trial(site.resolve().name, survey, test, rows, natural_window(survey))


def _run(
    trial: Trial, training: Training, kernels: Experiment, methods: Experiment, crowds: Experiment
) -> None:
    point = points(trial.survey)
    chosen = np.random.default_rng(training.seed).permutation(point.max() + 1) < _SURVEYED * (point.max() + 1)
    survey = trial.survey.take(np.flatnonzero(chosen[point]))
    windows, truth = trial.windows()

    def fitted(kernel: KernelName, depth: int = 1) -> Dgpr:
        span_s = trial.window.span_ms / 1000
        options = DgprOptions(
            kernel=kernel, depth=depth, inducing=_INDUCING, window=trial.window.scans, window_seconds=span_s
        )
        return Dgpr.fit(survey, options, training)[0]

    models = {kernel: fitted(kernel) for kernel in _KERNELS}
    for kernel, model in models.items():
        kernels.add(trial.name, kernel, model.estimate(windows).xy[:, 0] - truth)

    usual = DgprOptions().kernel
    methods.add(trial.name, _MODES, _fingerprinting(trial.survey, windows, "mode", 1) - truth)
    methods.add(
        trial.name,
        "Fingerprinting, all points: 9-NN by mean",
        _fingerprinting(trial.survey, windows, "mean", 9) - truth,
    )
    methods.add(trial.name, _DGPR, models[usual].estimate(windows).xy[:, 0] - truth)
    missed_m = models[usual].predict(Moments.of(windows), np.ones(len(PAIRS), bool)).xy[:, 0] - truth[:, None]
    methods.add(trial.name, "DGPR, plain mean of the six", missed_m.mean(axis=1))
    best = np.linalg.norm(missed_m, axis=2).mean(axis=0).argmin()
    methods.add(trial.name, "DGPR, best pair on the test", missed_m[:, best])
    for depth in (2, 3):
        methods.add(
            trial.name, f"DGPR, {depth} layers", fitted(usual, depth).estimate(windows).xy[:, 0] - truth
        )

    for wall_db in _CROWDS:
        crowds.add(
            trial.name, _crowd(wall_db), models[usual].estimate(trial.windows(wall_db)[0]).xy[:, 0] - truth
        )


def _fingerprinting(survey: Survey, windows: Windows, statistic: str, neighbours: int) -> Float64s:
    known, known_xy = _point_levels(survey, statistic)
    readings, bounds = ranges(windows.indptr[windows.start], windows.indptr[windows.stop])
    asked = _levels(row_of_each(bounds), windows.ap[readings], windows.rssi_dbm[readings], statistic)
    # An AP that a short window missed is taken to be as faint as the survey ever has it.
    table = np.tile(known.min(axis=0), (len(windows), 1))
    table[asked["row"], asked["ap"]] = asked["level"]
    nearest = KDTree(known).query(table, range(1, min(neighbours, len(known)) + 1))[1]
    return known_xy[nearest].mean(axis=1)


def _point_levels(survey: Survey, statistic: str) -> tuple[Float64s, Float64s]:
    """Each point's level of each AP, and its position."""
    scans, point = survey.scans, points(survey)
    found = _levels(point[row_of_each(scans.indptr)], scans.ap, scans.rssi_dbm, statistic)
    table = np.full((point.max() + 1, len(scans.aps)), WEAKEST_DBM)
    table[found["row"], found["ap"]] = found["level"]
    return table, survey.xy[np.unique(point, return_index=True)[1]]


def _levels(row: Int64s, ap: Int32s, rssi_dbm: Float32s, statistic: str) -> pl.DataFrame:
    """The mean, or the mode in whole dB (the median of several), of each row's readings of each AP."""
    level = pl.col("level").mean() if statistic == "mean" else pl.col("level").round().mode().median()
    return pl.DataFrame({"row": row, "ap": ap, "level": rssi_dbm}).group_by("row", "ap").agg(level)
