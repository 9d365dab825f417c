import json
import re
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import shapely
from click.testing import CliRunner

from radiofix.cli.main import COMMANDS, main
from radiofix.simulator import START_MS, Crowd
from radiofix.site.site import read_site
from radiofix.tables import long_table


@pytest.fixture
def run(tmp_path, monkeypatch, small_survey, small_walks):
    monkeypatch.chdir(tmp_path)
    long_table(small_survey).write_csv("survey.csv")
    long_table(small_walks).write_parquet("walks.parquet")
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_train_locate_evaluate_and_compare(run, tmp_path, small_site, small_walks):
    trained = run("train", "survey.csv", "--out", "model", "--model", "knn", "--set", "neighbours=5")
    assert "Expect a mean error of" in trained.stdout
    assert json.loads((tmp_path / "model/model.json").read_text())["options"]["neighbours"] == 5

    run("locate", "model", "walks.parquet", "--out", "fixes.csv", "--site", small_site)
    fixes = pl.read_csv("fixes.csv")
    assert fixes.columns == [
        "scan",
        "device",
        "time",
        "x",
        "y",
        "floor",
        "accuracy",
        "zone",
        "zone_probability",
    ]
    assert fixes["x"].count() == len(small_walks)

    scores = json.loads(run("evaluate", "model", "walks.parquet", "--json", "--errors", "errors.csv").stdout)
    assert scores["mean_error_m"] == pytest.approx(pl.read_csv("errors.csv")["error"].mean())
    assert not list(tmp_path.glob("*.html"))
    assert f"{scores['mean_error_m']:.2f}" in run("evaluate", "model", "walks.parquet").stdout
    report = (tmp_path / f"report-{scores['model']}.html").read_text()
    assert report.count('<svg class="drawing"') == 3
    assert "src=" not in report and "href=" not in report

    compared = run("compare", "survey.csv", "walks.parquet", "--model", "knn", "--errors", "all.parquet")
    assert "weighted 7-NN" in compared.stdout
    assert pl.read_parquet("all.parquet").group_by("model").len()["len"].to_list() == [len(small_walks)] * 7


def test_evaluate_with_a_site_counts_room_hits_and_says_where_to_survey(run, tmp_path, small_site):
    pl.read_csv("survey.csv").filter((pl.col("x") < 20) | (pl.col("floor") == 1)).write_csv("part.csv")
    run("train", "part.csv", "--out", "model", "--model", "knn")
    arguments = "evaluate", "model", "walks.parquet", "--site", small_site, "--report", "report.html"
    scores = json.loads(run(*arguments, "--json", "--errors", "errors.csv").stdout)
    errors, zones = pl.read_csv("errors.csv", infer_schema_length=None), read_site(small_site).zones
    hits = [
        (zone, floor) == (min(around, key=lambda each: each.polygon.area).name, true_floor)
        for true_floor, x, y, zone, floor in errors["true_floor", "true_x", "true_y", "zone", "floor"].rows()
        if (
            around := [
                z for z in zones if z.floor == str(true_floor) and z.polygon.covers(shapely.Point(x, y))
            ]
        )
    ]
    assert 0.4 < scores["room_hits"] == pytest.approx(sum(hits) / len(hits))
    report = (tmp_path / "report.html").read_text()
    assert report.count('href="data:image/') == report.count("href=") == 2
    assert re.search(
        r"<ol><li><b>Floor 2, [^<]*</b>[^<]*Survey here: the nearest survey point is \d+ m away", report
    )
    assert "Errors by room" in report and "The model is" in report and "Warning" not in report


def test_hindsight_and_odometers_in_a_table_each_lower_the_error(run, knn_folder, small_world):
    walks = Crowd(small_world, 6, walking=1, motion=True).between(START_MS, START_MS + 60_000)
    long_table(walks).write_csv("steps.csv")
    long_table(walks).drop("odometer_east", "odometer_north", "moving").write_csv("levels.csv")
    live_m, hindsight_m, steps_m = (
        json.loads(run("evaluate", knn_folder, *arguments.split(), "--json").stdout)["mean_error_m"]
        for arguments in ("levels.csv", "levels.csv --hindsight", "steps.csv")
    )
    assert max(hindsight_m, steps_m) < 0.95 * live_m
    run("locate", knn_folder, "levels.csv", "--hindsight", "--out", "fixes.csv")
    error_m = np.linalg.norm(pl.read_csv("fixes.csv")["x", "y"].to_numpy() - walks.xy, axis=1)
    assert error_m.mean() == pytest.approx(hindsight_m)


def test_a_test_that_is_the_survey_is_said_to_flatter(run, tmp_path):
    survey = pl.read_csv("survey.csv")
    survey.filter(pl.col("scan") % 5 > 0).write_csv("most.csv")
    survey.filter(pl.col("scan") % 5 == 0).write_csv("rest.csv")
    survey.drop("time", "device").write_csv("untimed.csv")
    run("train", "most.csv", "--out", "model", "--model", "knn")
    for test, share in (("most.csv", "100%"), ("rest.csv", "100%"), ("untimed.csv", "80%")):
        done = run("evaluate", "model", test, "--report", "report.html")
        assert "cannot tell whether the model is good" in done.stdout
        for text in (done.stderr, (tmp_path / "report.html").read_text()):
            assert f"Warning: {share} of the test's scans are in the survey" in text


def test_a_survey_labelled_by_room_trains_with_the_site(run, small_site):
    run("train", "survey.csv", "--out", "model", "--model", "knn")
    run("evaluate", "model", "survey.csv", "--site", small_site, "--json", "--errors", "rooms.csv")
    rooms = pl.read_csv("rooms.csv").with_row_index("scan").select("scan", room="true_zone")
    pl.read_csv("survey.csv").drop("x", "y").join(rooms, "scan").write_csv("by-room.csv")
    assert "--site" in run("train", "by-room.csv", "--out", "rooms", "--model", "knn").stderr
    run("train", "by-room.csv", "--out", "rooms", "--model", "knn", "--site", small_site)
    exact, by_room = (
        json.loads(run("evaluate", model, "walks.parquet", "--site", small_site, "--json").stdout)[
            "room_hits"
        ]
        for model in ("model", "rooms")
    )
    assert by_room > 0.8 * exact
    verdict = run("evaluate", "model", "by-room.csv", "--site", small_site).stdout.splitlines()[-1]
    assert "names the right room" in verdict and "mean error" not in verdict


def test_no_command_overwrites_an_input(run, tmp_path, knn_folder):
    (tmp_path / "assets.csv").write_text("id,name\nphone-1,pump\n")
    (tmp_path / "site.toml").write_text('version = 1\ndevices_file = "assets.csv"\n')
    shutil.copytree(knn_folder, "own")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    for arguments in (
        "locate own w*.parquet --out walks.parquet",
        "locate own walks.parquet --site site.toml --out assets.csv",
        "locate own walks.parquet --out own/survey.parquet",
        "evaluate own s*.csv --errors survey.csv",
        "compare s?rvey.csv --errors survey.csv",
        "train own/survey.parquet --out own",
        f"adapt {knn_folder} --resurvey own/survey.parquet --out own",
    ):
        assert "would be overwritten" in run(*arguments.split()).stderr
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*")}


def test_users_text_stays_text(run, tmp_path, small_walks):
    floors = {"1": "-1", "2": r"<script>$\x$"}
    table = long_table(small_walks).with_columns(
        pl.col("floor").replace(floors), device="=" + pl.col("device")
    )
    table.write_parquet("odd.parquet")
    run("train", "odd.parquet", "--out", "model", "--model", "knn")
    run("evaluate", "model", "odd.parquet", "--report", "report.html")
    assert "&lt;script&gt;" in (report := (tmp_path / "report.html").read_text())
    assert "<script>" not in report
    run("locate", "model", "odd.parquet", "--out", "fixes.csv")
    fixes = pl.read_csv("fixes.csv", infer_schema=False)
    assert fixes["device"].str.starts_with("'=phone").all()
    assert set(fixes["floor"]) == set(floors.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian survey.csv", "Did you mean train?"),
        ("run --history past", "Missing argument 'MODEL'"),
        ("train --out model", "nothing to train on"),
        ("train missing.csv --out model", "missing.csv"),
        ("train survey.csv --out survey.csv", "is a file"),
        ("train survey.csv --out model --model knn --kernel matern", "Its options: window"),
        ("train survey.csv --out model --model knn --window 0", ">= 1"),
        ("train survey.csv --out model --set out=elsewhere", "unknown field `out`"),
        ("train survey.csv --out model --column rssi", "ROLE=NAME"),
        ("locate . walks.parquet --out fixes.csv", "not a whole model folder"),
        ("locate MODEL walks.parquet --out walks.parquet", "would be overwritten"),
        ("locate MODEL walks.parquet --out fixes.txt", "must end in .csv or .parquet"),
        ("evaluate MODEL walks.parquet --report walks.parquet", "must end in .html"),
    ],
)
def test_a_mistake_gets_a_message(run, knn_folder, arguments, message):
    result = run(*(knn_folder if word == "MODEL" else word for word in arguments.split()))
    assert result.exit_code != 0
    assert message in result.stderr


def test_help_lists_every_command_and_imports_nothing_slow():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "radiofix", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(f"\n  {command} " in done.stdout for command in COMMANDS)
    assert "...\n" not in done.stdout.partition("Commands:")[2]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "torch", "polars", "aiohttp", "faust", "redis"}


@pytest.mark.parametrize(
    "moment",
    [
        "sys.addaudithook(lambda event, given: event == 'import' and given[0] == 'click' and interrupt())",
        "import radiofix.cli.main as cli; cli.main = lambda **_: ctypes.CFUNCTYPE(None)(interrupt)()",
    ],
    ids=["among the first imports", "in a callback from C"],
)
def test_ctrl_c_ends_a_command_with_no_traceback(moment):
    program = f"""
import ctypes, sys
def interrupt():
    raise KeyboardInterrupt
{moment}
from radiofix.__main__ import main
main()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "\nAborted!\n")
