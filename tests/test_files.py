import os

import pytest

from radiofix.errors import RadiofixError
from radiofix.files import check_output, replacing, write_whole


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_fails_half_way_leaves_the_old_file_and_nothing_else(tmp_path, failure):
    write_whole(tmp_path / "fixes.csv", "old")
    with pytest.raises((RadiofixError, KeyboardInterrupt)), replacing(tmp_path / "fixes.csv") as stream:
        stream.write(b"half")
        raise failure
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"fixes.csv": "old"}


def test_a_link_stays_a_link_and_the_mode_is_kept(tmp_path):
    real, link = tmp_path / "new folder" / "site.toml", tmp_path / "link.toml"
    write_whole(real, b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    write_whole(link, "new")
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_folder_in_the_way_is_named(tmp_path):
    with pytest.raises(RadiofixError, match="cannot be written: Is a directory"):
        write_whole(tmp_path, "text")


@pytest.mark.parametrize(
    "given", ["day-2.csv", "day-*.csv", "**.csv", "*/../day-?.csv", ".", "~/day-2.csv", "twin.csv"]
)
def test_an_input_is_no_output_by_any_name(tmp_path, monkeypatch, given):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("day-2.csv", "old/fixes.csv"):
        write_whole(name, "")
    os.link("day-2.csv", "twin.csv")
    check_output("old/fixes.csv", [None, given])
    with pytest.raises(RadiofixError, match="also an input"):
        check_output("day-2.csv", [None, given])
