"""A building: identical floors, each a grid of cells that are rooms or corridor."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely

from radiofix.signals.arrays import Bools, Float64s, Int32s

CORRIDOR = -1
_ROOM_M = 6.0
_CORRIDOR_M = 3.0
DOOR_M = 1.1
_WALL_M = 0.15


@dataclass(frozen=True)
class Building:
    """A wall stands between any two cells that differ. Metres run from the south-west corner."""

    key: str  # of its floors' labels, as in "east/3"; may be empty
    storeys: int
    x_edges: Float64s  # (columns + 1,)
    y_edges: Float64s  # (rows + 1,)
    cells: Int32s  # (columns, rows) a room's number, or CORRIDOR

    @classmethod
    def with_corridors(cls, key: str = "", *, storeys: int, corridors: int, rooms_along: int) -> Self:
        """Rooms along east-west corridors, joined by a passage at each end, with a lift in the west."""
        widths = [_CORRIDOR_M, *[_ROOM_M] * rooms_along, _CORRIDOR_M]
        depths = [_ROOM_M, _CORRIDOR_M, _ROOM_M] * corridors
        is_room = np.outer(np.equal(widths, _ROOM_M), np.equal(depths, _ROOM_M))
        cells = np.full(is_room.shape, CORRIDOR, np.int32)
        cells.T[is_room.T] = np.arange(is_room.sum())
        return cls(key, storeys, np.cumsum([0, *widths]), np.cumsum([0, *depths]), cells)

    @classmethod
    def hall(cls, side_m: float, partitions: int) -> Self:
        """One square floor, with this many partitions each way. People cross it in straight lines."""
        edges = np.linspace(0, side_m, partitions + 2)
        cells = np.arange((partitions + 1) ** 2, dtype=np.int32).reshape(partitions + 1, -1).T.copy()
        return cls("", 1, edges, edges, cells)

    @property
    def floors(self) -> tuple[str, ...]:
        return tuple(f"{self.key}/{storey}".lstrip("/") for storey in range(1, self.storeys + 1))

    @property
    def size_m(self) -> Float64s:
        return np.array([self.x_edges[-1], self.y_edges[-1]])

    @property
    def rooms(self) -> Float64s:
        """(rooms, 4) west, south, east and north, in the order of their numbers."""
        row, column = np.nonzero(self.cells.T != CORRIDOR)
        x, y = self.x_edges, self.y_edges
        return np.stack([x[column], y[row], x[column + 1], y[row + 1]], axis=1)

    @property
    def corridors_y(self) -> Float64s:
        """The middle line of each east-west corridor."""
        is_corridor: Bools = np.all(self.cells == CORRIDOR, axis=0)
        return ((self.y_edges[:-1] + self.y_edges[1:]) / 2)[is_corridor]

    @property
    def passages_x(self) -> tuple[float, float]:
        """The middle line of the passage at the west end, and of that at the east end."""
        return _CORRIDOR_M / 2, self.x_edges[-1] - _CORRIDOR_M / 2

    def doors(self) -> tuple[Float64s, Float64s]:
        """Each room's door (rooms, 2), and the middle line (rooms,) of the corridor that it opens on."""
        west, south, east, north = self.rooms.T
        nearest = np.abs(self.corridors_y - (south + north)[:, None] / 2).argmin(axis=1)
        corridor_y = self.corridors_y[nearest]
        return np.stack([(west + east) / 2, np.where(corridor_y > north, north, south)], axis=1), corridor_y

    def walkable(self) -> shapely.Geometry:
        """The floor less its walls, which have doors."""
        walls = shapely.union_all(shapely.boundary(shapely.box(*self.rooms.T)))
        walls -= shapely.multipoints(self.doors()[0]).buffer(DOOR_M / 2, cap_style="square")
        return shapely.box(0, 0, *self.size_m) - walls.buffer(
            _WALL_M / 2, cap_style="flat", join_style="mitre"
        )

    def grid(self, spacing_m: float) -> Float64s:
        """(n, 2) centres of equal tiles about `spacing_m` across, row by row."""
        counts = np.maximum(np.round(self.size_m / spacing_m), 1)
        x, y = (
            (np.arange(count) + 0.5) * size / count for count, size in zip(counts, self.size_m, strict=True)
        )
        return np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
