"""DGPR: six GPs place a window from pairs of its moments, and Q-learning fuses them. See docs/papers.md."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta

from radiofix.models.dgpr.hidden import HiddenLayers
from radiofix.models.dgpr.moments import Moments
from radiofix.models.dgpr.pairs import PairGps, PairWeights, Predictions
from radiofix.models.dgpr.q_fusion import length_class
from radiofix.models.estimator import Estimates, Expected, Learned, Options, Training, WindowOptions
from radiofix.signals.arrays import Bools
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, WindowSpec

KernelName = Literal["rational-quadratic", "exp-sine-squared", "white", "matern", "constant"]


class DgprOptions(WindowOptions, frozen=True):
    kernel: KernelName = "matern"
    depth: Annotated[int, Meta(ge=1, le=4)] = 1  # GP layers; 1 has no hidden layer
    inducing: Annotated[int, Meta(ge=1, le=4096)] = 1536  # each GP's most inducing points on a floor


@dataclass(frozen=True)
class Dgpr:
    options_type: ClassVar[type[Options]] = DgprOptions

    window: WindowSpec
    pairs: PairGps
    hidden: HiddenLayers | None
    fusion: PairWeights

    @classmethod
    def fit(cls, survey: Survey, options: DgprOptions, training: Training) -> tuple["Dgpr", Expected | None]:
        from radiofix.models.dgpr.fitting import fit  # brings torch, which serving does without

        return fit(survey, options, training)

    def estimate(self, windows: Windows) -> Estimates:
        moments = Moments.of(windows)
        length = length_class(moments.depth)
        wanted = self.fusion.weights[length].sum(axis=0) > 0
        estimates = self.fusion.fuse(self.predict(moments, wanted), length)
        estimates.floor_probability[moments.depth == 0] = 0
        return estimates

    def predict(self, moments: Moments, wanted: Bools) -> Predictions:
        """The `wanted` (6,) pairs' predictions, through all layers."""
        predictions = self.pairs.predict(moments, wanted)
        return predictions._replace(xy=self.hidden.apply(predictions.xy)) if self.hidden else predictions

    def learned(self) -> Learned:
        learned = self.pairs.learned()
        learned.settings["window"] = [self.window.scans, self.window.span_ms]
        learned.settings["fusion"] = [np.asarray(part).tolist() for part in vars(self.fusion).values()]
        if self.hidden:
            learned.tensors.update({f"hidden.{name}": array for name, array in vars(self.hidden).items()})
        return learned

    @classmethod
    def restore(cls, learned: Learned, survey: Survey, options: DgprOptions) -> Self:
        settings, hidden = learned.settings, None
        if "hidden.inducing" in learned.tensors:
            arrays: list[Any] = [learned.tensors[f"hidden.{each.name}"] for each in fields(HiddenLayers)]
            hidden = HiddenLayers(*arrays)
        weights, scales, *numbers = settings["fusion"]
        fusion = PairWeights(np.array(weights), np.array(scales), *numbers)
        return cls(WindowSpec(*settings["window"]), PairGps.restore(learned), hidden, fusion)
