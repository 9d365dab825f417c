"""Result tables as files."""

import io
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from radiofix.errors import RadiofixError
from radiofix.files import check_output, replacing

_SUFFIXES = (".csv", ".parquet")
_ROWS_AT_ONCE = 100_000


def check_table_path(path: Path, inputs: Iterable[object]) -> None:
    """Fails before the work, not after it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise RadiofixError(f"{path} must end in {' or '.join(_SUFFIXES)}.")
    check_output(path, inputs)


def write_table(table: pl.DataFrame, path: Path) -> None:
    with replacing(path) as stream:
        if path.suffix.lower() == ".parquet":
            # Through memory, as polars would hide a full disk in an error of its own.
            table.write_parquet(packed := io.BytesIO())
            stream.write(packed.getbuffer())
        else:
            for first in range(0, len(table) or 1, _ROWS_AT_ONCE):
                stream.write(csv_bytes(table.slice(first, _ROWS_AT_ONCE), header=first == 0))


def csv_bytes(table: pl.DataFrame, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = table.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    names = pl.DataFrame({"name": table.columns}).select(_as_text(pl.col("name")))["name"]
    safe = table.with_columns(_as_text(pl.col(pl.String))).rename(
        dict(zip(table.columns, names, strict=True))
    )
    return safe.write_csv(include_header=header).encode()


def _as_text(text: pl.Expr) -> pl.Expr:
    formula = text.str.contains(r"^\s*[=+\-@]|^[\t\r]") & ~text.str.contains(r"^[+-]?\d+(\.\d+)?$")
    return pl.when(formula).then(text.str.replace("^", "'")).otherwise(text)
