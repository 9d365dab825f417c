import json
import subprocess
import sys

import polars as pl
import pytest
from click.testing import CliRunner

from radiofix.cli.main import COMMANDS, main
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
    assert fixes.columns == ["scan", "device", "time", "x", "y", "floor", "accuracy", "zone"]
    assert fixes["x"].count() == len(small_walks)

    scores = json.loads(run("evaluate", "model", "walks.parquet", "--json", "--errors", "errors.csv").stdout)
    assert scores["mean_error_m"] == pytest.approx(pl.read_csv("errors.csv")["error"].mean())
    assert not list(tmp_path.glob("*.html"))
    assert f"{scores['mean_error_m']:.2f}" in run("evaluate", "model", "walks.parquet").stdout
    report = (tmp_path / f"report-{scores['model']}.html").read_text()
    assert report.count('src="data:image/png') == report.count("src=") == 2

    compared = run("compare", "survey.csv", "walks.parquet", "--model", "knn", "--errors", "all.parquet")
    assert "weighted 7-NN" in compared.stdout
    assert pl.read_parquet("all.parquet").group_by("model").len()["len"].to_list() == [len(small_walks)] * 7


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
        ("train --out model", "nothing to train on"),
        ("train missing.csv --out model", "missing.csv"),
        ("train survey.csv --out survey.csv", "is a file"),
        ("train survey.csv --out model --model knn --kernel matern", "Its options: neighbours"),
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
