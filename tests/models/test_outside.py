"""A scan from outside the site gives no fix, whatever the model, and a poor one from inside still does."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import radiofix
from radiofix.offline.locating import locate_scans
from radiofix.tables import long_table


@pytest.fixture(scope="module", params=["radio-map", "knn"])
def model(request, small_survey):
    return radiofix.train(long_table(small_survey), model=request.param)


def has_fix(model, readings):
    scan = pl.DataFrame({"scan": 0, "ap": list(readings), "rssi": list(readings.values())})
    return radiofix.locate(model, scan)["x"].count() == 1


def test_faint_readings_alone_give_no_fix(model):
    assert not has_fix(model, dict.fromkeys(model.aps[:4], -90))
    assert has_fix(model, dict.fromkeys(model.aps[:4], -90) | {model.aps[4]: -60})


def test_one_known_ap_among_strangers_gives_no_fix(model):
    strangers = {f"cafe-{number}": -55 for number in range(20)}
    assert not has_fix(model, strangers | {model.aps[0]: -70})
    assert has_fix(model, strangers | dict.fromkeys(model.aps[:5], -70))


def test_a_weak_phone_that_misses_aps_is_still_inside(model, small_walks):
    scans = small_walks.scans
    weak = replace(scans, rssi_dbm=scans.rssi_dbm - 6).keeping(
        np.random.default_rng(0).random(len(scans.ap)) > 0.3
    )
    assert locate_scans(model, weak, track=False).counts["outside"] < 0.01 * len(scans)
