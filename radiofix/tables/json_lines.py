"""JSON: a table's rows, or scans that hold their readings as a mapping or a list, one a line or in arrays."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

import polars as pl

from radiofix.errors import RadiofixError
from radiofix.tables.headers import assign_roles, is_known
from radiofix.tables.sheet import ROW, Content, Hints, Sheet, open_text

_RECORDS_AT_ONCE = 2_000  # as Python objects they take many times the memory
_DEEPEST = 8
_FIND3_FIELDS = {"d": "device", "t": "time", "l": "zone"}
_FIND3_RADIOS = re.compile(r"wi-?fi|wlan|blue|ble|bt|i?beacon|eddystone", re.IGNORECASE)
_OF_A_ROW = ("scan", "device", "time", "x", "latitude")  # a list's items are rows if these are theirs alone
_NESTED = frozenset({dict, list})
_SPACE = re.compile(r"\s*")

Record = dict[str, Any]
Pairs = Collection[tuple[str, Any]]  # of id and level


class _Row(NamedTuple):
    line: int
    about: Record  # flat: {"position": {"x": 1}} is "position x"
    heard: Pairs | None  # None for a table's row


def read_json(name: str, content: Content, hints: Hints) -> Sheet:
    reader = _Reader(name, hints.columns)
    rows = chain.from_iterable(reader.rows(*each) for each in _values(name, content))
    parts: list[pl.DataFrame] = []
    while some := list(islice(rows, _RECORDS_AT_ONCE)):
        parts.append(reader.frame(some, _RECORDS_AT_ONCE * len(parts)))
    if not parts:
        raise RadiofixError(f"{name} is empty.")
    cells = pl.concat(parts, how="diagonal")
    return Sheet(
        name, cells.drop(ROW).lazy(), lambda row: f"line {cells[ROW][row]}", as_sent=reader.has_scans
    )


class _Reader:
    def __init__(self, name: str, columns: Mapping[str, str]) -> None:
        self._name, self._rssi, self._ap = name, columns.get("rssi") or "rssi", columns.get("ap") or "ap"
        self._named = {role: columns[role] for role in ("ap", "rssi") if columns.get(role)}
        self._keys: dict[tuple[tuple[str, ...], ...], tuple[str, str] | None] = {}
        self.has_scans = False

    def rows(self, line: int, value: Any, outer: Record | None = None, depth: int = 0) -> Iterator[_Row]:
        """An object that only wraps a list of scans passes its own fields on to them."""
        if depth > _DEEPEST:
            raise RadiofixError(f"{self._name}, line {line}: the JSON is nested too deeply to hold scans.")
        if isinstance(value, list):
            for each in value:
                yield from self.rows(line, each, outer, depth + 1)
            return
        if not isinstance(value, dict):
            raise RadiofixError(f"{self._name}, line {line}: each scan must be a JSON object.")
        if "d" in value and isinstance(value.get("s"), dict):
            value = _from_find3(value)
        if _NESTED.isdisjoint(map(type, value.values())):  # a table's row, of which there may be millions
            yield _Row(line, outer | value if outer else value, None)
            return
        about, lists = dict(outer or {}), []
        heard: Pairs | None = None
        for field, cell in self._fields(value, "", depth):
            if type(cell) not in _NESTED:
                about[field] = cell
            elif field != self._rssi and isinstance(value.get(self._rssi), dict):
                continue  # as a worker does, whatever its numbers look like
            elif (
                levels := cell.items() if isinstance(cell, dict) else self._levels(cell, value)
            ) is not None:
                heard = levels if heard is None else [*heard, *levels]
            else:
                lists.append(cell)
        if heard is None and lists:
            yield from self.rows(line, max(lists, key=len), about, depth + 1)
        else:
            yield _Row(line, about, heard)

    def _fields(self, record: Record, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
        """Single values, mappings of levels, and lists of objects."""
        for field, cell in record.items():
            if isinstance(cell, dict) and field != self._rssi and not _are_levels(cell):
                if depth < _DEEPEST:
                    yield from self._fields(cell, f"{field} ", depth + 1)
            elif not isinstance(cell, list) or (cell and all(isinstance(each, dict) for each in cell)):
                yield prefix + field, cell
            elif field == "odometer" and len(cell) == 2:
                yield from zip(("odometer_east", "odometer_north"), map(str, cell), strict=True)

    def _levels(self, items: list[Record], holder: Record) -> Pairs | None:
        """The levels in a list such as [{"bssid": …, "rssi": …}]. None for any other list."""
        if (keys := (tuple(items[0]), tuple(holder))) not in self._keys:
            own, outer = keys[0], [key for key, cell in holder.items() if type(cell) not in _NESTED]
            named = {role: key for role, key in self._named.items() if key.lower() in map(str.lower, own)}
            roles = assign_roles(own, named, self._name)
            ap = roles.get("ap") or next((key for key in ("id", "uuid", "name") if key in own), None)
            are_rows = (roles.keys() - assign_roles(outer, {}, self._name).keys()) & set(_OF_A_ROW)
            self._keys[keys] = (ap, roles["rssi"]) if ap and "rssi" in roles and not are_rows else None
        if (found := self._keys[keys]) is None:
            return None
        return [(item.get(found[0], ""), item.get(found[1])) for item in items]

    def frame(self, rows: list[_Row], first_scan: int) -> pl.DataFrame:
        """A row for each reading of a scan, or else for each record, with its line under ROW."""
        fields = [
            field for field in dict.fromkeys(chain.from_iterable(row.about for row in rows)) if field != ROW
        ]
        self.has_scans |= any(row.heard is not None for row in rows)
        if self.has_scans and (odd := [row for row in rows if row.about.get(self._rssi) is not None]):
            problem = f"`{self._rssi}` must map APs to levels, as on the other lines."
            raise RadiofixError(f"{self._name}, line {odd[0].line}: {problem}")
        columns = [_cells(field, [row.about.get(field) for row in rows]) for field in fields]
        about = pl.DataFrame([*columns, pl.Series(ROW, [row.line for row in rows])])
        if not self.has_scans:
            return about
        # A receiver's report holds the devices that it heard.
        is_report = "receiver" in fields and "device" not in fields
        if "scan" not in fields and not is_report:
            about = about.hstack([_cells("scan", range(first_scan, first_scan + len(rows)))])
        heard = [row.heard or [("", None)] for row in rows]  # an empty scan keeps a row
        each = pl.select(pl.int_range(len(rows)).repeat_by(pl.Series(map(len, heard))).explode()).to_series()
        return about[each].with_columns(
            _cells("device" if is_report else self._ap, (name for pairs in heard for name, _ in pairs)),
            _cells(self._rssi, (level for pairs in heard for _, level in pairs)),
        )


def _are_levels(cells: Record) -> bool:
    """Whether a mapping is from ids to dBm, unlike a position or a magnetometer's axes."""
    loud = sum(isinstance(cell, (int, float)) and -120 <= cell <= -20 for cell in cells.values())
    return 2 * loud >= len(cells) > 0 and not any(map(is_known, islice(cells, 4)))


def _from_find3(record: Record) -> Record:
    """A line of FIND3's dumps. Its `gps` is of the building, and no use indoors."""
    radios = (heard for sensor, heard in record["s"].items() if _FIND3_RADIOS.match(sensor))
    rssi = {ap: level for heard in radios if isinstance(heard, dict) for ap, level in heard.items()}
    return {ours: record[key] for key, ours in _FIND3_FIELDS.items() if key in record} | {"rssi": rssi}


def _cells(header: str, values: Iterable[Any]) -> pl.Series:
    return pl.Series(header, [None if value is None else str(value) for value in values], pl.Categorical)


def _values(name: str, content: Content) -> Iterator[tuple[int, Any]]:
    """Each JSON value, after the number of its first line. Values that span lines are read all at once."""
    decode = json.JSONDecoder().raw_decode
    with open_text(content) as lines:
        for number, text in enumerate(lines, 1):
            if not (text.lstrip().startswith("{") and text.rstrip().endswith("}")) and text.strip():
                text += lines.read()
            line, start, end = number, 0, 0
            while (space := _SPACE.match(text, end)) and space.end() < len(text):
                line, start = line + text.count("\n", start, space.end()), space.end()
                try:
                    value, end = decode(text, start)
                except (ValueError, RecursionError) as error:
                    at = number + getattr(error, "lineno", 1) - 1 if text.count("\n", start) > 1 else line
                    cause = getattr(error, "msg", "too long a number, or too deeply nested")
                    raise RadiofixError(f"{name}, line {at}: broken JSON ({cause}).") from None
                yield line, value
