import json
import re
import signal
from itertools import pairwise

import numpy as np
import pytest

from radiofix.errors import RadiofixError
from radiofix.signals.wire import ScanDecoder
from radiofix.site.site import Site, read_site
from radiofix.tables import read_survey
from radiofix.web.survey.coverage import coverage
from radiofix.web.survey.journal import open_journal
from radiofix.web.survey.recorder import Recorder, Spot
from tests.web.support import request

NOW = 1_767_225_600_000
HERE, THERE, BEYOND = Spot("1", 0, 0), Spot("1", 10, 0), Spot("1", 10, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "survey.jsonl"


@pytest.fixture
def recorder(path):
    with open_journal(path) as journal:
        yield Recorder(journal)


def at(second):
    return NOW + round(1000 * second)


def hear(recorder, *seconds, arriving=None, device="me", clock_s=0, rssi=(("=AP()", -60.5),)):
    """Scans taken at these seconds. They arrive at once, or together at `arriving`."""
    for batch in [seconds] if arriving else [[second] for second in seconds]:
        messages = [
            json.dumps({"device": device, "time": at(s + clock_s), "rssi": dict(rssi)}).encode()
            for s in batch
        ]
        now_ms = at(arriving or batch[0])
        recorder.hear(ScanDecoder().decode(messages, np.full(len(batch), now_ms), now_ms).scans, now_ms)


def places(path):
    return [(row["x"], row["y"]) for row in map(json.loads, path.read_text().splitlines())]


def test_a_stand_takes_only_its_own_devices_scans_of_its_own_time(recorder, path):
    hear(recorder, 0)
    recorder.stand("me", Spot("east/3", 2, 3), 5, at(1))
    hear(recorder, 2, device="passer-by")
    hear(recorder, 2.5, rssi=())
    hear(recorder, 0.5, 3, 4, 6.5, arriving=7)  # a phone that uploads in bursts
    survey = read_survey(path)
    assert survey.scans.time_ms.tolist() == [at(3), at(4)]
    assert (survey.xy.tolist(), survey.floors) == ([[2, 3], [2, 3]], ("east/3",))
    assert (list(survey.scans.aps), survey.scans.rssi_dbm.tolist()) == (["=AP()"], [-60.5, -60.5])


@pytest.mark.parametrize("clock_s", [0, -3600, 4])
def test_a_walk_is_spread_along_its_legs_whatever_the_devices_clock(recorder, path, clock_s):
    recorder.walk("me", HERE, at(0))
    hear(recorder, 1, 5, clock_s=clock_s)
    recorder.walk("me", THERE, at(10))
    hear(recorder, 9, 11, arriving=11, clock_s=clock_s)
    recorder.walk("me", BEYOND, at(14))
    hear(recorder, 15, clock_s=clock_s)
    recorder.stop(at(16))  # the last leg arrived nowhere
    hear(recorder, 17, clock_s=clock_s)
    assert places(path) == [(1, 0), (5, 0), (9, 0), (10, 1)]


def test_no_leg_joins_two_floors(recorder, path):
    recorder.walk("me", HERE, at(0))
    hear(recorder, 1)
    recorder.walk("me", Spot("2", 5, 5), at(2))
    assert places(path) == []


def test_undo_goes_back_a_take_at_a_time_and_across_runs(path):
    with open_journal(path) as journal:
        recorder = Recorder(journal)
        for second, spot in ((0, HERE), (10, THERE), (20, BEYOND)):
            recorder.stand("me", spot, 5, at(second))
            hear(recorder, second + 1, second + 2)
        assert recorder.undo(at(23)) == 2
        hear(recorder, 24)
        recorder.walk("me", HERE, at(30))
        hear(recorder, 31)
        assert recorder.undo(at(32)) == 1
        with pytest.raises(RadiofixError, match="Another `radiofix survey`"), open_journal(path):
            pass
    assert places(path) == [(0, 0), (0, 0), (10, 0), (10, 0)]
    with open_journal(path) as journal:
        assert [Recorder(journal).undo(at(40)) for _ in range(3)] == [2, 2, 0]
    assert path.read_bytes() == b""


def test_a_file_cut_anywhere_keeps_its_whole_lines(path):
    with open_journal(path) as journal:
        recorder = Recorder(journal)
        recorder.stand("é", HERE, 5, at(0))
        hear(recorder, 1, 2, device="é")
    whole = path.read_bytes()
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        with open_journal(path) as journal:
            assert journal.scans == whole[: size + 1].count(b"\n")
        assert path.read_bytes() == b"".join(whole.splitlines(keepends=True)[: journal.scans])


@pytest.mark.parametrize(
    "content", [b"notes", b'{"device": "a", "rssi": {}}', b'{"take":1\n{}\n', b'{"take":1}\r{"take":2}']
)
def test_another_file_is_left_alone(path, content):
    path.write_bytes(content)
    with pytest.raises(RadiofixError, match="Line 1 of"), open_journal(path):
        pass
    assert path.read_bytes() == content


def test_coverage_shows_what_is_thin(recorder, site_file):
    for start, (x, y) in enumerate([(2.5, 2.5), (7.5, 2.5), (2.5, 7.5), (7.5, 7.5)]):
        recorder.stand("me", Spot("1", x, y), 9, at(10 * start))
        hear(recorder, *np.arange(5) + 10 * start)
    recorder.stand("me", Spot("1", 20, 15), 9, at(50))
    hear(recorder, *np.arange(50, 51, 0.1))  # ten packets in one second are one sample
    covered = coverage(recorder.journal, read_site(site_file), "1")
    levels = dict(zip(map(tuple, covered.xy.tolist()), covered.level.tolist(), strict=True))
    assert [levels[cell] for cell in ((5.5, 5.5), (20.5, 15.5), (30.5, 5.5))] == [2, 1, 0]
    assert (covered.zones["ward"], covered.gap) == (1, (39.5, 0.5))
    assert covered.zones["<b>store</b>"] < 0.05
    assert coverage(recorder.journal, read_site(site_file), "2").good_share == 0
    assert len(coverage(recorder.journal, Site(), "2").xy) == 0


def test_from_the_command_line_and_through_a_crash(settings, cli, site_file, path):
    def survey(*arguments, **options):
        return cli.run("survey", path, "--site", site_file, *arguments, settings=settings, **options)

    cli.start(
        "simulate", "--phones", 0, "--stand", "aa:bb:cc:dd:ee:01", 3, 4, 1, "--period", 0.1, settings=settings
    ).wait_for("Sending")
    me = ("--device", "pump 12", "--floor", 1)
    standing = cli.start(
        "survey", path, "--site", site_file, *me, "--at", "3,4", "--seconds", 500, settings=settings
    )
    standing.wait_for("scans: ")
    standing.stop(signal.SIGKILL)
    shown = int(re.findall(r"scans: (\d+)", standing.output())[-1])
    stood = places(path)
    assert (len(stood) >= shown, set(stood)) == (True, {(3, 4)})

    assert "Floor 2: not surveyed" in survey(*me, "--at", "0,1", "--to", "10,1", "--seconds", 2).stdout
    walked = [x for x, _ in places(path)[len(stood) :]]
    assert len(walked) > 2
    assert all(0 <= before <= after <= 10 for before, after in pairwise(walked))
    assert f"Removed {len(walked)} scans" in survey("--undo").stdout
    assert places(path) == stood

    for arguments, cause in (
        (("--device", "me", "--at", "1,1"), "Name the floor: 1, 2"),
        ((*me, "--at", "1,5,2,5"), "X,Y"),
        (("--device", "typo", "--floor", 1, "--at", "1,1", "--seconds", 0.5), "No scan of typo"),
    ):
        assert cause in survey(*arguments, check=False).stderr


def test_the_pages_server_checks_what_it_is_sent(settings, cli, site_file, path):
    server = cli.start("survey", path, "--site", site_file, "--port", 0, settings=settings)
    server.wait_for("Ctrl-C")
    url = re.search(r"http://\S+", server.output())[0]
    click = {"device": "me", "floor": "1", "x": 1, "y": 2}
    for wrong in ({"floor": "9"}, {"x": "left"}, {"seconds": 0}, {"device": ""}):
        assert request(url, "/survey/stand", "POST", json.dumps(click | wrong))[0] == 400
    assert request(url, "/survey/undo", "POST", Origin="https://other.example")[0] == 403
    assert request(url, "/survey/walk", "POST", json.dumps(click))[0] == 200
    assert request(url, "/survey/state")[1]["recording"]["walking"]
    assert server.stop(signal.SIGINT) == 0
