"""Answers as JSON and as CSV. polars does the work, so other threads are not held up."""

from collections.abc import Mapping

import polars as pl

from radiofix.tables.export import csv_bytes

TIMES = ("time", "since", "until")
_OPTIONAL = ("name", "type", "until", "lat", "lon")  # left out where they are null


def with_names(rows: pl.DataFrame, names: Mapping[str, str]) -> pl.DataFrame:
    """Adds each device's name in the register."""
    if "device" not in rows.columns:
        return rows
    devices = rows["device"].unique()
    named = pl.Series(list(map(names.get, devices.to_list())), dtype=pl.String)
    name = pl.col("device").replace_strict(devices, named, return_dtype=pl.String)
    return rows.select("device", name.alias("name"), pl.exclude("device"))


def json_objects(rows: pl.DataFrame) -> pl.Series:
    return rows.select(_as_json(rows)).to_series()


def _as_json(rows: pl.DataFrame) -> pl.Expr:
    sparse = [name for name in rows.columns if name in _OPTIONAL and rows[name].has_nulls()]
    empty = {name for name in sparse if not rows[name].count()}
    objects = pl.struct(pl.exclude(empty)).struct.json_encode()
    if len(sparse) > len(empty):  # inside a string every quote is escaped, so no user's text can match
        objects = objects.str.replace_many([f',"{name}":null' for name in sparse], [""])
    return objects


def stored_fixes(moves: pl.DataFrame) -> dict[str, bytes]:
    """By device, as Redis would hold them: a fix's name and type come from the register."""
    fixes = json_objects(moves.drop("type")).cast(pl.Binary)
    return dict(zip(moves["device"].to_list(), fixes.to_list(), strict=True))


def json_array(rows: pl.DataFrame) -> list[bytes]:
    """In pieces to be written one after another."""
    joined = _as_json(rows).str.join(",").cast(pl.Binary)
    parts = pl.collect_all(part.lazy().select(joined) for part in rows.iter_slices(8_000))
    pieces = [piece for part in parts for piece in (b",", part.item())]
    return [b"[", *pieces[1:], b"]"]


def utc(column: str) -> pl.Expr:
    """As a spreadsheet reads a time."""
    return pl.from_epoch(column, "ms").dt.to_string("%Y-%m-%d %H:%M:%S")


def as_csv(rows: pl.DataFrame) -> bytes:
    return csv_bytes(
        rows.with_columns(utc(name).alias(f"{name}_utc") for name in TIMES if name in rows.columns)
    )
