"""CNN+GPR: a convolutional network weighs the reference points, and a GP corrects its error."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from radiofix.models.cnn_gpr.correction import Correction, uncorrected
from radiofix.models.cnn_gpr.images import Images
from radiofix.models.cnn_gpr.network import Network
from radiofix.models.cnn_gpr.options import CnnGprOptions
from radiofix.models.estimator import USUAL_STEADY_SHARE, Estimates, Expected, Learned, Options, Training
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, WindowSpec


@dataclass(frozen=True)
class CnnGpr:
    options_type: ClassVar[type[Options]] = CnnGprOptions

    window: WindowSpec
    round_ms: int
    network: Network
    correction: Correction | None
    accuracy_scale: float
    steady_share: float = USUAL_STEADY_SHARE
    lag_s: float = 0.0

    @classmethod
    def fit(
        cls, survey: Survey, options: CnnGprOptions, training: Training
    ) -> tuple["CnnGpr", Expected | None]:
        from radiofix.models.cnn_gpr.fitting import fit  # brings torch, which serving does without

        return fit(survey, options, training)[:2]

    def estimate(self, windows: Windows) -> Estimates:
        images = Images.of(windows, self.round_ms, self.network.side**2)
        guess = self.network.guess(images)
        estimates = self.correction.correct(guess, images) if self.correction else uncorrected(guess)
        estimates.floor_probability[windows.indptr[windows.start] == windows.indptr[windows.stop]] = 0
        accuracy_m = np.float32(self.accuracy_scale) * estimates.accuracy_m
        return replace(estimates, accuracy_m=accuracy_m, steady_share=self.steady_share, lag_s=self.lag_s)

    def learned(self) -> Learned:
        gp = self.correction.learned() if self.correction else Learned({}, {})
        settings = {
            "window": [self.window.scans, self.window.span_ms],
            "round_ms": self.round_ms,
            "side": self.network.side,
            "accuracy_scale": self.accuracy_scale,
            "steady_share": self.steady_share,
            "lag_s": self.lag_s,
        }
        weights = {f"network.{each.name}": getattr(self.network, each.name) for each in fields(Network)[1:]}
        return Learned(settings, weights) | gp

    @classmethod
    def restore(cls, learned: Learned, survey: Survey, options: CnnGprOptions) -> Self:
        settings = learned.settings
        weights: list[Any] = [learned.tensors[f"network.{each.name}"] for each in fields(Network)[1:]]
        return cls(
            WindowSpec(*settings["window"]),
            settings["round_ms"],
            Network(settings["side"], *weights),
            None if options.kernel == "none" else Correction.restore(learned),
            settings["accuracy_scale"],
            settings["steady_share"],
            settings["lag_s"],
        )
