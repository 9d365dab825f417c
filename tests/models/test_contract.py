"""What every kind of model must do."""

from dataclasses import replace

import numpy as np
import pytest

import radiofix
from radiofix.models.estimator import Training
from radiofix.models.kinds import DEFAULT_KIND, KINDS
from radiofix.models.model import fit_model
from radiofix.offline.baselines import Baselines
from radiofix.offline.locating import locate_scans
from radiofix.offline.scoring import score_model
from radiofix.signals.scans import NO_TIME
from radiofix.signals.windows import device_windows

QUICK_OPTIONS = {"cnn-gpr": {"epochs": 5, "folds": 1}}
FAR_AWAY_M = np.array([4_864_900.0, -7_500_000.0])


def fit(survey, kind, seed=0):
    return fit_model(survey, kind, QUICK_OPTIONS.get(kind, {}), Training(seed))


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def model(kind, small_survey):
    """Each floor in a frame of its own, far from the origin, where float32 would lose half a metre."""
    return fit(moved(small_survey), kind)


@pytest.fixture(scope="module")
def walks(small_walks):
    return moved(small_walks)


@pytest.fixture(scope="module")
def windows(model, walks):
    return device_windows(walks.scans.numbered_from(model.aps), len(model.aps), model.window)


def moved(survey):
    return replace(survey, xy=survey.xy + FAR_AWAY_M + 500 * survey.floor[:, None])


def chosen(estimates):
    """(n, 4): floor, x, y and accuracy."""
    floor = estimates.floor_probability.argmax(axis=1)
    rows = np.arange(len(floor))
    return np.column_stack([floor, estimates.xy[rows, floor], estimates.accuracy_m[rows, floor]])


def test_estimates_are_well_formed(model, windows):
    estimates = model.estimate(windows)
    assert estimates.xy.shape == (len(windows), 2, 2)
    assert estimates.floor_probability.shape == estimates.accuracy_m.shape == (len(windows), 2)
    found = estimates.floor_probability.any(axis=1)
    assert found.mean() > 0.99
    assert (estimates.floor_probability >= 0).all()
    np.testing.assert_allclose(estimates.floor_probability[found].sum(axis=1), 1, atol=1e-3)
    assert np.isfinite(chosen(estimates)[found]).all()
    assert (chosen(estimates)[found, 3] > 0).all()


def test_it_finds_devices_and_knows_how_well(model, walks):
    result = score_model(model, walks)
    assert result.mean_error_m < 1.1 * Baselines.of(model.survey, walks).plain(9).mean_error_m
    assert result.floor_hits > 0.95
    assert result.coverage > 0.8
    assert result.errors["accuracy"].mean() < 2 * result.p90_error_m
    assert 0.5 < model.expected.mean_error_m / result.mean_error_m < 2.5


@pytest.mark.parametrize("kind", [DEFAULT_KIND], indirect=True)
def test_the_default_models_circles_hold_for_another_phone_on_another_day(model, walks):
    scans, drift_db = walks.scans, np.random.default_rng(0).normal(-4, 5, len(walks.scans.aps))
    later = replace(walks, scans=replace(scans, rssi_dbm=scans.rssi_dbm + drift_db[scans.ap].astype("f4")))
    before, after = (score_model(model, each, track=False) for each in (walks, later))
    assert after.mean_error_m > 1.3 * before.mean_error_m
    assert after.coverage > 0.86


def test_an_estimate_does_not_depend_on_its_batch(model, windows):
    together = chosen(model.estimate(windows))
    for rows in (np.array([700]), np.arange(5, 12), np.arange(0, len(windows), 37)[::-1].copy()):
        alone = chosen(model.estimate(windows.take(rows).compact()))
        np.testing.assert_allclose(alone, together[rows], atol=0.005 * ("gpr" in model.kind), rtol=0)


def test_a_saved_model_is_the_same_model(model, windows, tmp_path):
    radiofix.save(model, tmp_path)
    loaded = radiofix.load(tmp_path)
    assert (loaded.id, loaded.window, loaded.options) == (model.id, model.window, model.options)
    np.testing.assert_allclose(
        chosen(loaded.estimate(windows)), chosen(model.estimate(windows)), atol=1e-4, rtol=0
    )


def test_training_is_seeded(kind, small_survey):
    corner = small_survey.take(np.arange(60))
    assert fit(corner, kind, seed=3).id == fit(corner, kind, seed=3).id


def test_odd_levels_give_a_finite_fix_or_none(model, walks):
    scans = walks.scans.take(np.arange(40))
    for level_dbm in (-120, -105, -1):
        odd = replace(scans, rssi_dbm=np.full_like(scans.rssi_dbm, level_dbm))
        fixes = locate_scans(model, odd).fixes.drop_nulls()
        assert np.isfinite(fixes.select("x", "y", "accuracy").to_numpy()).all()


@pytest.mark.parametrize("rows", [[0], [0, 1, 2], [0, 200], [0, 100, 200, 499]], ids=str)
def test_the_smallest_surveys_give_a_model(kind, small_survey, rows):
    tiny = small_survey.take(np.array(rows))
    bare = replace(tiny.scans, device=np.full(len(rows), "", object), time_ms=np.full(len(rows), NO_TIME))
    model = fit(replace(tiny, scans=bare), kind)
    fixes = locate_scans(model, bare).fixes
    assert np.isfinite(fixes.select("x", "y", "accuracy").to_numpy()).all()
    assert (fixes["accuracy"] > 0).all()


def test_an_unknown_option_is_named(kind, small_survey):
    with pytest.raises(radiofix.RadiofixError, match="colour"):
        fit_model(small_survey, kind, {"colour": "red"}, Training())
