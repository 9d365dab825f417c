"""The example package, installed as a user would, and packages that are missing or broken."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import radiofix
from radiofix.models.estimator import Training
from radiofix.models.kinds import estimator_type
from radiofix.models.knn import Knn
from radiofix.models.model import fit_model
from radiofix.tables import long_table

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    options = ["--no-build-isolation", "--no-deps", "--no-index", "--quiet", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, ROOT / "examples/plugin"], check=True)
    return folder


@pytest.fixture
def installed(target, monkeypatch):
    monkeypatch.syspath_prepend(target)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (target, ROOT))))


@pytest.fixture
def folder(installed, small_survey, tmp_path):
    radiofix.train(long_table(small_survey), tmp_path / "centroid", model="centroid", falloff_db=12)
    return tmp_path / "centroid"


def test_its_model_is_compared_with_ours(installed, small_survey, small_walks):
    tables = long_table(small_survey), long_table(small_walks)
    ours, theirs, *_ = radiofix.compare(*tables, models=["knn", "centroid"])
    assert theirs.name == "centroid"
    assert ours.mean_error_m < theirs.mean_error_m < 5
    assert theirs.coverage > 0.75


def test_its_model_runs_in_the_worker(folder, rig):
    worker = rig.start(folder=folder).wait_ready()
    rig.send(1)
    key = rig.keys.position(rig.devices[0])
    fix = json.loads(worker.child.wait_until(lambda: rig.redis.get(key), "a fix"))
    heard = json.loads(rig.messages[0])["rssi"]
    offline = radiofix.locate(folder, pl.DataFrame({"scan": 0, "ap": [*heard], "rssi": [*heard.values()]}))
    assert (fix["x"], fix["y"]) == pytest.approx(offline["x", "y"].row(0), abs=0.011)


def test_a_folder_names_the_model_that_is_missing(folder, target):
    sys.path.remove(str(target))
    with pytest.raises(radiofix.RadiofixError, match=r"no model called 'centroid'\. Install the package"):
        radiofix.load(folder)


def test_a_class_goes_by_its_installed_name_and_is_not_saved_without_one(installed, small_survey, tmp_path):
    class Mine(Knn):
        pass

    assert fit_model(small_survey, estimator_type("centroid"), {}, Training()).kind == "centroid"
    with pytest.raises(radiofix.RadiofixError, match="To save a Mine model"):
        radiofix.save(fit_model(small_survey, Mine, {}, Training()), tmp_path / "mine")


def test_a_broken_package_is_named_and_cannot_take_our_names(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[radiofix.models]\nknn = gone:X\nlost = gone:X\nodd = json:loads")
    monkeypatch.syspath_prepend(tmp_path)
    assert estimator_type("knn") is Knn
    for kind in ("lost", "odd"):
        with pytest.raises(radiofix.RadiofixError, match=f"The {kind} model .* is broken"):
            estimator_type(kind)
