"""Any table that we read, with every cell as text."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from radiofix.errors import RadiofixError
from radiofix.tables.formats import read_file
from radiofix.tables.paths import read_errors
from radiofix.tables.sheet import OVERFLOW


class TextTable(NamedTuple):
    columns: dict[str, list[str]]
    place: Callable[[int], str]


def read_text_table(path: Path, is_header: Callable[[str], bool]) -> TextTable:
    try:
        with read_errors(str(path)):
            sheet = read_file(str(path), path.read_bytes(), {})
            cells = sheet.cells.collect()
    except OSError as error:
        raise RadiofixError(str(error.strerror)) from None
    if OVERFLOW in cells.columns and (slipped := cells[OVERFLOW].fill_null("") != "").any():
        raise sheet.error("the row has more cells than the header", slipped.arg_true()[0])
    text = cells.with_columns(pl.selectors.float().cast(pl.String).str.strip_suffix(".0")).cast(pl.String)
    columns = {header: text[header].str.strip_chars().fill_null("").to_list() for header in sheet.headers}
    return TextTable(columns, sheet.place)
