"""Which rows of a long table make up each scan."""

from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl

from radiofix.signals.arrays import Bools, Int32s, Int64s


def run_starts(cells: pl.DataFrame, headers: list[str]) -> Bools:
    """True for each row that differs from the one above in these columns, and for the first."""
    starts = np.zeros(cells.height, bool)
    starts[:1] = True
    for header in headers:
        values = cells[header].to_physical()
        starts[1:] |= values[1:].ne_missing(values[:-1]).to_numpy()
    return starts


def groups(keys: pl.DataFrame) -> Int64s:
    """A number for each row, the same for equal rows, counting up in order of first appearance."""
    first = keys.with_row_index().select(pl.first("index").over(keys.columns)).to_series().to_numpy()
    return (np.cumsum(first == np.arange(len(first))) - 1)[first]


def split_at_repeats(starts: Bools, ap: Int32s) -> Bools:
    """`starts`, and also each row whose AP was already heard since the last start."""
    return _compiled()(starts.copy(), ap)


@cache
def _compiled() -> Callable[[Bools, Int32s], Bools]:
    from radiofix.jit import njit  # slow to import, and few tables need it

    return njit()(_split_at_repeats)


def _split_at_repeats(starts: Bools, ap: Int32s) -> Bools:
    last_row = np.full(ap.max() + 1, -1)
    start = 0
    for row in range(len(ap)):
        if starts[row] or last_row[ap[row]] >= start:
            starts[row] = True
            start = row
        last_row[ap[row]] = row
    return starts
