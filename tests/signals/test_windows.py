from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from radiofix.signals.arrays import offsets
from radiofix.signals.scans import NO_TIME, Scans
from radiofix.signals.survey import Survey
from radiofix.signals.windows import WindowSpec, device_windows, natural_window, spaced_rows, survey_windows


def scans_of(rows, ap_count=6):
    """From (device, time in ms, {AP number: dBm})."""
    devices, times, readings = zip(*rows, strict=True)
    return Scans(
        np.array(devices, object),
        np.array(times),
        np.full(len(rows), np.nan, np.float32),
        offsets(np.array([len(each) for each in readings])),
        np.array([ap for each in readings for ap in each], np.int32),
        np.array([level for each in readings for level in each.values()], np.float32),
        tuple(map(str, range(ap_count))),
    )


def survey_of(rows, x):
    return Survey(
        scans_of(rows), np.column_stack([x, np.zeros(len(rows))]), np.zeros(len(rows), np.int32), ("0",)
    )


def means_of(windows):
    indptr, ap, level, _ = windows.means()
    return [dict(zip(ap[a:b].tolist(), level[a:b].tolist(), strict=True)) for a, b in pairwise(indptr)]


@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.integers(0, 50),
            st.dictionaries(st.integers(0, 5), st.integers(-99, -30)),
        ),
        min_size=1,
        max_size=25,
    ),
    most=st.integers(1, 5),
    span_ms=st.integers(0, 20),
)
def test_window_means_agree_with_a_plain_loop(rows, most, span_ms):
    windows = device_windows(scans_of(rows), 4, WindowSpec(most, span_ms))
    expected = []
    for row, (device, time, _) in enumerate(rows):
        earlier = sorted((t, r) for r, (d, t, _) in enumerate(rows) if d == device and (t, r) <= (time, row))
        held = [rows[r][2] for t, r in earlier[-most:] if time - t <= span_ms]
        levels = {ap: [each[ap] for each in held if ap in each] for ap in range(4)}
        expected.append(pytest.approx({ap: np.mean(heard) for ap, heard in levels.items() if heard}))
    assert means_of(windows) == expected
    assert means_of(windows.take(slice(None, None, 3)).compact()) == expected[::3]
    assert windows.unknown[windows.stop - 1].tolist() == [sum(ap >= 4 for ap in row[2]) for row in rows]


@pytest.mark.parametrize(("period_ms", "scans"), [(600, 21), (12_000, 6), (60_000, 6), (240_000, 2)])
def test_a_window_holds_one_round_of_receivers_that_report_slowly(period_ms, scans):
    rows = [("tag", turn * period_ms // 6, {turn % 6: -70}) for turn in range(40)]
    windows = device_windows(scans_of(rows), 6, WindowSpec(256, 2_000, round_ms=70_000))
    assert set((windows.stop - windows.start)[25:]) == {scans}


def test_whole_and_empty_scans_make_no_round():
    heard = [{0: -70}, dict.fromkeys(range(1, 6), -70), {0: -70}, {}, {1: -70}]
    rows = [("phone", 10_000 * turn, each) for turn, each in enumerate(heard)]
    assert means_of(device_windows(scans_of(rows), 6, WindowSpec(256, 2_000, round_ms=70_000))) == heard


def test_a_slow_device_that_hears_few_aps_makes_no_round():
    heard = [{0: -70, 1: -70}, {2: -70, 3: -70}, {4: -70, 5: -70}]
    rows = [("tag", 30_000 * turn, each) for turn, each in enumerate(heard)]
    assert means_of(device_windows(scans_of(rows), 6, WindowSpec(256, 2_000, round_ms=70_000))) == heard


def test_a_survey_window_spans_neither_a_jump_nor_scans_without_time():
    rows = [("a", 100 * number, {0: -50 - 10 * number}) for number in range(4)]
    spec = WindowSpec(9, 9000)
    assert means_of(survey_windows(survey_of(rows, [0, 0, 9, 9]), spec)) == [
        {0: v} for v in (-50, -55, -70, -75)
    ]
    untimed = survey_of([(device, NO_TIME, readings) for device, _, readings in rows], [0] * 4)
    assert means_of(survey_windows(untimed, spec)) == [row[2] for row in rows]


@pytest.mark.parametrize(("period_ms", "spans_ms"), [(300, (2000, 2000)), (5000, (4000, 6000))])
def test_the_natural_window_spans_one_round_of_the_receivers(period_ms, spans_ms):
    rows = [("tag", number * period_ms // 6, {number % 6: -60}) for number in range(1200)]
    assert spans_ms[0] <= natural_window(survey_of(rows, [0] * 1200)).span_ms <= spans_ms[1]


@pytest.mark.parametrize(("pause_ms", "step_m"), [(10_000, 3), (4_000, 3), (7_000, 0)])
def test_short_stays_do_not_lengthen_the_natural_window(pause_ms, step_m):
    rows = [("tag", number * 170 + number // 18 * pause_ms, {number % 6: -60}) for number in range(900)]
    assert natural_window(survey_of(rows, np.arange(900) // 18 * step_m)).span_ms == 2000


def test_whole_scans_stand_alone(small_survey):
    windows = survey_windows(small_survey, natural_window(small_survey))
    assert spaced_rows(windows).tolist() == list(range(len(small_survey)))


def test_joined_surveys_keep_each_readings_ap_and_each_scans_floor():
    first = survey_of([("a", 0, {0: -50})], [0])
    second = replace(first, scans=replace(first.scans, aps=("5", "new")), floors=("B1",))
    joined = Survey.concat([first, second])
    assert [joined.scans.aps[ap] for ap in joined.scans.ap] == ["0", "5"]
    assert [joined.floors[floor] for floor in joined.floor] == ["0", "B1"]


def test_a_mean_of_power_is_not_dragged_down_by_one_fade():
    rows = [("a", 0, {0: -60, 1: -120}), ("a", 1, {0: -60}), ("a", 2, {0: -90})]
    windows = device_windows(scans_of(rows), 6, WindowSpec(3, 10))
    assert means_of(windows)[2] == {0: -70, 1: -120}
    in_power = means_of(replace(windows, averages_power=True))[2]
    assert in_power == pytest.approx({0: 10 * np.log10((2e-6 + 1e-9) / 3), 1: -120}, abs=1e-3)
