"""The default model: a radio map and nearest fingerprints, fused as held-out points or walks decide."""

from dataclasses import astuple, dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from msgspec import Meta

from radiofix.models.estimator import Estimates, Expected, Learned, Options, Training
from radiofix.models.radio_map.atlas import Atlas, check_atlas
from radiofix.models.radio_map.posterior import CUES, TERMS, posterior
from radiofix.models.radio_map.recall import Spots, recall
from radiofix.models.radio_map.twins import merged
from radiofix.signals.arrays import Float32s, Float64s, Int32s
from radiofix.signals.survey import Survey
from radiofix.signals.windows import MOST_SCANS, Windows, WindowSpec, natural_window

_SLOWEST_REPORT_MS = 5_500
_LEAST_WHOLE_READINGS = 3


class AutoOptions(Options, frozen=True):
    window: Annotated[int, Meta(ge=1, le=256)] | None = None  # None: as the survey's scans call for
    window_seconds: Annotated[float, Meta(ge=0, le=3600)] | None = None


def _window(survey: Survey, options: AutoOptions) -> WindowSpec:
    natural = natural_window(survey)
    chosen = natural.overridden(options.window, options.window_seconds)
    if options != AutoOptions() or natural.scans == MOST_SCANS:
        return chosen
    # The survey's scans are whole, but live readings may still come one by one, each every few seconds.
    few, usual = np.quantile(np.diff(survey.scans.indptr), [0.1, 0.5]).tolist()
    one_round = min(round(1.25 * usual), natural.scans)
    return WindowSpec(max(one_round, 4), _SLOWEST_REPORT_MS, max(round(few / 2), _LEAST_WHOLE_READINGS))


@dataclass(frozen=True)
class Auto:
    options_type: ClassVar[type[Options]] = AutoOptions

    window: WindowSpec
    floor_count: int
    twin_of: Int32s
    atlas: Atlas
    spots: Spots
    weights: Float32s
    radius: Float64s
    least_accuracy_m: float
    steady_share: float
    lag_s: float

    @classmethod
    def fit(cls, survey: Survey, options: AutoOptions, training: Training) -> tuple[Self, Expected | None]:
        from radiofix.models.radio_map.training import train  # a worker has no use for its imports

        window = _window(survey, options)
        trained = train(survey, window, training)
        return cls(window, len(survey.floors), *trained[:-1]), trained.expected

    def estimate(self, windows: Windows) -> Estimates:
        means, heading_deg = merged(windows, self.twin_of).means(), windows.heading_deg[windows.stop - 1]
        found = posterior(self.atlas, self.weights, self.radius, self.floor_count, means, heading_deg)
        np.maximum(found.accuracy_m, np.float32(self.least_accuracy_m), out=found.accuracy_m)
        recall(self.spots, self.atlas, means, found)
        return Estimates(found.floor_probability, found.xy, found.accuracy_m, self.steady_share, self.lag_s)

    def learned(self) -> Learned:
        settings = {
            "window": list(astuple(self.window)),
            "weights": self.weights.tolist(),
            "radius": self.radius.tolist(),
            "least_accuracy_m": self.least_accuracy_m,
            "steady_share": self.steady_share,
            "lag_s": self.lag_s,
        }
        return Learned(settings, self.atlas._asdict() | self.spots._asdict() | {"twin_of": self.twin_of})

    @classmethod
    def restore(cls, learned: Learned, survey: Survey, options: AutoOptions) -> Self:
        settings = learned.settings
        # Numba would compile everything again for arrays that are read-only or unaligned.
        arrays: Any = {
            name: np.require(each, None, ["C", "A", "W"]) for name, each in learned.tensors.items()
        }
        atlas = Atlas(*(arrays[name] for name in Atlas._fields))
        spots = Spots(*(arrays[name] for name in Spots._fields))
        check_atlas(atlas, len(survey.scans.aps), len(survey.floors))
        spots.check(len(survey.scans.aps), len(survey.floors))
        twin_of = arrays["twin_of"].reshape(len(atlas.ap_weight))
        if twin_of.dtype != np.int32 or not np.isin(twin_of, np.arange(len(twin_of))).all():
            raise ValueError("the radio map names an AP that its survey lacks")
        return cls(
            window=WindowSpec(*settings["window"]),
            floor_count=len(survey.floors),
            twin_of=twin_of,
            atlas=atlas,
            spots=spots,
            weights=np.array(settings["weights"], np.float32).reshape(TERMS),
            radius=np.array(settings["radius"], np.float64).reshape(2 + CUES),
            least_accuracy_m=float(settings["least_accuracy_m"]),
            steady_share=float(settings["steady_share"]),
            lag_s=float(settings["lag_s"]),
        )
