import json
import re
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from radiofix.errors import RadiofixError, UnavailableError
from radiofix.history.layouts import FORMAT, MOVES, STAYS
from radiofix.history.table import ConflictError
from radiofix.history.tables import Tables
from radiofix.history.writer import HistoryWriter
from tests.history.support import MINUTE, T0, as_records, contents, move, wandering, write

MOVED = wandering()


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("history"), MOVED)
    return contents(path)


def stays_in(path):
    def minute(time_ms):
        return time_ms and (time_ms - T0) / MINUTE

    return {(s["floor"], s["zone"], minute(s["since"]), minute(s["until"])) for s in contents(path)[1]}


def test_moves_add_up_to_stays(tmp_path):
    day = [
        move("a", 0, "ward"),
        move("a", 1, "ward", "bed"),
        move("a", 3, "ward"),
        move("a", 4, "ward", floor="2"),
        move("a", 6, "ward", floor="2", lost=True),
        move("a", 20, "hall"),
        move("a", 22, "hall"),  # and then nothing for longer than it holds
        move("a", 40, "hall"),
    ]
    write(tmp_path, day, commits=3)
    in_zones = {("1", "ward", 0, 4), ("1", "bed", 1, 3), ("2", "ward", 4, 6), ("1", "hall", 20, 22)}
    on_floors = {("1", None, 0, 4), ("2", None, 4, 6), ("1", None, 20, 22), ("1", None, 40, None)}
    assert stays_in(tmp_path) == in_zones | on_floors | {("1", "hall", 40, None)}


def test_restarts_and_repeats_change_nothing(tmp_path, undisturbed):
    for first in range(0, len(MOVED), 100):
        counts = write(tmp_path, MOVED[max(first - 70, 0) : first + 100])
    assert counts["repeated"] == 70
    assert contents(tmp_path) == undisturbed
    assert len(undisturbed[0]) == len(MOVED)


def test_a_failure_between_the_two_commits_changes_nothing(tmp_path, undisturbed):
    records, writer = as_records(MOVED), HistoryWriter(Tables(str(tmp_path)), "moves", [0])
    writer.write(records[:100])
    blocked = tmp_path / "stays" / f"hour={T0 + 120 * MINUTE}"
    blocked.touch()  # where a folder must go
    with pytest.raises(UnavailableError, match=r"Cannot use the history in .*stays"):
        writer.write(records[100:400])
    assert len(contents(tmp_path)[0]) == 400

    blocked.unlink()
    writer = HistoryWriter(Tables(str(tmp_path)), "moves", [0])
    assert writer.positions[0].offset == 100
    writer.write(records[99:200])
    HistoryWriter(Tables(str(tmp_path)), "moves", [0]).write(records[199:])
    assert contents(tmp_path) == undisturbed


def test_of_two_writers_one_is_refused(tmp_path, undisturbed):
    records = as_records(MOVED)
    first, second = (HistoryWriter(Tables(str(tmp_path)), "moves", [0]) for _ in range(2))
    first.write(records[:200])
    with pytest.raises(ConflictError):
        second.write(records[:300])
    first.write(records[200:])
    assert contents(tmp_path) == undisturbed


def test_what_is_no_move_is_counted_and_spoils_no_other(tmp_path):
    odd = [None, b"\xff", b"{", b"[" * 10_000, b'{"device": "\xff"}', move("a", 1, x=1e300), move("a", 1e9)]
    lines = b"\n".join(json.dumps(move("b", minute, x=-1e9, lat=-90, lon=360)).encode() for minute in (1, 2))
    counts = write(tmp_path, [*odd, move("a", 2), lines])
    assert (counts["unreadable"], counts["recorded"]) == (len(odd), 3)


def test_a_stay_that_nobody_ends_is_ended_a_day_later(tmp_path):
    write(tmp_path, [move("a", -2000, "hall"), move("a", -1998, "hall"), move("b", 0)])
    HistoryWriter(Tables(str(tmp_path)), "moves", [0]).end_stale_stays()
    assert stays_in(tmp_path) == {
        ("1", "hall", -2000, -1998),
        ("1", None, -2000, -1998),
        ("1", None, 0, None),
    }


def test_only_tables_of_this_format_are_used(tmp_path):
    write(tmp_path / "newer", MOVED[:1])
    newer = {"radiofix.format": str(FORMAT + 1)}
    DeltaTable(tmp_path / "newer/stays").alter.set_table_properties(newer, raise_if_not_exists=False)
    pl.DataFrame({"patient": ["x"]}).write_delta(tmp_path / "theirs/stays")
    for name, cause in {"newer": "Upgrade", "theirs": "another program's"}.items():
        with pytest.raises(RadiofixError, match=cause):
            write(tmp_path / name, MOVED[:1])


@pytest.mark.parametrize("path", ["", "gs://bucket/history", "s3://", __file__])
def test_a_place_that_cannot_hold_history_is_refused(path):
    with pytest.raises(RadiofixError, match="a folder or s3://"):
        Tables(path)


def test_a_folder_may_have_any_name(tmp_path):
    write(path := tmp_path / "Saal 3 [100%] é*#", MOVED[:9])
    assert write(path, MOVED[:20])["recorded"] == 11


@pytest.mark.parametrize("layout", [MOVES, STAYS], ids=lambda layout: layout.name)
def test_the_manual_lists_every_column(layout):
    manual = (Path(__file__).parents[2] / "docs/history.md").read_text()
    table = manual.partition(f"| `{layout.name}` |")[2].partition("\n\n")[0]
    listed = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert sorted(listed) == sorted([*layout.columns, "hour"])
    assert f"`radiofix.format` is {FORMAT}" in manual
