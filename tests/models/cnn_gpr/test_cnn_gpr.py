import subprocess
import sys

import numpy as np
import pytest
import torch

import radiofix
from radiofix.models.estimator import Training
from radiofix.models.model import fit_model
from radiofix.models.validation import errors_m
from radiofix.signals.windows import survey_windows
from radiofix.simulator import grid_survey, paper_room

TINY = {"epochs": 1, "folds": 0, "widths": (4, 4, 4), "inducing": 20}


def test_a_longer_window_steadies_a_parked_device():
    room = paper_room(noise_db=4)  # its only error is noise, which averages out
    options = {"window": 4, "walking": 0, "epochs": 10, "folds": 0, "widths": (48, 48, 48), "kernel": "none"}
    model = fit_model(grid_survey(room), "cnn-gpr", options, Training())
    days = [grid_survey(room, 2.3, scans=4, seed=seed) for seed in (1, 2)]
    first, second = (model.estimate(survey_windows(day, model.window)) for day in days)
    # One row for each place, with windows of one to four scans.
    jitter_m = np.linalg.norm(first.xy - second.xy, axis=-1).reshape(-1, 4).mean(axis=0)
    error_m = errors_m(first, days[0])[0].reshape(-1, 4).mean(axis=0)
    assert model.estimator.network.side == 2
    assert jitter_m[3] < 0.7 * jitter_m[0]  # a perfect average of four would halve it
    assert error_m[3] < error_m[0]


def test_the_gp_repairs_a_poor_network(small_world, small_survey):
    test, mean_m = grid_survey(small_world, 2.3, scans=1, seed=1), {}
    for kernel in ("none", "periodic"):
        options = {"epochs": 3, "folds": 1, "widths": (16, 16, 16), "kernel": kernel, "inducing": 100}
        model = fit_model(small_survey, "cnn-gpr", options, Training())
        mean_m[kernel] = errors_m(model.estimate(survey_windows(test, model.window)), test)[0].mean()
    assert mean_m["periodic"] < 0.7 * mean_m["none"]


def test_the_paper_preset_trains_and_is_served_without_torch(small_survey, tmp_path):
    corner = small_survey.take(np.arange(30))
    model = fit_model(corner, "cnn-gpr", TINY | {"preset": "paper"}, Training())
    assert model.window.scans == 256
    radiofix.save(model, tmp_path)
    program = (
        "import sys, radiofix, radiofix.models.dgpr; from radiofix.signals.windows import survey_windows;"
        "model = radiofix.load(sys.argv[1]);"
        "found = model.estimate(survey_windows(model.survey, model.window));"
        "print(len(found.xy), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "30 False\n"


@pytest.mark.parametrize(("kind", "options"), [("cnn-gpr", TINY), ("dgpr", {"depth": 2})])
def test_training_leaves_torch_as_it_was(kind, options, small_survey):
    state = torch.get_rng_state()
    with torch.no_grad():
        fit_model(small_survey.take(np.arange(30)), kind, options, Training())
        assert not torch.is_grad_enabled()
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "CUDA devices"), ("gpu", "cpu, cuda or cuda:N")])
def test_a_device_that_is_not_there_is_named(device, message, small_survey):
    with pytest.raises(radiofix.RadiofixError, match=message):
        fit_model(small_survey, "cnn-gpr", TINY, Training(device=device))
