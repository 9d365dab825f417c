"""JSON Lines: scans as on the wire, with any of a table's columns beside `rssi`; or a table's rows."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import polars as pl

from radiofix.errors import RadiofixError
from radiofix.tables.sheet import ROW, Content, Sheet, open_text

_RECORDS_AT_ONCE = 2_000  # as Python objects they take many times the memory


def read_json(name: str, content: Content, columns: Mapping[str, str]) -> Sheet:
    records = _records(name, content)
    parts: list[pl.DataFrame] = []
    while some := list(islice(records, _RECORDS_AT_ONCE)):
        parts.append(_rows(name, some, _RECORDS_AT_ONCE * len(parts), columns.get("rssi", "rssi")))
    if not parts:
        raise RadiofixError(f"{name} is empty.")
    cells = pl.concat(parts, how="diagonal")
    return Sheet(name, cells.drop(ROW).lazy(), lambda row: f"line {cells[ROW][row]}")


def _rows(name: str, records: list[tuple[int, dict[str, Any]]], first_scan: int, rssi: str) -> pl.DataFrame:
    """A row for each reading of a scan, or else for each record, with its line under ROW."""
    is_scan = [isinstance(record.get(rssi), dict) for _, record in records]
    if any(is_scan) and not all(is_scan):
        line = records[is_scan.index(False)][0]
        raise RadiofixError(f"{name}, line {line}: `{rssi}` must map APs to levels, as on the other lines.")
    fields = dict.fromkeys(field for _, record in records for field in record)
    plain = (field for field in fields if field != rssi or not is_scan[0])
    columns = [_cells(field, (record.get(field) for _, record in records)) for field in plain]
    about = pl.DataFrame([*columns, pl.Series(ROW, [line for line, _ in records])])
    if not is_scan[0]:
        return about
    if "scan" not in fields:
        about = about.hstack([_cells("scan", range(first_scan, first_scan + len(records)))])
    heard = [record[rssi] or {"": None} for _, record in records]  # an empty scan keeps a row
    return about[np.repeat(np.arange(len(heard)), list(map(len, heard)))].with_columns(
        _cells("ap", chain.from_iterable(heard)), _cells(rssi, chain.from_iterable(map(dict.values, heard)))
    )


def _cells(header: str, values: Iterable[Any]) -> pl.Series:
    return pl.Series(header, [None if value is None else str(value) for value in values], pl.Categorical)


def _records(name: str, content: Content) -> Iterator[tuple[int, dict[str, Any]]]:
    """Pairs of line number and object. The objects of a JSON array all have the array's first line."""
    with open_text(content) as text:
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            is_array = line.lstrip().startswith("[")
            try:
                records = json.loads(line + text.read()) if is_array else [json.loads(line)]
            except (ValueError, RecursionError) as error:
                at = number + (getattr(error, "lineno", 1) - 1 if is_array else 0)
                cause = getattr(error, "msg", error)
                raise RadiofixError(f"{name}, line {at}: broken JSON ({cause}).") from None
            for record in records:
                if not isinstance(record, dict):
                    raise RadiofixError(f"{name}, line {number}: each scan must be a JSON object.")
                yield number, record
