import numpy as np
import pytest
import torch

import radiofix
from radiofix.models.dgpr.deep import STEPS, fit_deep_gp
from radiofix.models.dgpr.hidden import HiddenLayers
from radiofix.models.dgpr.moments import Moments
from radiofix.models.estimator import Training
from radiofix.models.model import fit_model
from radiofix.models.torch_scope import seeded
from radiofix.signals.windows import survey_windows
from radiofix.simulator import grid_survey, paper_room


@pytest.fixture(scope="module")
def model():
    options = {"window": 6, "depth": 2, "inducing": 100, "kernel": "constant"}
    return fit_model(grid_survey(paper_room(), 4.0, scans=6), "dgpr", options, Training())


@pytest.fixture(scope="module")
def unseen(model):
    test = grid_survey(paper_room(), 3.0, scans=6, seed=1)
    return survey_windows(test, model.window), test.xy


def test_the_fusion_beats_the_plain_mean_and_matches_the_best_pair(model, unseen):
    windows, truth = unseen
    pairs = model.estimator.predict(Moments.of(windows), np.ones(6, bool)).xy[:, 0] + model.origins[0]
    fused_m = np.linalg.norm(model.estimate(windows).xy[:, 0] - truth, axis=1).mean()
    assert len(model.estimator.pairs.gps) == 6
    assert fused_m < 0.8 * np.linalg.norm(pairs.mean(axis=1) - truth, axis=1).mean()
    assert fused_m < 1.02 * np.linalg.norm(pairs - truth[:, None], axis=2).mean(axis=0).min()


def test_a_longer_window_claims_a_smaller_circle(model, unseen):
    windows = unseen[0]
    accuracy_m, scans = model.estimate(windows).accuracy_m[:, 0], windows.stop - windows.start
    assert accuracy_m[scans == 6].mean() < 0.85 * accuracy_m[scans == 1].mean()


def test_hidden_layers_are_saved(model, unseen, tmp_path):
    radiofix.save(model, tmp_path)
    loaded = radiofix.load(tmp_path)
    assert loaded.estimator.hidden is not None
    np.testing.assert_allclose(loaded.estimate(unseen[0]).xy, model.estimate(unseen[0]).xy, atol=1e-4)


def test_hidden_layers_undo_a_warp_and_are_served_as_gpytorch_has_them():
    truth = np.random.default_rng(0).uniform(-5, 5, (300, 2))
    predicted = truth[:, None] * np.linspace(0.6, 1.1, 6)[:, None]
    with seeded(Training()) as device:
        deep = fit_deep_gp(predicted, truth, 2, range(STEPS), device)
    theirs = torch.tensor(predicted.reshape(-1, 12))
    with torch.no_grad():
        for layer in deep.layers:
            theirs = theirs + layer(theirs).mean[0]
    ours = HiddenLayers(*(part[None] for part in deep.arrays(2.0))).apply(2 * predicted[:, None])[:, 0] / 2
    np.testing.assert_allclose(ours.reshape(-1, 12), theirs, atol=1e-6)
    assert np.abs(ours - truth[:, None]).mean() < 0.3 * np.abs(predicted - truth[:, None]).mean()
