"""The weighted centroid: each AP stands where the survey heard it best, and a device amid those it hears."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from radiofix.models.estimator import Estimates, Expected, Learned, Options, Training
from radiofix.models.validation import calibrate, folds
from radiofix.signals.arrays import Float64s
from radiofix.signals.survey import Survey
from radiofix.signals.windows import Windows, WindowSpec, survey_windows

_WINDOW = WindowSpec(scans=32, span_ms=900)


class CentroidOptions(Options, frozen=True):
    falloff_db: float = 15.0  # a reading this much weaker counts a tenth as much


@dataclass(frozen=True)
class Centroid:
    options_type: ClassVar[type[Options]] = CentroidOptions
    window: ClassVar[WindowSpec] = _WINDOW

    options: CentroidOptions
    places: Float64s  # (APs, floors, 3) the share of an AP's weight on each floor, and that times x and y
    radius_m: float = 10.0

    @classmethod
    def fit(cls, survey: Survey, options: Any, training: Training) -> tuple[Self, Expected | None]:
        model, held_out = cls(options, _places(survey, options)), folds(survey, 5, training.seed) == 0
        if held_out.all():
            return model, None
        known, truth = survey.take(np.flatnonzero(~held_out)), survey.take(np.flatnonzero(held_out))
        trial = cls(options, _places(known, options), radius_m=1.0)
        radius_m, expected = calibrate(trial.estimate(survey_windows(truth, _WINDOW)), truth)
        return replace(model, radius_m=radius_m), expected

    def estimate(self, windows: Windows) -> Estimates:
        sums = _weights(windows, self.options) @ self.places.reshape(len(self.places), -1)
        sums = sums.reshape(len(windows), -1, 3).astype(np.float32)
        mass = sums[..., 0]
        probability = mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-30)
        xy = sums[..., 1:] / np.maximum(mass, 1e-30)[..., None]
        return Estimates(probability, xy, np.full_like(mass, self.radius_m))

    def learned(self) -> Learned:
        return Learned({"radius_m": self.radius_m}, {"places": self.places})

    @classmethod
    def restore(cls, learned: Learned, survey: Survey, options: Any) -> Self:
        return cls(options, learned.tensors["places"].astype(np.float64), learned.settings["radius_m"])


def _weights(windows: Windows, options: CentroidOptions) -> csr_array:
    """(windows, APs)."""
    means = windows.means()
    weight = 10 ** (means.rssi_dbm.astype(np.float64) / options.falloff_db)
    return csr_array((weight, means.ap, means.indptr), (len(windows), windows.ap_count))


def _places(survey: Survey, options: CentroidOptions) -> Float64s:
    weights = _weights(survey_windows(survey, _WINDOW), options).power(2).T
    on_floor = np.eye(len(survey.floors))[survey.floor]
    sums = np.stack([weights @ (on_floor * each[:, None]) for each in (np.ones(1), *survey.xy.T)], axis=-1)
    return sums / np.maximum(weights.sum(axis=1), 1e-30)[:, None, None]
