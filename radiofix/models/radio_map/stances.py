"""Stances: the ways that a device is held. A body between it and an AP takes ten dB or more off the level.

A map for each stance is much sharper than one for all. Stances come from the survey's headings or, where it
has none but its points were visited twice, from what the levels themselves show.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array
from scipy.spatial import KDTree

from radiofix.models.radio_map.visits import SECTORS, Visits, sectors_of
from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s

_LEAST_SHARE = 0.08  # of the windows, for a sector to get a map
_COMPASS_TRUST = 6.0  # von Mises' concentration
_ANY_STANCE, _ANY_STANCE_WITH_COMPASS = -0.7, -4.0  # log priors
_LEAST_REVISITED = 12
_NEIGHBOURS = 12


@dataclass(frozen=True)
class Stances:
    """The s maps to make."""

    sector: Int64s  # (s,) 0 is the map for any stance
    facing: Float64s  # (s, 2)
    # (s, 4) a map's log prior: the first column, plus, for a known heading h, the rest · (1, cos h, sin h)
    prior: Float64s

    @classmethod
    def of(cls, heading_deg: Float32s, first_sector_deg: float, *, compass: bool) -> Self:
        """Without `compass`, these headings are only labels, and say nothing about a live scan's."""
        count = np.bincount(sectors_of(heading_deg, first_sector_deg), minlength=SECTORS + 1)
        common = 1 + np.flatnonzero(count[1:] >= _LEAST_SHARE * count.sum())
        sector = common if len(common) == SECTORS else np.append(0, common)
        angle = np.radians(first_sector_deg + (sector - 1) * 360 / SECTORS)
        facing = np.column_stack([np.cos(angle), np.sin(angle)]) * (sector > 0)[:, None]
        prior = np.column_stack([np.zeros(len(sector)), -np.ones(len(sector)), facing]) * _COMPASS_TRUST
        prior[sector == 0, :2] = _ANY_STANCE, _ANY_STANCE_WITH_COMPASS
        prior[:, 1:] *= compass
        return cls(sector, facing, prior)


ONE_STANCE = Stances(np.zeros(1, np.int64), np.zeros((1, 2)), np.zeros((1, 4)))


def hidden_stances(visits: Visits, floor: Int32s) -> Float32s | None:
    """(v,) 0 or 180 for the two visits of each cell, such that neighbouring cells' visits differ alike.

    NaN for a cell's only visit. None if too few cells have two.
    """
    first = np.flatnonzero(np.diff(visits.cell) == 0)
    if len(first) < max(_LEAST_REVISITED, len(visits) / 4):
        return None
    level_dbm = visits.level_dbm.multiply(visits.heard.power(-1)).tocsr()
    both = visits.heard[first].sign() * visits.heard[first + 1].sign()
    change = (level_dbm[first] - level_dbm[first + 1]) * both
    change -= diags_array(change.sum(axis=1) / np.maximum(both.sum(axis=1), 1)) @ both  # a gain is no stance
    change = (diags_array((change.power(2).sum(axis=1) + 1e-6) ** -0.5) @ change).tocsr()

    places = np.column_stack([visits.xy[first], 1e4 * floor[first]])
    away_m, other = KDTree(places).query(places, range(2, min(_NEIGHBOURS + 2, len(first) + 1)))
    one, other = np.repeat(np.arange(len(first)), other.shape[1]), other.ravel()
    alike = (change[one] * change[other]).sum(axis=1) / (1 + (away_m / np.median(away_m)) ** 2).ravel()
    agreement = coo_array((alike, (one, other)), (len(first), len(first))).tocsr()
    agreement += agreement.T
    sign = _agreeing_signs(agreement)
    heading_deg = np.full(len(visits), np.nan, np.float32)
    heading_deg[first], heading_deg[first + 1] = 90 - 90 * sign, 90 + 90 * sign
    return heading_deg


def _agreeing_signs(agreement: csr_array) -> Float64s:
    """Signs s that make s · agreement · s large, chosen in turn: the one with the most evidence first."""
    sign, evidence = np.zeros((2, agreement.shape[0]))
    for _ in range(len(sign)):
        turn = np.where(sign == 0, np.abs(evidence), -1).argmax()
        sign[turn] = 1 if evidence[turn] >= 0 else -1
        links = slice(agreement.indptr[turn], agreement.indptr[turn + 1])
        evidence[agreement.indices[links]] += sign[turn] * agreement.data[links]
    return np.where(evidence * sign < 0, -sign, sign)
