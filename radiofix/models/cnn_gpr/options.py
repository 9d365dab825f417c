"""What a user may choose, and the network that follows from it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from radiofix.models.estimator import WindowOptions

Width = Annotated[int, Meta(ge=1, le=4000)]


class CnnGprOptions(WindowOptions, frozen=True):
    preset: Literal["compact", "paper"] = "compact"
    kernel: Literal["matern", "se", "periodic", "none"] = "matern"  # none: the network alone
    widths: tuple[Width, Width, Width] | None = None  # None: the preset's
    epochs: Annotated[int, Meta(ge=1, le=10_000)] = 30
    walking: Annotated[float, Meta(ge=0, le=1)] = 0.5  # the share of training windows that move
    inducing: Annotated[int, Meta(ge=1, le=4096)] = 1536  # the GP's most inducing points on a floor
    folds: Annotated[int, Meta(ge=0, le=5)] | None = None  # validation networks; None: as many as needed


@dataclass(frozen=True)
class Design:
    side: int
    widths: tuple[int, int, int]
    compact: bool  # a separable first convolution, and batch normalisation
    dropout: float
    batch: int
    learning_rate: float
    steps: int


def design(options: CnnGprOptions, rounds: int, cells: int) -> Design:
    """For windows of up to `rounds` rounds."""
    if options.preset == "paper":
        # The paper's epoch, one image of each reference point, would end training before much is learned.
        steps = options.epochs * max(4, cells // 50)
        return Design(16, options.widths or (1000, 2000, 4000), False, 0.5, 50, 2e-4, steps)
    side = next(side for side in (1, 2, 4, 8, 16) if side * side >= rounds)
    # With more steps the network starts to recognise the survey's own scans, and gains nothing elsewhere.
    steps = options.epochs * max(10, cells // 100)
    if side <= 2:
        widths = (128, 256, 256) if cells > 256 else (128, 128, 128)
        return Design(side, options.widths or widths, True, 0.0, 256, 5e-3, steps)
    return Design(side, options.widths or (64, 64, 128), True, 0.0, 1024 // side, 5e-3, steps)
