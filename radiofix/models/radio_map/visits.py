"""A survey boiled down to visits: what was heard on one stay in one cell, facing one way.

Scans of one stay repeat each other's errors, so the radio map counts visits, not scans.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from radiofix.models.radio_map.atlas import strength_of
from radiofix.signals.arrays import Float32s, Float64s, Int64s
from radiofix.signals.scans import NO_TIME
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Means

SECTORS = 4
_LONGEST_PAUSE_MS = 60_000
_MOST_VISITS_TO_A_CELL = 2


@dataclass(frozen=True)
class Visits:
    """v visits, in the order of their cells. The sparse arrays are (v, APs) sums over a visit's windows."""

    cell: Int64s  # (v,)
    sector: Int64s  # (v,)
    xy: Float64s  # (v, 2)
    facing: Float64s  # (v, 2) the mean unit vector of the heading; zero where it is unknown
    windows: Float64s  # (v,) how many
    clock_s: Float64s  # (v,) far apart for two devices, and for visits with no time
    heard: csr_array
    level_dbm: csr_array
    strength: csr_array
    of_window: Int64s  # (n,)

    @classmethod
    def of(cls, survey: Survey, means: Means, cell: Int64s, first_sector_deg: float) -> Self:
        """`survey` gives the device, time, heading and position of each row of `means`."""
        scans = survey.scans
        sector = sectors_of(scans.heading_deg, first_sector_deg)
        stance = np.unique(cell * (SECTORS + 1) + sector, return_inverse=True)[1]
        device = np.unique(scans.device.astype(str), return_inverse=True)[1]
        order = np.lexsort((scans.time_ms, device))
        moves_on = (np.diff(stance[order]) != 0) | (np.diff(device[order]) != 0)
        stay = np.zeros(len(survey), np.int64)
        stay[order[1:]] = np.cumsum(moves_on | (np.diff(scans.time_ms[order]) > _LONGEST_PAUSE_MS))
        stay = np.unique(stance * len(survey) + stay, return_inverse=True)[1]  # in turn within each cell
        key = stance * _MOST_VISITS_TO_A_CELL + np.where(sector > 0, 0, stay % _MOST_VISITS_TO_A_CELL)
        _, first, visit = np.unique(key, return_index=True, return_inverse=True)
        total = csr_array((np.ones(len(visit)), (visit, np.arange(len(visit)))))
        windows = total.sum(axis=1)

        def summed(values: Float64s) -> csr_array:
            return total @ csr_array((values, means.ap, means.indptr), (len(survey), len(scans.aps)))

        heading, level_dbm = np.radians(scans.heading_deg), means.rssi_dbm.astype(np.float64)
        facing = np.nan_to_num(np.column_stack([np.cos(heading), np.sin(heading)]))
        time_s = np.where(scans.time_ms == NO_TIME, -1e4 * visit, scans.time_ms / 1000)
        return cls(
            cell=cell[first],
            sector=sector[first],
            xy=total @ survey.xy / windows[:, None],
            facing=total @ facing / windows[:, None],
            windows=windows,
            clock_s=(time_s + 1e10 * device)[first],
            heard=summed(np.ones(len(level_dbm))),
            level_dbm=summed(level_dbm),
            strength=summed(strength_of(level_dbm)),
            of_window=visit,
        )

    def __len__(self) -> int:
        return len(self.cell)

    def dense(self, rows: Int64s) -> tuple[Int64s, Float64s, Float64s]:
        """The a APs heard on these visits, how often (rows, a), and their mean levels, 0 where never."""
        heard = self.heard[rows]
        aps = np.unique(heard.indices)
        count = heard[:, aps].toarray()
        return aps, count, self.level_dbm[rows][:, aps].toarray() / np.maximum(count, 1)


def sectors_of(heading_deg: Float32s, first_sector_deg: float) -> Int64s:
    """1 to SECTORS, or 0 for no heading."""
    known = np.isfinite(heading_deg)
    turned = np.where(known, heading_deg, 0) % 360 - first_sector_deg
    return known * (1 + np.rint(turned * SECTORS / 360).astype(np.int64) % SECTORS)


def main_heading_deg(survey: Survey) -> float:
    """Surveyors face along corridors and shelves: the direction on which to centre the first sector."""
    turns = np.exp(1j * SECTORS * np.radians(survey.scans.heading_deg.astype(np.float64)))
    return float(np.degrees(np.angle(np.nansum(turns))) / SECTORS)
