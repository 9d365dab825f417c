"""GPs from signals to a place: one that names the floor, and one for the position on each floor.

Regressing x and y directly lets noise in the weights of far fingerprints pull a fix by metres on a large
floor. So the floor is covered with overlapping regions, and the GP regresses each one's share φ of a
position, and φ times the offset from its centre. Summing over the regions gives the direct regression back;
weighting them by φ³ silences the far ones.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from scipy.sparse import csr_array

from radiofix.models.estimator import Learned
from radiofix.models.gp.kernels import Kernel
from radiofix.models.gp.regression import Gp
from radiofix.signals.arrays import Float32s, Float64s, Int64s

_REGION_WIDTH = 0.6  # the deviation of a region's bell, in grid steps
_LEAST_SHARE = 1e-6
_LEAST_ODDS = 0.05
_SHARPNESS, _LEAST_CODE = 3, 0.02  # a regressed one-hot code is much flatter than the odds that it stands for


class Regressed(NamedTuple):
    xy: Float64s  # (n, 2)
    spread_m: Float64s  # (n,) how far apart the regions' answers lie
    extras: Float64s  # (n, e) further targets that were regressed along with the position


def likely_floors(probability: Float32s) -> Iterator[tuple[int, Int64s]]:
    """Each floor, with the rows of `probability` (n, f) for which it is worth a GP's time."""
    likely = probability >= _LEAST_ODDS * probability.max(axis=1, keepdims=True)
    for floor in np.flatnonzero(likely.any(axis=0)).tolist():
        yield floor, np.flatnonzero(likely[:, floor])


@dataclass(frozen=True)
class Regions:
    centres: Float64s  # (r, 2)
    step_m: float

    def encode(self, xy: Float64s) -> Float64s:
        """Positions (n, 2) to targets (n, 3r)."""
        east, north = xy[:, :1] - self.centres[:, 0], xy[:, 1:] - self.centres[:, 1]
        share = np.exp(-0.5 * (east**2 + north**2) / (_REGION_WIDTH * self.step_m) ** 2)
        share = np.where(share > _LEAST_SHARE, share, 0)
        share /= share.sum(axis=1, keepdims=True)
        return np.hstack([share, share * east, share * north])

    def decode(self, predicted: Float64s) -> Regressed:
        share, east, north, extras = np.hsplit(predicted, len(self.centres) * np.arange(1, 4))
        share = np.maximum(share, _LEAST_SHARE)
        weight = share * share * share
        weight /= weight.sum(axis=1, keepdims=True)
        xy, variance = np.empty((len(share), 2)), np.zeros(len(share))
        for axis, offset in enumerate((east, north)):
            answers = self.centres[:, axis] + np.clip(offset / share, -self.step_m, self.step_m)
            xy[:, axis] = (weight * answers).sum(axis=1)
            variance += (weight * (answers - xy[:, axis, None]) ** 2).sum(axis=1)
        return Regressed(xy, np.sqrt(variance), extras)


@dataclass(frozen=True)
class PositionGp:
    gps: list[Gp]  # by floor; they share one kernel
    regions: list[Regions]

    def locate(self, rows: csr_array, floor: int) -> Regressed:
        return self.regions[floor].decode(self.gps[floor].predict(rows))

    def learned(self, name: str) -> Learned:
        tensors: dict[str, Any] = {}
        for floor, (gp, regions) in enumerate(zip(self.gps, self.regions, strict=True)):
            tensors |= gp.tensors(f"{name}.{floor}") | {f"{name}.{floor}.centres": regions.centres}
        steps_m = [regions.step_m for regions in self.regions]
        return Learned({name: {"kernel": asdict(self.gps[0].basis.kernel), "steps_m": steps_m}}, tensors)

    @classmethod
    def restore(cls, learned: Learned, name: str) -> Self:
        kernel = msgspec.convert(learned.settings[name]["kernel"], Kernel)
        steps_m = learned.settings[name]["steps_m"]
        tensors: dict[str, Any] = learned.tensors
        return cls(
            [Gp.restore(kernel, tensors, f"{name}.{floor}") for floor in range(len(steps_m))],
            [Regions(tensors[f"{name}.{floor}.centres"], step_m) for floor, step_m in enumerate(steps_m)],
        )


@dataclass(frozen=True)
class FloorGp:
    gp: Gp | None  # None on a site of one floor

    def probability(self, rows: csr_array, prior: Float32s | float = 1.0) -> Float32s:
        """(n, f), with `prior` as a factor."""
        code = self.gp.predict(rows) if self.gp else np.ones((rows.shape[0], 1))
        odds = prior * np.maximum(code, _LEAST_CODE) ** _SHARPNESS
        return (odds / odds.sum(axis=1, keepdims=True)).astype(np.float32)

    def learned(self) -> Learned:
        if self.gp is None:
            return Learned({"floor_kernel": None}, {})
        return Learned({"floor_kernel": asdict(self.gp.basis.kernel)}, self.gp.tensors("floor"))

    @classmethod
    def restore(cls, learned: Learned) -> Self:
        kernel = learned.settings["floor_kernel"]
        return cls(kernel and Gp.restore(msgspec.convert(kernel, Kernel), learned.tensors, "floor"))
