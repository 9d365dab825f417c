from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import radiofix
from radiofix.models.knn import Knn
from radiofix.offline.baselines import Baselines, levels
from radiofix.signals.geo import GeoFrame
from radiofix.tables import long_table, read_survey

FIX = ["x", "y", "floor", "accuracy"]


@pytest.fixture(scope="module")
def walks(small_walks):
    return long_table(small_walks)


@pytest.fixture(scope="module")
def located(knn_folder, walks):
    return radiofix.locate(knn_folder, walks)


def test_locate_gives_a_row_per_scan_in_input_order_however_they_are_shuffled(knn_folder, walks, located):
    assert located.columns == ["scan", "device", "time", *FIX]
    shuffled = walks.sort(pl.col("scan").hash(1), maintain_order=True)
    again = radiofix.locate(knn_folder, shuffled.to_pandas())
    assert again["scan"].to_list() == shuffled["scan"].unique(maintain_order=True).to_list()
    assert_frame_equal(again.sort("scan"), located)


def test_locate_never_looks_ahead(knn_folder, walks, located):
    assert_frame_equal(radiofix.locate(knn_folder, walks.filter(pl.col("scan") < 500)), located.head(500))


def test_a_long_file_gives_the_fixes_of_its_parts(knn_folder, walks, located):
    copies = [
        walks.with_columns(pl.col("scan") + 10_000 * copy, pl.col("device") + f"-{copy}") for copy in range(5)
    ]
    assert_frame_equal(
        radiofix.locate(knn_folder, pl.concat(copies)).select(FIX), pl.concat([located[FIX]] * 5)
    )


def test_without_tracking_or_devices_each_scan_stands_alone(knn_folder, walks):
    alone = radiofix.locate(knn_folder, walks, track=False)[FIX]
    assert_frame_equal(alone, radiofix.locate(knn_folder, walks.drop("device", "time"))[FIX])
    assert_frame_equal(alone[700], radiofix.locate(knn_folder, walks.filter(scan=700))[FIX])


def test_a_scan_of_nothing_known_shows_the_last_fix_until_that_expires(knn_folder, walks):
    good = walks.filter(scan=0).select("scan", "device", pl.col("time").dt.epoch("ms"), "ap", "rssi")
    useless = [
        good.head(1).with_columns(pl.col("scan") + number, pl.col("time") + after_ms, ap=pl.lit("stranger"))
        for number, after_ms in ((1, -1000), (2, 1000), (3, 300_000))
    ]
    fixes = radiofix.locate(knn_folder, pl.concat([good, *useless]))
    assert fixes["x"].to_list() == [fixes["x"][0], None, fixes["x"][0], None]


def test_evaluate_scores_what_locate_gives(knn_folder, walks, located, small_walks):
    result = radiofix.evaluate(knn_folder, walks)
    error_m = np.linalg.norm(located["x", "y"].to_numpy() - small_walks.xy, axis=1)
    assert result.mean_error_m == pytest.approx(error_m.mean())
    assert result.coverage == pytest.approx(np.mean(error_m <= located["accuracy"].to_numpy()))
    true_floors = np.array(small_walks.floors)[small_walks.floor]
    assert result.floor_hits == pytest.approx(np.mean(located["floor"].to_numpy() == true_floors))


def test_a_scan_with_no_fix_is_scored_at_the_surveys_centre(knn_folder, small_survey):
    test, said = pl.DataFrame({"ap": ["stranger"], "rssi": [-50], "x": [0], "y": [0], "floor": [1]}), []
    result = radiofix.evaluate(knn_folder, test, say=said.append)
    assert said[-1].startswith("None of these APs (stranger) is in the survey")
    assert "no fix for 1 of 1" in repr(result)
    assert result.mean_error_m == pytest.approx(np.linalg.norm(small_survey.xy.mean(axis=0)))
    assert (result.scans_without_fix, result.floor_hits, result.coverage) == (1, 0, None)


@pytest.mark.parametrize("floor", [None, "L" + pl.col("floor")])
def test_floors_that_the_survey_does_not_know_are_not_scored(knn_folder, walks, floor):
    said = []
    result = radiofix.evaluate(knn_folder, walks.head(200).with_columns(floor=floor), say=said.append)
    assert (result.floor_hits, result.cells()["Floor"]) == (None, "")
    assert said[-1].startswith("Floors are not scored")


@pytest.mark.parametrize("gain_db", [20, -20, 0])
def test_locate_names_a_receiver_on_another_scale_and_no_other(knn_folder, small_world, walks, gain_db):
    ap, said = small_world.aps[1], []
    radiofix.locate(
        knn_folder, walks.with_columns(pl.col("rssi") + gain_db * (pl.col("ap") == ap)), say=said.append
    )
    named = [(line.split("'")[1], "louder" in line) for line in said if "than surveyed" in line]
    assert named == [(ap, gain_db > 0)] * (gain_db != 0)


def test_a_model_folder_may_be_given_from_home(knn_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = radiofix.load(knn_folder)
    radiofix.save(model, "~/model")
    assert radiofix.load("~/model").id == radiofix.load(tmp_path / "model").id == model.id


def test_a_survey_in_degrees_has_errors_in_metres_and_fixes_in_both(small_survey, walks, knn_folder, located):
    frame = GeoFrame(61.45, 23.85)

    def in_degrees(table):
        lat, lon = frame.to_degrees(table["x", "y"].to_numpy())
        return table.drop("x", "y").with_columns(latitude=lat, longitude=lon)

    model = radiofix.train(in_degrees(long_table(small_survey)), model="knn")
    fixes = radiofix.locate(model, walks)
    back = frame.to_metres(fixes["lat"].to_numpy(), fixes["lon"].to_numpy())
    np.testing.assert_allclose(back, located["x", "y"].to_numpy(), atol=0.01)
    in_metres = radiofix.evaluate(knn_folder, walks).mean_error_m
    assert radiofix.evaluate(model, in_degrees(walks)).mean_error_m == pytest.approx(in_metres, abs=0.01)
    with pytest.raises(radiofix.RadiofixError, match="in degrees"):
        radiofix.evaluate(knn_folder, in_degrees(walks))
    with pytest.raises(radiofix.RadiofixError, match="in degrees"):
        radiofix.evaluate(model, walks)


def test_compare_holds_out_whole_points(small_survey):
    results = radiofix.compare(long_table(small_survey), models="knn")
    assert [each.name for each in results][:3] == ["knn", "1-NN", "9-NN"]
    held_out = results[0].errors.group_by("true_x", "true_y", "true_floor").len()
    assert held_out["len"].to_list() == [5] * 20
    assert results[1].errors["error"].min() > 0


def test_compare_takes_scikit_learn_regressors(small_survey, walks):
    from sklearn.neighbors import KNeighborsRegressor
    from sklearn.svm import SVR

    results = radiofix.compare(long_table(small_survey), walks, models=[KNeighborsRegressor(9), SVR])
    error_m = {each.name: each.mean_error_m for each in results}
    assert error_m["KNeighborsRegressor(n_neighbors=9)"] == pytest.approx(error_m["9-NN"], abs=0.01)
    assert error_m["SVR()"] < 2 * error_m["9-NN"]


def test_train_compare_and_adapt_take_a_model_class(small_survey, walks):
    class Mine(Knn):
        pass

    model = radiofix.train(long_table(small_survey), model=Mine, neighbours=5)
    assert radiofix.adapt(model, renamed={model.aps[0]: "hall"}).model.kind == model.kind == "Mine"
    assert radiofix.compare(long_table(small_survey), walks.head(99), models=Mine)[0].name == "Mine"


def test_dir_lists_the_api():
    assert {"adapt", "compare", "evaluate", "load", "locate", "save", "train"} <= set(dir(radiofix))
    assert all(getattr(radiofix, name) for name in dir(radiofix))


def test_the_plain_baseline_agrees_with_scikit_learn(small_survey, small_walks):
    from sklearn.neighbors import KNeighborsRegressor

    baselines = Baselines.of(small_survey, small_walks)
    peer = KNeighborsRegressor(9).fit(
        levels(baselines.fingerprints).toarray(), small_survey.xy[baselines.rows]
    )
    error_m = np.linalg.norm(peer.predict(levels(baselines.queries).toarray()) - small_walks.xy, axis=1)
    assert baselines.plain(9).mean_error_m == pytest.approx(error_m.mean(), abs=0.01)


def test_the_plain_baseline_gives_the_known_figure_on_the_library(shared_data):
    survey, test = (read_survey(shared_data / f"sites/library/{name}.parquet") for name in ("survey", "test"))
    assert Baselines.of(survey, test).plain(9).mean_error_m == pytest.approx(2.46, abs=0.01)


def test_the_baseline_does_not_blend_scans_that_name_no_device(small_survey, small_walks):
    unnamed = replace(small_walks.scans, device=np.full(len(small_walks), "", object))
    named_m, unnamed_m = (
        Baselines.of(small_survey, test).plain(9).mean_error_m
        for test in (small_walks, replace(small_walks, scans=unnamed))
    )
    assert unnamed_m == pytest.approx(named_m, rel=0.05)
