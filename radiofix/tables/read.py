"""From paths and frames to surveys and scans, and back to a long table."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from radiofix.errors import RadiofixError, listed
from radiofix.signals.arrays import offsets, row_of_each
from radiofix.signals.geo import GeoFrame
from radiofix.signals.scans import NO_TIME, Scans
from radiofix.signals.survey import Survey
from radiofix.tables.floors import with_tidy_floors
from radiofix.tables.formats import from_frame
from radiofix.tables.headers import ODOMETER, is_known, plain
from radiofix.tables.parse import ParsedTable, parse_table, with_sorted_aps
from radiofix.tables.paths import read_errors, sheets_at
from radiofix.tables.positions import to_survey
from radiofix.tables.rooms import Room
from radiofix.tables.sheet import Hints, Say, Sheet, say_nothing
from radiofix.tables.strays import stray_scans

Source = Any  # a path, or a polars or pandas frame
Columns = Mapping[str, str]  # our name to the table's; "" to ignore the column that we would have taken

_MOST_SLIPS, _MOST_SLIPS_SHARE = 10, 0.05


@dataclass(frozen=True)
class Table:
    scans: Scans  # in input order
    scan: NDArray[Any]  # (n,) the table's scan labels, or 0 to n - 1


def read_survey(
    sources: Source | list[Source] | tuple[Source, ...],
    *,
    frame: GeoFrame | None = None,
    floors: Iterable[str] = (),
    rooms: Sequence[Room] = (),
    columns: Columns | None = None,
    say: Say = say_nothing,
    test: bool = False,
) -> Survey:
    """Scans with positions, in input order, with APs and floors sorted. `say` is told what was understood.

    Degrees become metres in `frame`, or else in a frame at the site. Floors are spelt as in `floors`. A table
    with no positions may name `rooms`. Of a published data set that holds both, `test` takes the test sets
    in place of the training sets.
    """
    surveys: list[Survey] = []
    origins: list[tuple[Sheet, pl.Series]] = []
    site_frame = frame
    for table, say_of_table in _tables(sources, columns or {}, say, test):
        survey, rows = to_survey(table, site_frame, rooms, say_of_table)
        if frame and not survey.frame:
            raise table.sheet.error("it is in metres, and the survey was in degrees. Use the same in both.")
        if surveys and (survey.frame is None) != (site_frame is None):
            raise table.sheet.error("one survey is in degrees and another in metres. Use the same in all.")
        site_frame = site_frame or survey.frame
        surveys.append(survey)
        origins.append((table.sheet, rows))
    whole = with_tidy_floors(surveys[0] if len(surveys) == 1 else Survey.concat(surveys), floors, say)
    if not len(whole.scans.ap):
        raise table.sheet.error("no AP was heard in any scan. Levels must be in dBm, from -120 to -2.")
    whole = _without_strays(whole, origins, say)
    whole = replace(whole, scans=with_sorted_aps(whole.scans), frame=site_frame)
    say(f"{_summary(whole.scans)}; on {'floors' if whole.floors[1:] else 'floor'} {listed(whole.floors)}")
    return whole


def _without_strays(survey: Survey, origins: list[tuple[Sheet, pl.Series]], say: Say) -> Survey:
    """A few are slips, and are left out. Many are in another unit or frame, which only the user can mend."""
    if not (stray := stray_scans(survey)).any():
        return survey
    starts = offsets(np.array([len(rows) for _, rows in origins]))
    first = int(stray.argmax())
    sheet, rows = origins[table := int(np.searchsorted(starts, first, "right")) - 1]
    row, count = rows[first - int(starts[table])], f"{stray.sum():,} scan{'s' * int(stray.sum() > 1)}"
    cause = "far from the rest of the floor, though the same APs are heard"
    if len(np.unique(survey.xy[stray], axis=0)) > _MOST_SLIPS and stray.mean() > _MOST_SLIPS_SHARE:
        raise sheet.error(
            f"{count}, from this one on, lie {cause}. Use one unit and one origin in all rows.", row
        )
    say(f"{sheet.name}: left out {count}, the first on {sheet.place(row)}: the position is {cause}")
    return survey.take(np.flatnonzero(~stray))


def read_scans(source: Source, *, columns: Columns | None = None, say: Say = say_nothing) -> Table:
    """Scans in input order, those in which nothing was heard among them. Positions are not needed."""
    tables = [table for table, _ in _tables(source, {"zone": "", **(columns or {})}, say, test=True)]
    scans = with_sorted_aps(tables[0].scans if len(tables) == 1 else Scans.concat([t.scans for t in tables]))
    say(_summary(scans))
    if all("scan" in table.about for table in tables):
        label = pl.concat([table.about.select("scan") for table in tables], how="vertical_relaxed")["scan"]
        return Table(scans, label.cast(pl.String).to_numpy() if label.has_nulls() else label.to_numpy())
    return Table(scans, np.arange(len(scans)))


def long_table(survey: Survey) -> pl.DataFrame:
    """A row for each reading, in metres, as `read_survey` reads it. An empty scan has a row with no AP."""
    scans = survey.scans
    heard = np.diff(scans.indptr)
    scan = row_of_each(offsets(np.maximum(heard, 1)))
    reading = pl.Series(np.cumsum(heard[scan] > 0) - 1).set(pl.Series(heard[scan] == 0), None)
    about = pl.DataFrame(
        {
            "scan": np.arange(len(scans)),
            "device": pl.Series(scans.device.tolist(), dtype=pl.String).replace("", None),
            "time": pl.Series(scans.time_ms).replace(NO_TIME, None).cast(pl.Datetime("ms", "UTC")),
            "x": survey.xy[:, 0],
            "y": survey.xy[:, 1],
            "floor": pl.Series(survey.floors, dtype=pl.String).gather(survey.floor),
            "heading": pl.Series(scans.heading_deg).fill_nan(None),
        }
    )
    motion = []
    if scans.odometer_m is not None:
        motion += [
            pl.Series(role, metres, nan_to_null=True)
            for role, metres in zip(ODOMETER, scans.odometer_m.T.copy(), strict=True)
        ]
    if scans.moving is not None:
        motion.append(pl.Series("moving", scans.moving, nan_to_null=True) > 0)
    readings = about.hstack(motion)[scan].with_columns(
        ap=pl.Series(scans.aps, dtype=pl.String).gather(pl.Series(scans.ap).gather(reading)),
        rssi=pl.Series(scans.rssi_dbm).gather(reading),
    )
    return readings.select(
        "scan", "device", "time", "ap", "rssi", "x", "y", "floor", "heading", *(each.name for each in motion)
    )


def _tables(sources: Any, columns: Columns, say: Say, test: bool) -> Iterator[tuple[ParsedTable, Say]]:
    sources = sources if isinstance(sources, list | tuple) else [sources]
    if not sources:
        raise RadiofixError("No table was given.")
    named = set(map(plain, columns.values())) - {""}
    # It is asked of each cell in a file's first lines, and most of those repeat.
    hints = Hints(cache(lambda cell: is_known(cell) or (bool(named) and plain(cell) in named)), columns)
    for source in sources:
        is_path = isinstance(source, str | os.PathLike)
        with read_errors(str(source) if is_path else "the data frame"):
            sheets = sheets_at(Path(source), hints, test) if is_path else [from_frame(source)]
            for sheet in sheets:

                def say_of_sheet(line: str, name: str = sheet.name) -> None:
                    say(f"{name}: {line}")

                yield parse_table(sheet, columns, say_of_sheet), say_of_sheet


def _summary(scans: Scans) -> str:
    devices = len(set(scans.device) - {""})
    found = {"scan": len(scans), "reading": len(scans.ap), "AP": len(scans.aps), "device": devices}
    counts = ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in found.items() if count)
    empty = np.count_nonzero(np.diff(scans.indptr) == 0)
    return f"{counts}; nothing heard in {empty:,} of the scans" if empty else counts
