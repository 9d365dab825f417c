"""Training: map the survey with some points or walks left out, learn from those, then map all of it."""

from typing import NamedTuple

import numpy as np

from radiofix.models import validation
from radiofix.models.estimator import USUAL_STEADY_SHARE, Estimates, Expected, Training
from radiofix.models.radio_map.atlas import SEARCH_NATS, TILE, WIDEST_SEARCH, Atlas
from radiofix.models.radio_map.calibration import (
    BARE_RADIUS,
    USUAL_RADIUS,
    USUAL_WEIGHTS,
    Candidates,
    fit_radius,
    fit_weights,
)
from radiofix.models.radio_map.mapping import Mapper
from radiofix.models.radio_map.model import RadioMap
from radiofix.models.radio_map.posterior import ON_GROUND, Posterior, Weights, posterior
from radiofix.models.radio_map.virtual_aps import by_radio, find_radios
from radiofix.signals.arrays import Bools, Float32s, Float64s, Int64s, offsets
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Means, Windows, WindowSpec, spaced_rows, survey_windows

_FOLDS = 8
_LEAST_GROUPS = 6
_TRACKED_SHARPNESS = 1.5
# However well a window matches a point, the device may be halfway to the next, less what the map bridges.
_LEAST_ACCURACY_GAPS, _BRIDGED_M = 0.65, 1.5
# The narrowest search is the fastest. It is taken if it costs under half a percent of accuracy.
_SEARCHES_TRIED, _SEARCH_TOLERANCE = (3.0, 6.0, 10.0, WIDEST_SEARCH), 1.005
_CLEAR_GAIN = 0.96  # more maps cost time, and fit a new device less well than held-out points show
_ENOUGH_HELD_OUT, _MOST_OF_A_POINT = 1200, 12


class _Fold(NamedTuple):
    """Each held-out window twice: as it was, and as another device might have heard it."""

    atlas: Atlas
    rows: Int64s
    as_heard: Bools
    means: Means
    heading_deg: Float32s

    def locate(self, weights: Float32s, floor_count: int, *, keep_terms: bool = False) -> Posterior:
        bare = Weights(weights, BARE_RADIUS)
        return posterior(self.atlas, bare, floor_count, self.means, self.heading_deg, keep_terms=keep_terms)


class _Trial(NamedTuple):
    """What held-out windows made of one mapper."""

    mapper: Mapper
    search_nats: float = WIDEST_SEARCH
    weights: Float32s = USUAL_WEIGHTS
    radius: Float64s = USUAL_RADIUS
    steady_share: float = USUAL_STEADY_SHARE
    lag_s: float = 0.0
    expected: Expected | None = None


def train(survey: Survey, spec: WindowSpec, training: Training) -> tuple[RadioMap, Expected | None]:
    rng, windows = np.random.default_rng(training.seed), survey_windows(survey, spec)
    rows = spaced_rows(windows)
    radio_of = find_radios(windows.take(rows).means(), windows.ap_count)
    mapper = Mapper.fit(survey.take(rows), by_radio(windows.take(rows), radio_of), rng)
    best = _trial(mapper, training, "Validating")
    if best.expected and (in_stances := mapper.with_hidden_stances(rng)):
        rival = _trial(in_stances, training, "Validating two stances")
        if rival.expected and rival.expected.mean_error_m < _CLEAR_GAIN * best.expected.mean_error_m:
            best = rival
    atlas = best.mapper.atlas()
    atlas.constants[SEARCH_NATS] = best.search_nats
    gap_m = validation.gaps_m(mapper.survey)
    least_accuracy_m = _LEAST_ACCURACY_GAPS * (float(np.median(gap_m)) - _BRIDGED_M) if len(gap_m) else 0.0
    calibrated = best.weights, best.radius, least_accuracy_m, best.steady_share, best.lag_s
    return RadioMap(spec, radio_of, atlas, mapper.fingerprints(), *calibrated), best.expected


def _trial(mapper: Mapper, training: Training, label: str) -> _Trial:
    survey, rng = mapper.survey, np.random.default_rng(training.seed)
    in_packets = np.median(mapper.windows.stop - mapper.windows.start) > 1
    group, fold_of = validation.groups(survey), validation.folds(survey, _FOLDS, training.seed)
    if group.max() + 1 < _LEAST_GROUPS:
        return _Trial(mapper)
    held, folds, candidates = _held_out(survey, fold_of, rng), [], []
    for step in training.progress(range(len(held)), label):
        atlas = mapper.atlas(np.flatnonzero(fold_of != fold_of[held[step][0]]))
        fold = _fold(atlas, mapper.windows, held[step], rng)
        if len(fold.rows):
            folds.append(fold)
            terms = fold.locate(USUAL_WEIGHTS, len(survey.floors), keep_terms=True)
            candidates.append(Candidates.of(atlas, terms, survey.take(fold.rows)))
    rows = np.concatenate([np.zeros(0, np.int64), *(fold.rows for fold in folds)])
    group_count = len(np.unique(group[rows]))
    if group_count < _LEAST_GROUPS:
        return _Trial(mapper)

    weights = fit_weights(candidates, group_count)
    regular = validation.regularity(survey)
    hole_ratio = mapper.hole_ratio(fold_of, rng) ** regular if regular else 1.0
    # Sharpen the posterior: the whole map has less variance than a fold's. With packets go further: a
    # wide posterior's mean is biased towards the site's middle, and the tracker removes jitter anyway.
    weights[: ON_GROUND // TILE] *= (_TRACKED_SHARPNESS if in_packets else 1) / hole_ratio
    truth, widest = survey.take(rows), _located(folds, weights, WIDEST_SEARCH, len(survey.floors))
    for search_nats in _SEARCHES_TRIED:
        probability, xy, spread_m, cues = found = _located(folds, weights, search_nats, len(survey.floors))
        if _cost(found, truth) <= _SEARCH_TOLERANCE * _cost(widest, truth):
            break
    errors_m = validation.errors_m(Estimates(probability, xy, spread_m), truth)
    radius = fit_radius(*errors_m, cues, group_count)
    radius[0] += np.log(hole_ratio)

    plain = np.concatenate([fold.as_heard for fold in folds])
    estimates, truth = Estimates(probability[plain], xy[plain], spread_m[plain]), survey.take(rows[plain])
    expected = validation.calibrate(estimates, truth)[1]
    steady_share, lag_s = validation.steady_share(estimates, truth), validation.lag_s(estimates, truth)
    return _Trial(mapper, search_nats, weights, radius, steady_share, lag_s, expected)


def _located(folds: list[_Fold], weights: Float32s, search_nats: float, floor_count: int) -> list[Float32s]:
    """All folds' floor probabilities, positions, spreads and cues."""
    for fold in folds:
        fold.atlas.constants[SEARCH_NATS] = search_nats
    results = [fold.locate(weights, floor_count)[:4] for fold in folds]
    return [np.concatenate(part) for part in zip(*results, strict=True)]


def _cost(located: list[Float32s], truth: Survey) -> float:
    probability, xy, spread_m, _ = located
    expected = validation.calibrate(Estimates(probability, xy, spread_m), truth)[1]
    return expected.mean_error_m * (1 + 2 * (1 - expected.floor_hits))


def _held_out(survey: Survey, fold_of: Int64s, rng: np.random.Generator) -> list[Int64s]:
    """The rows to test in each fold. A large survey needs few folds, and none needs all of a long stay."""
    point = validation.points(survey)
    order = rng.permutation(len(survey))
    order = order[np.argsort(point[order], kind="stable")]
    few = np.sort(order[np.arange(len(order)) - offsets(np.bincount(point))[point[order]] < _MOST_OF_A_POINT])
    held: list[Int64s] = []
    for fold in np.unique(fold_of):
        if sum(map(len, held)) < _ENOUGH_HELD_OUT:
            held.append(np.sort(rng.permutation(few[fold_of[few] == fold])[:_ENOUGH_HELD_OUT]))
    return held


def _fold(atlas: Atlas, windows: Windows, rows: Int64s, rng: np.random.Generator) -> _Fold:
    mapped = np.diff(atlas.ap_entries) > 0
    means = windows.take(rows).means()
    rows = np.repeat(rows[np.diff(offsets(mapped[means.ap])[means.indptr]) > 0], 2)
    as_heard, twice = np.arange(len(rows)) % 2 == 0, windows.take(rows)
    means = twice.means()
    means = validation.perturbed(validation.keeping(means, mapped[means.ap]), ~as_heard, rng)
    return _Fold(atlas, rows, as_heard, means, twice.heading_deg[twice.stop - 1])
