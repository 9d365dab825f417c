"""Parsed scans as a survey: positions in metres, and floor labels."""

import re

import numpy as np
import polars as pl

from radiofix.signals.geo import GeoFrame
from radiofix.signals.survey import DEFAULT_FLOOR, Survey
from radiofix.tables.headers import listed, unit
from radiofix.tables.parse import ParsedTable
from radiofix.tables.sheet import ROW, Say

_WIDEST_SITE_M = 100_000
_NARROWEST_SITE_M = 0.05


def to_survey(table: ParsedTable, frame: GeoFrame | None, say: Say) -> Survey:
    """Its `frame` is set only if the table is in degrees: the frame given, or else one at the site."""
    sheet, about = table.sheet, table.about
    east, north = ("x", "y") if "x" in about and "y" in about else ("longitude", "latitude")
    if east not in about or north not in about:
        raise sheet.error(
            f"a survey needs x and y, or latitude and longitude. Its columns are {listed(sheet.headers)}. "
            "Name them with --column x=NAME --column y=NAME."
        )
    if unit(table.roles[east]) in ("px", "pixels"):
        raise sheet.error(f"{table.roles[east]!r} is in pixels. Convert the positions to metres.")
    xy = about.select(east, north).to_numpy(order="c")
    placed = np.isfinite(xy).all(axis=1)
    if not placed.all():
        first, readings = about[ROW][int(placed.argmin())], np.diff(table.scans.indptr)
        if 2 * readings[placed].sum() <= readings.sum():
            raise sheet.error("most readings, such as this one, have no position. Fill in every row.", first)
        say(f"left out {np.sum(~placed):,} scans with no position, the first on {sheet.place(first)}")
    about, xy = about.filter(placed), xy[placed]
    scans = table.scans if placed.all() else table.scans.take(np.flatnonzero(placed))

    in_range = (np.abs(xy) <= (180, 90)).all(axis=1)
    if east == "longitude" and in_range.mean() > 0.5:
        frame = frame or GeoFrame(*np.quantile(xy, 0.5, axis=0, method="lower")[::-1].round(6).tolist())
        xy = frame.to_metres(xy[:, 1], xy[:, 0])
        if (far := ~in_range | (np.abs(xy).max(axis=1) > _WIDEST_SITE_M)).any():
            raise sheet.error(
                f"this position is over {_WIDEST_SITE_M // 1000} km from the site. Check its latitude and "
                "longitude; if the columns hold metres, name them with --column x=NAME --column y=NAME.",
                about[ROW][int(far.argmax())],
            )
        say(f"positions are degrees, read as metres east and north of {frame.lat}, {frame.lon}")
    else:
        frame = None
        if east == "longitude":
            say("longitude and latitude are out of range for degrees, so they are read as metres")
        elif in_range.all() and 0 < np.ptp(xy, axis=0).max() < _NARROWEST_SITE_M:
            raise sheet.error("x and y span under 5 cm. If they are degrees, name them lon and lat.")

    label = _floor_labels(table, about)
    floors = tuple(sorted(label.unique(), key=floor_order))
    floor = label.cast(pl.Enum(floors)).to_physical().to_numpy().astype(np.int32)
    return Survey(scans, xy, floor, floors, frame)


def _floor_labels(table: ParsedTable, about: pl.DataFrame) -> pl.Series:
    label = pl.repeat(DEFAULT_FLOOR, about.height, eager=True)
    for role in ("floor", "building"):
        if role in about and not (blank := about[role] == "").all():
            if blank.any():
                problem = f"{table.roles[role]!r} is empty, though other rows name a {role}."
                raise table.sheet.error(problem, about[ROW][blank.arg_true()[0]])
            label = about[role] if role == "floor" else about[role] + "/" + label
    return label


def floor_order(label: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"((?:(?<![^/])-)?[0-9]+)", label)
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]
