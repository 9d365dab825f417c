import json
from dataclasses import replace

import numpy as np
import pytest

from radiofix.kafka.replay import PAUSE_MS, Schedule
from radiofix.service.clock import now_ms
from radiofix.signals.scans import NO_TIME
from radiofix.tables import long_table, read_scans
from tests.support import read_topic


@pytest.fixture
def recording(small_walks):
    """Out of order, and with one device recorded a year after the others."""
    scans = small_walks.scans
    scans = replace(scans, time_ms=scans.time_ms + (scans.device == "phone-3") * 365 * 86_400_000)
    return scans.take(np.random.default_rng(0).permutation(len(scans)))


@pytest.mark.parametrize("speed", [None, 0.5, 1, 60])
def test_gaps_are_kept_and_no_time_is_in_the_future(recording, speed):
    schedule = Schedule.of(recording, speed)
    assert np.diff(schedule.due_ms).min() >= 0
    assert np.diff(schedule.due_ms).max() <= PAUSE_MS + 1
    assert schedule.due_ms[-1] == pytest.approx(119_000 / speed + PAUSE_MS if speed else 0, rel=0.02)
    for device in set(recording.device):
        sent = schedule.scans.device == device
        recorded_ms = np.sort(recording.time_ms[recording.device == device])
        np.testing.assert_array_equal(np.diff(schedule.scans.time_ms[sent]), np.diff(recorded_ms))
        assert (schedule.scans.time_ms - schedule.due_ms)[sent].max() == 0


def test_a_device_that_scans_seldom_keeps_its_pace(small_walks):
    scans = replace(small_walks.scans.take(np.arange(3)), time_ms=np.array([0, 60_000, 120_000]) + 10**12)
    assert Schedule.of(scans, 2).due_ms.tolist() == [0, 30_000, 60_000]


def test_a_scan_with_no_device_or_no_time_stands_alone(small_walks):
    scans = small_walks.scans.take(np.arange(3))
    scans.device[0], scans.time_ms[1] = "", NO_TIME
    schedule = Schedule.of(scans, None, "again-")
    assert set(schedule.scans.device) == {"again-scan-0", "again-scan-1", f"again-{scans.device[2]}"}
    assert schedule.alone == 2


@pytest.mark.parametrize("speed", [0, 40])
def test_replay_sends_what_it_says_it_sent(cli, settings, small_walks, speed):
    long_table(small_walks).write_csv(cli.folder / "walks.csv")
    done = cli.run("replay", "walks.csv", "--speed", speed, "--sent", "sent.jsonl", settings=settings)
    assert "Sent 1,200 scans of 20 devices" in done.stdout

    records = read_topic(settings, settings.scans_topic)
    assert sorted(r.value() for r in records) == sorted((cli.folder / "sent.jsonl").read_bytes().splitlines())
    for record in records:
        scan = json.loads(record.value())
        assert record.key().decode() == scan["device"]
        assert scan["time"] <= record.timestamp()[1] <= now_ms()
    np.testing.assert_array_equal(
        read_scans(cli.folder / "sent.jsonl").scans.rssi_dbm, small_walks.scans.rssi_dbm
    )


def test_replay_overwrites_nothing(cli):
    (cli.folder / "walks.jsonl").write_text("precious")
    done = cli.run("replay", "walks.jsonl", "--sent", "walks.jsonl", check=False)
    assert "exists already" in done.stderr
    assert (cli.folder / "walks.jsonl").read_text() == "precious"
