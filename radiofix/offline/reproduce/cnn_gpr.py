"""Tables 3 and 4 of the CNN+GPR paper, on the UJI Library's 25 months.

The network trains on `trn01`, the GP on `tst01`, and `tst02` to `tst04` are the test. Each floor is a site
of its own, and each point gives its first 256 scans.
"""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from scipy.spatial import KDTree

from radiofix.errors import RadiofixError
from radiofix.models.cnn_gpr.fitting import Corrector, train_networks
from radiofix.models.cnn_gpr.images import Images
from radiofix.models.cnn_gpr.options import CnnGprOptions
from radiofix.models.estimator import Training
from radiofix.models.gp.examples import Examples
from radiofix.models.gp.fitting import Fitter
from radiofix.models.torch_scope import seeded
from radiofix.models.validation import points
from radiofix.offline.baselines import Baselines
from radiofix.offline.reproduce.results import Experiment, Statistic
from radiofix.signals.arrays import Float64s, Int64s
from radiofix.signals.survey import Survey
from radiofix.signals.windows import MOST_SCANS, natural_window, survey_windows
from radiofix.tables import read_survey

_SCAN_PERIOD_MS = 4000
_KERNELS = {"se": "CNN + GP, SE", "periodic": "CNN + GP, periodic", "matern": "CNN + GP, Matérn"}
_STATISTICS: dict[str, Statistic] = {
    "mean, m": lambda errors: float(errors.mean()),
    "75th percentile, m": lambda errors: float(np.quantile(errors, 0.75)),
}
_METHODS = ("9-NN, one scan", "CNN", *_KERNELS.values())
_TABLE_3 = ("2.63 / 3.54", "1.39 / 1.92", "1.00 / 1.31", "1.06 / 1.46", "0.96 / 1.29")
_TABLE_4 = ("2.63 / 3.54", "1.44 / 1.84", "1.01 / 1.33", "1.22 / 1.68", "0.95 / 1.28")


def reproduce(library: Path, trainings: list[Training], preset: str, quick: bool) -> list[Experiment]:
    chosen = {
        "preset": preset,
        "window": MOST_SCANS,
        "walking": 0,
        "inducing": 768,
        "epochs": 15 if quick else 30,
    }
    options = msgspec.convert(chosen, CnnGprOptions)
    parked = Experiment("Table 3: 256 scans", _STATISTICS, dict(zip(_METHODS, _TABLE_3, strict=True)))
    single = Experiment(
        "Table 4: one scan, repeated", _STATISTICS, dict(zip(_METHODS, _TABLE_4, strict=True))
    )
    try:
        everything = read_survey(library / "*" / "t??0[1-4]")
    except RadiofixError as error:
        raise RadiofixError(f"{library} is not the UJI Library as published: {error}") from error
    for floor, label in enumerate(everything.floors):
        survey, validation, test = _sets(everything.take(np.flatnonzero(everything.floor == floor)))
        _neighbours(f"Floor {label}", survey, test, parked, single)
        for training in trainings:
            _networks(f"Floor {label}", survey, validation, test, options, training, parked, single)
    return [parked, single]


def _sets(floor: Survey) -> list[Survey]:
    """The training, validation and test sets, centred, with only the APs that the first one hears."""
    name = np.array([device.rpartition("-")[2] for device in floor.scans.device])
    members = [
        np.flatnonzero(np.isin(name, names)) for names in ("trn01", "tst01", ("tst02", "tst03", "tst04"))
    ]
    if not all(map(len, members)):
        raise RadiofixError("The UJI Library's sets trn01 and tst01 to tst04 are not all there.")
    known = floor.scans.keeping(np.isin(floor.scans.ap, floor.scans.take(members[0]).ap))
    floor = Survey(known, floor.xy - floor.xy.mean(axis=0), np.zeros_like(floor.floor), ("0",))
    return [_parked(floor.take(rows)) for rows in members]


def _parked(months: Survey) -> Survey:
    """Each point's first 256 scans, as if one device had stood there and taken them in a row."""
    point = points(months)
    order = np.argsort(point, kind="stable")
    turn = np.arange(len(order)) - np.searchsorted(point[order], point[order])
    kept = months.take(order[turn < MOST_SCANS])
    device = points(kept).astype(str).astype(object)
    return replace(
        kept, scans=replace(kept.scans, device=device, time_ms=_SCAN_PERIOD_MS * turn[turn < MOST_SCANS])
    )


def _last_of_each(survey: Survey) -> Int64s:
    return np.flatnonzero(np.diff(points(survey), append=-1))


def _neighbours(setting: str, survey: Survey, test: Survey, parked: Experiment, single: Experiment) -> None:
    errors = Baselines.of(survey, test).plain(9).errors.drop_nulls("x")
    missed_m = errors.select("x", "y").to_numpy() - errors.select("true_x", "true_y").to_numpy()
    for experiment in (parked, single):
        experiment.add(setting, _METHODS[0], missed_m)

    def averages(each: Survey) -> tuple[Float64s, Float64s]:
        natural, rows = natural_window(each), _last_of_each(each)
        windows = survey_windows(each, natural.overridden(MOST_SCANS, None)).take(rows)
        return Images.of(windows, natural.span_ms, MOST_SCANS).averages().toarray(), each.xy[rows]

    (known, known_xy), (asked, asked_xy) = averages(survey), averages(test)
    nearest = KDTree(known).query(asked, 4)[1]
    parked.add(setting, "4-NN, mean of 256 scans", known_xy[nearest].mean(axis=1) - asked_xy)


def _networks(
    setting: str,
    survey: Survey,
    validation: Survey,
    test: Survey,
    options: CnnGprOptions,
    training: Training,
    parked: Experiment,
    single: Experiment,
) -> None:
    natural = natural_window(survey)
    window = natural.overridden(options.window, None)
    with seeded(training) as device:
        examples = Examples.of(validation, window, natural, training.seed)
        fitter = Fitter(examples, np.random.default_rng(training.seed), device)
        [network] = train_networks(survey, window, fitter, 0, options, training)
        corrector = Corrector(fitter, [network], natural.span_ms)
        corrections = {name: corrector.fit(kernel, options.inducing)[0] for kernel, name in _KERNELS.items()}
    matern = corrections[_KERNELS["matern"]]
    corrections["CNN + GP, Matérn, error term alone"] = replace(matern, error_weight=1, position_weight=0)
    corrections["GP alone, Matérn"] = replace(matern, error_weight=0, position_weight=1)
    some_scans = np.flatnonzero(np.diff(test.scans.indptr))[:: 251 if options.preset == "paper" else 7]
    for experiment, spec, rows in ((parked, window, _last_of_each(test)), (single, natural, some_scans)):
        images = Images.of(survey_windows(test, spec).take(rows), natural.span_ms, network.side**2)
        guess = network.guess(images)
        experiment.add(setting, "CNN", guess.xy[:, 0] - test.xy[rows])
        for name, correction in corrections.items():
            experiment.add(setting, name, correction.correct(guess, images).xy[:, 0] - test.xy[rows])
