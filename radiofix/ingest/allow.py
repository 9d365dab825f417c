"""The devices that may be located, so that passers-by are not."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

import numpy as np

from radiofix.errors import RadiofixError
from radiofix.signals.arrays import Bools
from radiofix.signals.ids import ap_id, device_id
from radiofix.site.register import read_register
from radiofix.site.schema import Uses, unwatched
from radiofix.tables.headers import bare

_ID_HEADERS = ("id", "device", "mac", "macaddress")
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class AllowList:
    ids: frozenset[str]
    prefixes: tuple[str, ...]  # in lower case

    def __contains__(self, device: str) -> bool:
        if device in self.ids or (self.prefixes and device.lower().startswith(self.prefixes)):
            return True
        return len(device) == 12 and device.isdigit() and device.isascii() and ap_id(device) in self

    def admits(self, devices: Iterable[str]) -> Bools:
        return np.fromiter(map(self.__contains__, devices), bool)


def read_allow_list(path: Path, uses: Uses = unwatched) -> AllowList:
    """A file's column of ids, by default the first, or a site file's register. `abc*` is a prefix."""
    entries = list(read_register(path, uses).names) if path.suffix.lower() == ".toml" else _id_cells(path)
    if not entries:
        raise RadiofixError(f"The allow-list {path} names no device.")
    whole = [entry for entry in entries if not entry.endswith("*")]
    starts = [entry[:-1].strip().lower() for entry in entries if entry.endswith("*")]
    # Twelve digits may be a serial number or a MAC, and `10-01*` the start of either.
    ids = frozenset(map(device_id, whole)) | frozenset(map(ap_id, whole))
    return AllowList(ids, tuple({*starts, *map(_as_in_ids, starts)}))


def _id_cells(path: Path) -> list[str]:
    try:
        lines = [
            line for line in path.read_text("utf-8-sig").splitlines() if not line.lstrip().startswith("#")
        ]
        return list(filter(None, _id_column(lines)))
    except (UnicodeDecodeError, csv.Error):
        raise RadiofixError(f"{path} is not UTF-8 text. Save it so, one device a line.") from None


def _id_column(lines: list[str]) -> list[str]:
    """The header, if there is one, is the first line or, under a title, the first with several cells."""
    rows = [[*filter(None, _cells(re.sub(r"[;\t]", ",", line), ","))] for line in lines]
    for fewest in (1, 2):
        if (top := next((number for number, row in enumerate(rows) if len(row) >= fewest), None)) is None:
            break
        separator = max(",;\t", key=lines[top].count)
        header = list(map(bare, _cells(lines[top], separator)))
        if columns := [header.index(name) for name in _ID_HEADERS if name in header]:
            return ["".join(_cells(line, separator)[columns[0] :][:1]) for line in lines[top + 1 :]]
    return [row[0] for row in rows if row]


def _cells(line: str, separator: str) -> list[str]:
    """A comment ends with its cell, as "Pump #3" may stand before an id."""
    (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    return [_COMMENT.sub("", cell).strip() for cell in cells]


def _as_in_ids(prefix: str) -> str:
    """The start of a MAC with colons, and an iBeacon's UUID with dashes."""
    if re.fullmatch(r"([0-9a-f]{2}[-:. ]?){1,6}[0-9a-f]?", prefix):
        return ":".join(re.findall(r"[0-9a-f]{1,2}", prefix))
    return re.sub(r"(?<=^ibeacon:)[0-9a-f]{32}", lambda found: str(UUID(found[0])), prefix)
