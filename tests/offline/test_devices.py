"""Tables that name no device, or one id for several."""

import numpy as np
import polars as pl
import pytest

import radiofix
from radiofix.tables import long_table

FIX = ["x", "y", "floor", "accuracy"]


def packets(table):
    """Each reading as a scan of its own, 50 ms after the one before."""
    later = pl.duration(milliseconds=50 * pl.int_range(pl.len()).over("scan"))
    return table.with_columns(pl.col("time") + later).drop("scan")


def test_one_tags_packets_are_followed_with_no_device_column(small_survey, small_walks):
    model, said = radiofix.train(packets(long_table(small_survey)), model="knn"), []
    walk = packets(long_table(small_walks).filter(device="phone-1"))
    named, unnamed = (
        radiofix.locate(model, walk),
        radiofix.locate(model, walk.drop("device"), say=said.append),
    )
    assert unnamed[FIX].equals(named[FIX]) and unnamed["device"].is_null().all()
    assert "followed as one device's" in str(said)
    assert radiofix.evaluate(model, walk.drop("device")).summary() == radiofix.evaluate(model, walk).summary()
    ignored = radiofix.locate(model, walk, columns={"device": ""})
    assert ignored[FIX].equals(radiofix.locate(model, walk, track=False)[FIX])


@pytest.mark.parametrize("name", ["Pixel 7", None])
@pytest.mark.parametrize("devices", [2, 20])
def test_devices_that_share_an_id_or_have_none_are_not_tracked_as_one(knn_folder, small_walks, name, devices):
    walks = long_table(small_walks).filter(pl.col("device").is_in([f"phone-{n + 1}" for n in range(devices)]))
    shared, said = walks.with_columns(device=pl.lit(name, pl.String)), []
    fixes = radiofix.locate(knn_folder, shared, say=said.append)
    assert fixes[FIX].equals(radiofix.locate(knn_folder, walks, track=False)[FIX])
    assert set(fixes["device"]) == {name}
    assert "--column device=NAME" in str(said)
    untracked_m = radiofix.evaluate(knn_folder, walks, track=False).mean_error_m
    assert radiofix.evaluate(knn_folder, shared).mean_error_m == untracked_m


@pytest.mark.parametrize("x", [50 * np.sin(np.arange(100) / 7), np.arange(100) // 5 % 2 * 30])
def test_a_fast_vehicle_and_a_surveyor_with_made_up_times_are_each_one_device(knn_folder, x):
    table, said = pl.DataFrame({"device": "truck", "time_s": range(100), "x": x, "y": 0, "ap1": -60}), []
    radiofix.evaluate(knn_folder, table, say=said.append)
    assert "jump" not in str(said)
