"""The default model. docs/models.md describes it.

Training: `cells`, `visits`, `stances` ► `radio` (two `field`s) ► `mapping` ► an `atlas`;
 `fusion` learns from held-out windows.
Estimating: `search` ► `posterior` ► `recall`.
"""

from radiofix.models.radio_map.model import Auto

__all__ = ["Auto"]
