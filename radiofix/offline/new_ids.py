"""A table of old and new AP ids."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import polars as pl

from radiofix.signals.ids import MAX_ID_BYTES, ap_id, too_long
from radiofix.tables import Source
from radiofix.tables.formats import from_frame, read_file
from radiofix.tables.headers import listed, plain
from radiofix.tables.paths import read_errors
from radiofix.tables.sheet import Sheet

_HEADERS = {
    side: [side + noun for noun in ("", "id", "ap", "apid", "mac", "bssid")] for side in ("old", "new")
}


def read_new_ids(source: Source | Mapping[str, str]) -> dict[str, str]:
    """Canonical old id to new, from a mapping or from a table with the columns `old` and `new`."""
    if isinstance(source, Mapping):
        source = pl.DataFrame({"old": list(map(ap_id, source)), "new": list(map(ap_id, source.values()))})
    with read_errors("The table of ids"):
        if not isinstance(source, str | PathLike):
            return _pairs(from_frame(source))
        known = {header: header for headers in _HEADERS.values() for header in headers}
        return _pairs(read_file(str(source), Path(source), known))


def _pairs(sheet: Sheet) -> dict[str, str]:
    cells = sheet.cells.fill_nan(None).collect()
    columns = []
    for side, headers in _HEADERS.items():
        found = [header for header in cells.columns if plain(header) in headers]
        if len(found) != 1:
            its = listed(sheet.headers)
            raise sheet.error(f"the table of ids needs one column headed `{side}`. Its columns are {its}.")
        columns.append(cells[found[0]])
    new_ids: dict[str, str] = {}
    for row, pair in enumerate(zip(*columns, strict=True)):
        old, new = ("" if cell is None else ap_id(cell) for cell in pair)
        if bool(old) != bool(new):
            raise sheet.error("a row needs both an old id and a new one.", row)
        if too_long(new):
            raise sheet.error(f"the new id is over {MAX_ID_BYTES} bytes.", row)
        if old and new_ids.setdefault(old, new) != new:
            raise sheet.error(f"{old} is given a second new id.", row)
    return new_ids
