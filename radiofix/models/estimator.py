"""The one interface that every model implements.

Another package adds one by naming its class in the entry point group `radiofix.models`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from radiofix.errors import RadiofixError
from radiofix.progress import Progress, no_progress
from radiofix.signals.arrays import Float32s, Int64s
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, WindowSpec

USUAL_STEADY_SHARE = 0.7


@dataclass(frozen=True)
class Estimates:
    """What n windows say, for each of f floors. Each floor has its own frame, so positions are per floor.

    The likeliest floor always has a position; another floor's may be NaN. A window that fits
    nowhere on the site has a row of zeros in `floor_probability`, and gives no fix.
    """

    floor_probability: Float32s  # (n, f)
    xy: Float32s  # (n, f, 2) metres: where the device is, if it is on that floor
    accuracy_m: Float32s  # (n, f) the radius that holds the truth 9 times in 10
    # The share of the squared error that stays the same while a device is parked, and so never averages out.
    steady_share: float = USUAL_STEADY_SHARE
    lag_s: float = 0.0  # how far the estimates trail a moving device, where training could measure it
    span_ms: Int64s | None = None  # (n,) from each window's oldest scan to its newest; `Model` fills it in

    def take(self, rows: Int64s) -> Self:
        probability, xy, accuracy_m = self.floor_probability[rows], self.xy[rows], self.accuracy_m[rows]
        return replace(self, floor_probability=probability, xy=xy, accuracy_m=accuracy_m)

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*((part.floor_probability, part.xy, part.accuracy_m) for part in parts), strict=True)
        probability, xy, accuracy_m = map(np.concatenate, arrays)
        return replace(parts[0], floor_probability=probability, xy=xy, accuracy_m=accuracy_m)


@dataclass(frozen=True)
class Expected:
    """Errors on survey points or walks that were held out of training."""

    mean_error_m: float
    p90_error_m: float
    floor_hits: float  # a share, 0 to 1


@dataclass(frozen=True)
class Training:
    """How to run a training: nothing here describes the model."""

    seed: int = 0
    device: str = "cpu"  # torch's name for it
    progress: Progress = no_progress

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", self.device):
            raise RadiofixError(f"Cannot train on {self.device!r}. The device is cpu, cuda or cuda:N.")
        if self.seed < 0:
            raise RadiofixError(f"The seed is {self.seed}. Give one that is 0 or more.")


@dataclass(frozen=True)
class Learned:
    """All that training found, as a model folder stores it."""

    settings: dict[str, Any]  # JSON
    tensors: dict[str, NDArray[np.generic]]  # safetensors

    def __or__(self, other: "Learned") -> "Learned":
        return Learned(self.settings | other.settings, self.tensors | other.tensors)


class Options(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base of each model's options: keywords of `radiofix.train`, and flags of the command."""


class WindowOptions(Options, frozen=True):
    """Where these are None, the survey decides."""

    window: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None  # most scans
    window_seconds: Annotated[float, msgspec.Meta(ge=0, le=3600)] | None = None


class Estimator(Protocol):
    """The survey that an estimator gets is centred, so float32 is enough for positions.

    Every AP and floor of it has a scan, and no scan is empty.
    """

    options_type: ClassVar[type[Options]]

    @property
    def window(self) -> WindowSpec: ...

    @classmethod
    def fit(cls, survey: Survey, options: Any, training: Training) -> tuple[Self, Expected | None]:
        """`Expected` is None when the survey is too small to hold anything out."""
        ...

    def estimate(self, windows: Windows) -> Estimates:
        """A window's estimate does not depend on the others. Callers send at most 4,096 at a time."""
        ...

    def learned(self) -> Learned: ...

    @classmethod
    def restore(cls, learned: Learned, survey: Survey, options: Any) -> Self: ...
