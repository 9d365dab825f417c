"""Surveys, tests and recorded scans, from the files and frames that people have. See docs/tables.md."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from radiofix.tables.read import Columns, Source, long_table, read_scans, read_survey

__all__ = ["Columns", "Source", "long_table", "read_scans", "read_survey"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that reading a device register does not wait for numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'radiofix.tables' has no attribute {name!r}")
    return resolve_name(f"radiofix.tables.read:{name}")
