"""Training DGPR: the pairs' GPs, then the later layers and the fusion on their held-out predictions."""

from dataclasses import replace

import numpy as np

from radiofix.models.dgpr import Dgpr, DgprOptions
from radiofix.models.dgpr.deep import STEPS, fit_deep_gp
from radiofix.models.dgpr.hidden import HiddenLayers
from radiofix.models.dgpr.moments import MOMENTS, Moments
from radiofix.models.dgpr.pairs import Inputs, PairGps, PairWeights, Predictions, unscaled
from radiofix.models.dgpr.q_fusion import LENGTH_CLASSES, PAIRS, learn_weights, length_class, rows_for
from radiofix.models.estimator import Estimates, Expected, Training
from radiofix.models.gp.examples import Examples
from radiofix.models.gp.fitting import Fitter
from radiofix.models.levels import scaled
from radiofix.models.torch_scope import seeded
from radiofix.models.validation import calibrate, lag_s, steady_share
from radiofix.signals.arrays import Int64s
from radiofix.signals.survey import Survey
from radiofix.signals.windows import natural_window

_LEAST_WITH_MOMENT = 0.2  # a moment that fewer of the windows have is too rare to learn from
_LEAST_SPREAD = 0.5  # in usual errors
_UNVALIDATED_SCALE = 3.0


def fit(survey: Survey, options: DgprOptions, training: Training) -> tuple[Dgpr, Expected | None]:
    with seeded(training) as device:
        natural = natural_window(survey)
        window = natural.overridden(options.window, options.window_seconds)
        examples = Examples.of(survey, window, natural, training.seed)
        fitter = Fitter(examples, np.random.default_rng(training.seed), device)
        moments = Moments.of(examples.windows)
        pairs, *partial = _fit_pairs(fitter, moments, options, training)
        with_mean = np.tile([(0 in pair) / 3 for pair in PAIRS], (LENGTH_CLASSES, 1))
        scales = np.full(LENGTH_CLASSES, _UNVALIDATED_SCALE)
        fusion = PairWeights(with_mean, scales, _LEAST_SPREAD * examples.scale_m)
        if not partial:
            return Dgpr(window, pairs, None, fusion), None

        held_out = [examples.held_out(fold) for fold in range(examples.folds)]
        parts = [
            each.predict(Moments.of(examples.windows.take(rows)), np.ones(len(PAIRS), bool))
            for each, rows in zip(partial, held_out, strict=True)
        ]
        predictions = Predictions(*map(np.concatenate, zip(*parts, strict=True)))
        rows = np.concatenate(held_out)
        truth, length = examples.truth.take(rows), length_class(moments.depth[rows])
        hidden = None
        if options.depth > 1:
            hidden = _fit_hidden(fitter, predictions, truth, options.depth - 1, training)
            predictions = predictions._replace(xy=hidden.apply(predictions.xy))

    floor = predictions.floor_probability.argmax(axis=1)
    missed_m = predictions.xy[np.arange(len(truth)), floor] - truth.xy[:, None]
    weights = learn_weights(missed_m, length, fitter.rng)
    fusion = replace(fusion, weights=weights, accuracy_scales=np.ones(LENGTH_CLASSES))

    def fused(chosen: Int64s) -> tuple[Estimates, Survey]:
        some = Predictions._make(part[chosen] for part in predictions)
        return fusion.fuse(some, length[chosen]), truth.take(chosen)

    scales = np.array([calibrate(*fused(rows_for(number, length)))[0] for number in range(LENGTH_CLASSES)])
    whole = fused(np.flatnonzero(examples.whole[rows]))
    calibrated = replace(
        fusion, accuracy_scales=scales, steady_share=steady_share(*whole), lag_s=lag_s(*whole)
    )
    return Dgpr(window, pairs, hidden, calibrated), calibrate(*whole)[1]


def _fit_pairs(fitter: Fitter, moments: Moments, options: DgprOptions, training: Training) -> list[PairGps]:
    """The GPs of the whole survey, then those without each fold."""
    truth, count = fitter.examples.truth, 1 + fitter.examples.folds
    relative = fitter.prefers_relative(moments.matrix(scaled(moments.values[0])))
    inputs = Inputs(relative, tuple(_scale(moments, moment, relative) for moment in range(len(MOMENTS))))
    distinct = [used for used in dict.fromkeys(map(inputs.used, PAIRS)) if used]
    gps = {}
    for step in training.progress(range(len(distinct)), "Fitting the pairs' GPs"):
        rows = inputs.rows(moments, distinct[step])
        kernel = fitter.kernel(options.kernel, rows, len(distinct[step]))
        gps[distinct[step]] = fitter.position_gps(kernel, rows, options.inducing)

    rows = inputs.rows(moments, (0,))
    floor_gps = fitter.floor_gps(fitter.kernel(options.kernel, rows), rows, options.inducing)
    middles = np.array([truth.xy[truth.floor == floor].mean(axis=0) for floor in range(len(truth.floors))])
    return [
        PairGps(inputs, floor_gps[number], {used: fits[number] for used, fits in gps.items()}, middles)
        for number in range(count)
    ]


def _scale(moments: Moments, moment: int, relative: bool) -> float:
    # It takes two readings to have a deviation, three a skewness and four a kurtosis.
    if np.mean(moments.depth > moment) < _LEAST_WITH_MOMENT:
        return 0.0
    return max(float(np.sqrt(np.mean(unscaled(moments, moment, relative).data ** 2))), 1e-3)


def _fit_hidden(
    fitter: Fitter, predictions: Predictions, truth: Survey, layers: int, training: Training
) -> HiddenLayers:
    scale_m, floors = fitter.examples.scale_m, []
    for floor, label in enumerate(truth.floors):
        rows = np.flatnonzero((truth.floor == floor) & np.isfinite(predictions.xy[:, floor, 0, 0]))
        if len(rows) == 0:  # layers with nothing to learn from leave positions alone
            model = fit_deep_gp(np.zeros((1, 6, 2)), np.zeros((1, 2)), layers, (), fitter.device)
        else:
            steps = training.progress(range(STEPS), f"Fitting the hidden layers of floor {label}")
            predicted = predictions.xy[rows, floor] / scale_m
            model = fit_deep_gp(predicted, truth.xy[rows] / scale_m, layers, steps, fitter.device)
        floors.append(model.arrays(scale_m))
    return HiddenLayers(*map(np.stack, zip(*floors, strict=True)))
