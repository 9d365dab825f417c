"""Each file format as a sheet."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import PurePath
from typing import Any, NamedTuple

import polars as pl

from radiofix.errors import RadiofixError
from radiofix.tables.headers import unique_headers
from radiofix.tables.json_lines import read_json
from radiofix.tables.quoting import well_quoted
from radiofix.tables.sheet import OVERFLOW, Content, Hints, Sheet, open_text

_SEPARATORS = ",;\t| "
_HEADER_WITHIN_LINES = 50
_LONGEST_HEADER = 1 << 20


class _Likeness(NamedTuple):
    """How much a row looks like a header. The greater compares higher."""

    known: int  # names that a header may hold; 0 for a lone cell, which is more often a title
    any_known: bool
    width: int


def read_sheet(name: str, content: Content, hints: Hints) -> Sheet:
    """The format goes by the suffix; under any other, text is JSON or CSV."""
    suffix = PurePath(name).suffix.lower()
    if suffix in (".parquet", ".pq"):
        return Sheet(name, pl.scan_parquet(content, glob=False, hive_partitioning=False))
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _workbook(name, content, hints)
    with open_text(content) as text:
        is_json = suffix in (".jsonl", ".ndjson", ".json") or re.match(r'[\s\[]*\{\s*"', text.read(100))
    return (read_json if is_json else _csv)(name, content, hints)


def from_frame(frame: Any) -> Sheet:
    """A polars or pandas frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return Sheet("the data frame", frame.lazy())
    if not hasattr(frame, "reset_index"):
        raise RadiofixError(f"A table is a path, or a polars or pandas frame; not a {type(frame).__name__}.")
    import numpy as np

    frame = frame.reset_index(drop=all(name is None or name in frame for name in frame.index.names))
    # A pivot's columns have levels: ("rssi", AP) and ("device", "").
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    series = []
    for header, (_, values) in zip(unique_headers(names), frame.items(), strict=True):
        if values.dtype.kind == "M" and values.dt.tz is not None:
            values = values.dt.tz_convert(None)
        if isinstance(values.dtype, np.dtype) and values.dtype != object:
            series.append(pl.Series(header, values.to_numpy()))
        else:  # cells of mixed types, or one of pandas's own types, which polars takes only through pyarrow
            text = values.astype("string").to_numpy(object, na_value=None)
            series.append(pl.Series(header, text.tolist(), pl.String))
    return Sheet("the data frame", pl.DataFrame(series).lazy())


def _find_header(rows: Sequence[Sequence[str]], hints: Hints) -> tuple[_Likeness, int]:
    """The likeness and number of the row that looks most like a header."""

    def likeness(row: Sequence[str]) -> _Likeness:
        known, width = sum(map(hints.is_header, row)), sum(bool(cell.strip()) for cell in row)
        return _Likeness(known * (width > 1), known > 0, width)

    best = max(range(len(rows)), key=lambda number: likeness(rows[number]))
    return likeness(rows[best]), best


def _records(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each record's cells and the index of its last line, as a header's cell may hold a line break."""
    reader = csv.reader(
        (line.lstrip("#") for line in lines), delimiter=separator, skipinitialspace=separator != " "
    )
    records: list[tuple[list[str], int]] = []
    with suppress(csv.Error):  # with the wrong separator, a wide line is one cell that is too long
        records.extend((cells, reader.line_num - 1) for cells in reader)
    return records or [([], 0)]


def _csv(name: str, content: Content, hints: Hints) -> Sheet:
    with open_text(content) as text:
        top = list(islice(iter(lambda: text.readline(_LONGEST_HEADER), ""), _HEADER_WITHIN_LINES))
    if not "".join(top).strip():
        raise RadiofixError(f"{name} is empty.")
    if "\0" in top[0]:
        raise RadiofixError(f'{name} is not UTF-8 text. Save it as "CSV UTF-8", .xlsx or .parquet.')

    records = {each: _records(top, each) for each in _SEPARATORS}
    found = {each: _find_header([cells for cells, _ in records[each]], hints) for each in _SEPARATORS}
    # A title is words with spaces, so spaces separate cells only where nothing else does.
    separator = max(_SEPARATORS[:-1], key=lambda each: found[each][0])
    best = found[separator][0]
    if (best.width < 2 and not best.any_known) or (not best.known and found[" "][0].known > 2):
        separator = " "
    header, above = records[separator][found[separator][1]]
    headers = unique_headers(header)
    regular = well_quoted(name, content, separator)
    cells = pl.scan_csv(
        regular,
        has_header=False,
        separator=separator,
        skip_lines=above + 1,
        eol_char="\r" if top[above].endswith("\r") and regular is content else "\n",
        schema=dict.fromkeys([*headers, OVERFLOW], pl.String),
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        encoding="utf8-lossy",
        glob=False,
    )

    def place(row: int) -> str:
        with open_text(content) as text:  # a quoted cell may span lines
            reader = csv.reader(islice(text, above + 1, None), delimiter=separator)
            next(islice(reader, row, row), None)
            return f"line {above + reader.line_num + 2}"

    return Sheet(name, cells, place, decimal_comma=separator == ";", spreadsheet=True)


def _workbook(name: str, content: Content, hints: Hints) -> Sheet:
    import fastexcel

    try:
        book = fastexcel.read_excel(content)
        load, tables = partial(book.load_sheet, header_row=None), {}
        for title in book.sheet_names:
            top = load(title, skip_rows=0, n_rows=_HEADER_WITHIN_LINES, dtypes="string")
            if top.height and top.visible == "visible":
                rows = top.to_polars().fill_null("").rows()
                likeness, above = _find_header(rows, hints)
                tables[title] = likeness, above, unique_headers(rows[above])
        if not tables:
            raise RadiofixError(f"{name} is empty.")
        title = max(tables, key=lambda each: tables[each][0])
        likeness, above, headers = tables[title]
        if len(rivals := [each for each in tables if tables[each][0].known == likeness.known > 1]) > 1:
            raise RadiofixError(
                f"{name}: the sheets {rivals[0]!r} and {rivals[1]!r} both hold a table. "
                "Put the rows on one sheet, or save each sheet as a file."
            )
        cells = load(title, skip_rows=above + 1, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise RadiofixError(f"{name} is no workbook, or has a password. Save it again as .xlsx.") from error
    cells = cells.rename(dict(zip(cells.columns, headers, strict=False)))
    return Sheet(name, cells.lazy(), lambda row: f"sheet {title!r}, row {above + row + 2}", spreadsheet=True)
