"""A list of fixes from a view, which may change while the list is searched for or sent."""

from collections.abc import Iterator

import numpy as np

from radiofix.signals.arrays import Int64s
from radiofix.signals.ids import device_id
from radiofix.store.lookup import Names
from radiofix.web.answers import Filter, ListQuery
from radiofix.web.view import View

_PART = 1_000  # fixes in one write, and so about the most that is kept for a client that has stopped reading


async def find(view: View, query: ListQuery, names: Names) -> tuple[int, Int64s]:
    """How many devices match, and the slots of those to show, in order."""
    if text := query.search.strip():
        version, rows = view.version, await view.index.search(text)
        exact = np.isin(
            rows, [view.slots.get(device, -1) for device in (device_id(text), *names.named(text))]
        )
        rows = np.concatenate([rows[exact], rows[~exact]])
        rows = rows[(view.matching(query) & (view.taken <= version))[rows]]
    else:
        rows = np.flatnonzero(view.matching(query))
    return len(rows), rows[: query.limit] if query.x is None else view.nearest_first(rows, query, query.limit)


def in_parts(view: View, rows: Int64s, wanted: Filter) -> Iterator[list[bytes]]:
    """The fixes in these slots, each part as it is when its turn comes."""
    version = view.version
    return (view.labelled(_still(view, part, wanted, version), wanted) for part in split(rows))


def split(rows: Int64s) -> Iterator[Int64s]:
    return (rows[first : first + _PART] for first in range(0, len(rows), _PART))


def _still(view: View, rows: Int64s, wanted: Filter, version: int) -> Int64s:
    """Those of the slots found at this version that hold the same device, and still match."""
    if view.version == version:
        return rows
    return rows[(view.taken[rows] <= version) & view.matching(wanted, rows)]
