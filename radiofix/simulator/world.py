"""Buildings with APs in them: what a device hears at any place."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from radiofix.signals.arrays import Float32s, Float64s, Int32s, Int64s, Texts, offsets
from radiofix.signals.scans import Scans
from radiofix.signals.survey import Survey
from radiofix.simulator.building import Building
from radiofix.simulator.radio import FIELD_CELLS, Radio, Transmitters, mean_levels, shadowing_field

_CHUNK = 4096  # scans worked out at a time, to bound the dense (scans, APs) arrays
_LUCK_SIGMAS = 3  # how far shadowing and noise together may lift a level above the weakest heard


@dataclass(frozen=True)
class World:
    """Each floor has its own frame, and no building hears another. Every change gives a new world."""

    name: str
    buildings: tuple[Building, ...]
    radio: Radio
    seed: int
    aps: tuple[str, ...]
    ap_xy: Float64s  # (a, 2)
    ap_floor: Int32s  # (a,) indices into `floors`
    ap_gain_db: Float64s  # (a,) -inf for a dead AP
    field: Float64s
    field_corner: Float64s  # (a, storeys, 2)

    @classmethod
    def build(
        cls,
        name: str,
        buildings: Sequence[Building],
        radio: Radio,
        seed: int = 0,
        ap_xy: Float64s | None = None,
    ) -> Self:
        """Every floor gets APs at `ap_xy` (a, 2), or else on a loose grid."""
        rng = np.random.default_rng([seed, *radio.ap_prefix.encode()])
        per_floor = []
        for building in buildings:
            grid = building.grid(radio.ap_spacing_m)
            for _ in building.floors:
                loose = grid + rng.uniform(-0.2, 0.2, grid.shape) * radio.ap_spacing_m
                per_floor.append(loose.clip(0.5, building.size_m - 0.5).round(1) if ap_xy is None else ap_xy)
        ap_floor = np.repeat(np.arange(len(per_floor), dtype=np.int32), list(map(len, per_floor)))
        count, storeys = len(ap_floor), max(building.storeys for building in buildings)
        return cls(
            name=name,
            buildings=tuple(buildings),
            radio=radio,
            seed=seed,
            aps=tuple(f"{radio.ap_prefix}:{number.to_bytes(2).hex(':')}" for number in range(1, count + 1)),
            ap_xy=np.concatenate(per_floor, dtype=np.float64),
            ap_floor=ap_floor,
            ap_gain_db=np.zeros(count),
            field=shadowing_field(rng),
            field_corner=rng.uniform(0, FIELD_CELLS, (count, storeys, 2)),
        )

    @property
    def floors(self) -> tuple[str, ...]:
        return tuple(label for building in self.buildings for label in building.floors)

    def ground_floors(self) -> Iterator[tuple[Building, int]]:
        """Each building, and the index in `floors` of its lowest."""
        return ((building, self.floors.index(building.floors[0])) for building in self.buildings)

    def with_radio(self, **changes: Any) -> Self:
        """The same APs and shadowing under other conditions, such as `wall_db=2`."""
        return replace(self, radio=replace(self.radio, **changes))

    def with_gain(self, aps: Iterable[str], gain_db: float) -> Self:
        gains = self.ap_gain_db.copy()
        gains[[self.aps.index(ap) for ap in aps]] = gain_db
        return replace(self, ap_gain_db=gains)

    def without(self, aps: Iterable[str]) -> Self:
        """These APs are dead. Indices into `aps` keep their meaning."""
        return self.with_gain(aps, -np.inf)

    def with_moved(self, ap: str, xy: tuple[float, float], floor: str | None = None) -> Self:
        """The AP is elsewhere, with the new shadows that this brings."""
        number = self.aps.index(ap)
        ap_xy, ap_floor, corner = self.ap_xy.copy(), self.ap_floor.copy(), self.field_corner.copy()
        ap_xy[number] = xy
        corner[number] += FIELD_CELLS / 2
        if floor is not None:
            ap_floor[number] = self.floors.index(floor)
        return replace(self, ap_xy=ap_xy, ap_floor=ap_floor, field_corner=corner)

    def mean_levels(self, xy: Float64s, floor: Int32s) -> Float32s:
        """(n, a) dBm before noise at (n, 2) places; -inf for an AP that is dead or in another building."""
        radio = self.radio
        luck_db = _LUCK_SIGMAS * float(np.hypot(radio.shadowing_db, radio.noise_db))
        losses = radio.exponent, radio.wall_db, radio.most_walls, radio.floor_db
        model = tuple(
            map(float, (*losses, radio.shadowing_db, radio.shadowing_m, radio.weakest_dbm - luck_db))
        )
        levels = np.full((len(xy), len(self.aps)), -np.inf, np.float32)
        for building, ground in self.ground_floors():
            rows, aps = (
                np.flatnonzero((each >= ground) & (each < ground + building.storeys))
                for each in (floor, self.ap_floor)
            )
            level_dbm = radio.level_at_1m_dbm + self.ap_gain_db[aps]
            own = Transmitters(
                self.ap_xy[aps], self.ap_floor[aps] - ground, level_dbm, self.field_corner[aps]
            )
            places = xy[rows].astype(np.float64), (floor[rows] - ground).astype(np.int32)
            walls = building.x_edges, building.y_edges, building.cells
            levels[np.ix_(rows, aps)] = mean_levels(*places, own, walls, self.field, model)
        return levels

    def hear(
        self,
        device: Texts,
        time_ms: Int64s,
        xy: Float64s,
        floor: Int32s,
        rng: np.random.Generator,
        gain_db: Float64s | float = 0.0,
    ) -> Survey:
        """One scan, in whole dBm, for each of n devices at (n, 2) places. A scan may be empty."""
        radio = self.radio
        gains_db = np.broadcast_to(gain_db, len(xy))
        counts, aps, readings = [], [], []
        for first in range(0, max(len(xy), 1), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            levels = self.mean_levels(xy[chunk], floor[chunk]) + gains_db[chunk, None].astype(np.float32)
            row, ap = np.nonzero(levels > radio.weakest_dbm - _LUCK_SIGMAS * radio.noise_db - 1)
            rssi_dbm = np.minimum(np.rint(levels[row, ap] + rng.normal(0, radio.noise_db, len(row))), -2)
            heard = (rssi_dbm >= radio.weakest_dbm) & (rng.random(len(row)) >= radio.missed)
            counts.append(np.bincount(row[heard], minlength=len(levels)))
            aps.append(ap[heard].astype(np.int32))
            readings.append(rssi_dbm[heard].astype(np.float32))
        scans = Scans(
            device=device,
            time_ms=time_ms,
            heading_deg=np.full(len(xy), np.nan, np.float32),
            indptr=offsets(np.concatenate(counts)),
            ap=np.concatenate(aps),
            rssi_dbm=np.concatenate(readings),
            aps=self.aps,
        )
        return Survey(scans, xy, floor.astype(np.int32), self.floors)
