"""The readings of a wide table: which of its other columns are APs, and what they hold."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from radiofix.errors import RadiofixError
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s
from radiofix.signals.ids import MAX_ID_BYTES, ap_id, too_long
from radiofix.signals.scans import is_heard
from radiofix.tables.cells import numbers, trimmed
from radiofix.tables.headers import listed, plain
from radiofix.tables.sheet import ROW, Column, Say, Sheet

_DECORATION = re.compile(r"^rssi?[ _:-]+(?=.*\D)|[ _]rssi?$| ?[(\[]dbm[)\]]$", re.IGNORECASE)
_AP_NAME = re.compile(r"([0-9a-f]{2}:){5}[0-9a-f]{2}|(w?ap|beacon|rssi?|mac)[ _-]?\d+", re.IGNORECASE)
# What else loggers record, whose values can pass for levels.
_OTHER_QUANTITY = re.compile(
    r"(pos|coord)?z|alt(itude)?|elevation|height|depth|(mag|acc|gyr|grav|geomag|orientation|rotation)[a-z]*[xyz]"
    r"|mag(netic)?|pitch|roll|yaw|noise(floor|level)?|(tx|measured)power|temp(erature)?|column\d+|unnamed\d+"
    r"|(mean|avg|average|min|max|median|total|sum)(rssi?|signal)?"
)
_STRONGEST_TYPICAL_DBM = -20
_FILLER_BELOW_DBM, _FILLER_SHARE = -100, 0.02


class Readings(NamedTuple):
    scan: Int64s
    ap: Int32s  # indices into `aps`
    rssi_dbm: Float32s  # "not heard" values may be among them
    aps: list[str]


def wide_readings(sheet: Sheet, cells: pl.DataFrame, headers: Sequence[str], say: Say) -> Readings:
    aps: dict[str, int] = {}
    rows, ap, levels, ignored = [], [], [], []
    for header in headers:
        name = ap_id(_DECORATION.sub("", header.strip()))
        column = Column(sheet, cells[header], cells[ROW])
        read = numbers(column) if _AP_NAME.fullmatch(name) else _if_levels(column)
        if read is None:
            ignored.append(header)
            continue
        if too_long(name) or "\ufffd" in name:
            raise sheet.error(f"the header {name[:40]!r} is not UTF-8 text of at most {MAX_ID_BYTES} bytes.")
        with np.errstate(over="ignore"):
            level = read.astype(np.float32)
        # Levels with no minus sign are kept, so that a table full of them is refused, not emptied.
        kept = np.flatnonzero(is_heard(level) | ((level > 1) & (level < 100)))
        rows.append(kept)
        levels.append(level[kept])
        ap.append(np.full(len(kept), aps.setdefault(name, len(aps)), np.int32))
    if not aps:
        raise sheet.error(
            "found neither `ap` and `rssi` columns nor a column of dBm for each AP. "
            f"Its columns are {listed(sheet.headers)}. Name them with --column ap=NAME --column rssi=NAME."
        )
    if ignored:
        say(f"not APs, so ignored: {listed(ignored)}")
    row, number, rssi_dbm = np.concatenate(rows), np.concatenate(ap), np.concatenate(levels)

    weakest = rssi_dbm.min(initial=0)
    is_full = len(rssi_dbm) == cells.height * len(rows)
    if is_full and weakest <= _FILLER_BELOW_DBM and (rssi_dbm == weakest).mean() > _FILLER_SHARE:
        say(f"no cell is empty, so {weakest:g} is read as not heard")
        kept = np.flatnonzero(rssi_dbm > weakest)
        row, number, rssi_dbm = row[kept], number[kept], rssi_dbm[kept]
    return Readings(row, number, rssi_dbm, list(aps))


def _if_levels(column: Column) -> Float64s | None:
    """The column's numbers, if they could be nothing but signal levels."""
    if _OTHER_QUANTITY.fullmatch(plain(column.values.name)):
        return None
    try:
        read = numbers(column)
    except RadiofixError:
        is_text = column.values.dtype == pl.Categorical
        if is_text and 2 * trimmed(column).str.contains(r"^-\d\d\b").sum() > column.values.count():
            raise  # an AP's column with a typing error in it
        return None
    negative = read[(read < 0) & (read >= -120)]
    positive = np.count_nonzero((read > 0) & ~np.isin(read, (1, 100, 127, 200, 255)))
    looks_heard = len(negative) > 10 * positive and np.median(negative) <= _STRONGEST_TYPICAL_DBM
    return read if looks_heard else None
