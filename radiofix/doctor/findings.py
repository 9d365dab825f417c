"""What doctor found, and what to do about it."""

from typing import Literal, NamedTuple

Level = Literal["ok", "warning", "problem"]  # a problem loses or spoils fixes now


class Finding(NamedTuple):
    level: Level
    subject: str
    found: str
    remedy: str = ""
