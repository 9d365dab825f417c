import numpy as np
from click.testing import CliRunner

from radiofix.cli.main import main
from radiofix.offline.reproduce import cnn_gpr, dgpr
from radiofix.offline.reproduce.results import Experiment, plot
from radiofix.signals.windows import survey_windows
from radiofix.tables import read_survey


def test_without_the_library_it_says_where_to_get_it():
    result = CliRunner().invoke(main, ["reproduce", "cnn-gpr"])
    assert result.exit_code == 1
    assert "10.5281/zenodo.1066041" in result.output


def test_the_protocol_has_the_paper_s_counts(shared_data):
    everything = read_survey(shared_data / "originals" / "uji-library.tar.xz" / "*" / "t??0[1-4]")
    sets = cnn_gpr._sets(everything.take(np.flatnonzero(everything.floor == 0)))
    assert [len(each) for each in sets] == [24 * 256, 24 * 256, 82 * 256]
    assert not {*map(tuple, sets[0].xy)} & {*map(tuple, sets[2].xy)}


def test_the_simulated_room_has_the_paper_s_counts_and_fingerprinting_works_in_it():
    trial = dgpr._simulated(0)
    windows, truth = trial.windows()
    assert len(trial.survey) == 800 * 15
    assert (windows.stop - windows.start).tolist() == [5] * 800
    assert np.linalg.norm(dgpr._fingerprinting(trial.survey, windows, "mean", 9) - truth, axis=1).mean() < 2
    crowded = survey_windows(trial.test(2.0), trial.window)
    assert crowded.rssi_dbm.mean() < windows.rssi_dbm.mean() - 5


def test_a_table_gives_the_mean_over_seeds_beside_the_paper(tmp_path):
    experiment = Experiment(
        "Trial", {"largest": np.max, "within 3 m": lambda e: np.mean(e <= 3)}, {"ours": "9.9"}
    )
    experiment.add("Room", "ours", np.array([[3.0, 4.0], [0.0, 1.0]]))
    experiment.add("Room", "ours", np.array([[0.0, 2.0], [0.0, 1.0]]))
    assert "| ours | 9.9 | 3.50 / 75% |" in experiment.markdown()
    plot([experiment], tmp_path / "errors.png")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")
