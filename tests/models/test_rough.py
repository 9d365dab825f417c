"""Rough models, on a simulated office whose radio differs from the textbook's."""

from dataclasses import replace

import numpy as np
import pytest

import radiofix
from radiofix.errors import RadiofixError
from radiofix.models.estimator import Training
from radiofix.models.model import parse_options
from radiofix.models.pathloss import PathLoss
from radiofix.models.rough import fit_rough
from radiofix.offline.scoring import score_model
from radiofix.signals.geo import GeoFrame
from radiofix.simulator import START_MS, Crowd
from radiofix.site.placement import Placement
from radiofix.site.site import Ap, Site, read_site


def rough(site, survey=None, kind="radio-map"):
    return fit_rough(site, survey, kind, parse_options(kind, {}), Training())


@pytest.fixture(scope="module")
def site(small_site):
    return read_site(small_site)


@pytest.fixture(scope="module")
def west(small_survey):
    return small_survey.take(np.flatnonzero(small_survey.xy[:, 0] < 10))


def test_the_command_makes_a_rough_model_that_says_so_and_has_an_honest_circle(
    small_site, small_walks, cli, tmp_path
):
    assert (
        "rough model"
        in cli.run("train", "--site", small_site, "--out", "model", "--model", "radio-map").stdout
    )
    model = radiofix.load(tmp_path / "model")
    assert model.rough
    assert model.expected is None
    score = score_model(model, small_walks)
    assert score.mean_error_m < 4
    assert score.floor_hits > 0.9
    assert score.coverage > 0.88


def test_a_survey_replaces_the_guesses_where_it_reaches_and_improves_the_rest(
    site, west, small_survey, small_walks
):
    bare, blended, whole = (rough(site, survey) for survey in (None, west, small_survey))
    assert (bare.rough, blended.rough, whole.rough) == (True, True, False)
    assert blended.survey.xy[-blended.synthetic :, 0].min() > 12
    east = small_walks.take(np.flatnonzero(small_walks.xy[:, 0] > 18))
    for test in (small_walks, east):
        bare_m, blended_m, whole_m = (
            score_model(model, test).mean_error_m for model in (bare, blended, whole)
        )
        assert bare_m > blended_m > whole_m


def test_a_survey_in_degrees_is_laid_on_the_floor(site, west, small_walks):
    earth, frame = Placement(GeoFrame(48.1, 11.5), 30, False), GeoFrame(48.1001, 11.5002)
    in_degrees = replace(west, xy=frame.to_metres(*earth.to_degrees(west.xy)), frame=frame)
    with pytest.raises(RadiofixError, match="`earth`"):
        rough(site, in_degrees, "knn")
    placed = replace(
        site, floors={label: replace(floor, earth=earth) for label, floor in site.floors.items()}
    )
    assert rough(placed, in_degrees, "knn").survey.xy[: len(west)] == pytest.approx(west.xy, abs=0.01)


def test_adapting_keeps_a_model_rough(site, small_world):
    old = rough(site, kind="knn")
    scans = Crowd(small_world.without(small_world.aps[:1]), 40).between(START_MS, START_MS + 120_000).scans
    new = radiofix.adapt(old, scans).model
    assert small_world.aps[0] not in new.aps
    assert (new.synthetic, new.extra_error_m) == (len(new.survey), old.extra_error_m)


def test_mismatches_are_named(site, west):
    with pytest.raises(RadiofixError, match="at least 3 APs"):
        rough(Site(aps={name: Ap(name, name, "0", (float(name == "a"), 0.0)) for name in "abcd"}))
    with pytest.raises(RadiofixError, match="same labels"):
        rough(site, replace(west, floors=("ground", "first")))
    with pytest.raises(RadiofixError, match="Check their ids"):
        rough(site, replace(west, scans=replace(west.scans, aps=[f"x{ap}" for ap in west.scans.aps])))


@pytest.mark.parametrize("kind", ["radio-map", "knn"])
def test_three_aps_in_a_corridor_are_enough(kind):
    model = rough(
        Site(aps={str(x): Ap(str(x), str(x), "0", (float(x), 5.0)) for x in (0, 10, 20)}), kind=kind
    )
    assert np.ptp(model.survey.xy[:, 0]) >= 20


def test_the_path_loss_is_recovered_though_faint_readings_are_lost():
    rng = np.random.default_rng(0)
    distance_m, floors_apart = rng.uniform(1, 60, 4000), rng.integers(0, 2, 4000)
    true_dbm = -41 - 32 * np.log10(distance_m) - 11 * floors_apart
    level_dbm = true_dbm + rng.normal(0, 4, 4000)
    heard = level_dbm > -90
    ap = np.zeros(heard.sum(), np.int32)
    loss = PathLoss.fit(ap, distance_m[heard], floors_apart[heard], level_dbm[heard], 1, -90)
    audible = true_dbm > -85
    fitted_dbm = loss.mean_dbm(np.zeros(4000, int), distance_m, floors_apart)
    assert np.abs(fitted_dbm - true_dbm)[audible].mean() < 0.7
    assert loss.scatter_db == pytest.approx(4, abs=0.4)
