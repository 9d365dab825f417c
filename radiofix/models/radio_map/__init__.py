"""A radio map of each AP's level, weighed together with the nearest fingerprints. See docs/models.md.

Training: `cells`, `visits`, `stances` ► `signal_model` (two `field`s) ► `mapping` ► `atlas` ► `calibration`.
Estimating: `search` ► `posterior` ► `matching`.
"""

from radiofix.models.radio_map.model import RadioMap

__all__ = ["RadioMap"]
