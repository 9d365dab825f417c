"""What the watch over APs reports."""

from typing import Literal

import msgspec

Problem = Literal["silent", "shifted", "swapped", "new"]


class Ailing(msgspec.Struct, frozen=True):
    """An AP with a problem. The position is the site file's, or else where it was heard loudest."""

    ap: str
    name: str
    problem: Problem
    detail: str
    floor: str
    x: float
    y: float
