"""Fitting GPs to a survey's examples. Each fit also gives, for every fold, the GP that has not seen it."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array

from radiofix.models.gp.examples import Examples, coarsened, spread_rows
from radiofix.models.gp.kernels import Kernel
from radiofix.models.gp.likelihood import fit_kernel
from radiofix.models.gp.positions import FloorGp, PositionGp, Regions
from radiofix.models.gp.regression import Basis, NormalEquations
from radiofix.models.levels import gp_input
from radiofix.progress import Progress, no_progress
from radiofix.signals.arrays import Float64s, Int64s

_PATCHES, _PATCH_PLACES = 4, 80
_REGION_STEP = 2.5  # in usual errors
_MOST_REGIONS = 256
_TRIAL_INDUCING = 384
_NOISE_SHARES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)  # of the signal variance
_FLOOR_NOISE = 0.1  # likewise
_ENOUGH_PLACES = 250
_OTHER_PHONES = 1.05  # a survey shows little of how phones differ, so a near tie goes to relative gp_input


@dataclass(frozen=True)
class Fitter:
    """Methods take `rows` (n, d): the GP's input for each of the examples."""

    examples: Examples
    rng: np.random.Generator
    device: torch.device
    progress: Progress = no_progress

    def kernel(self, name: str, rows: csr_array, blocks: int = 1) -> Kernel:
        """Fitted on patches of neighbouring places, one row for each.

        Several rows of one place would share a target, and the likeliest kernel would be one that memorises.
        """
        examples, truth = self.examples, self.examples.truth
        originals = np.flatnonzero(examples.original)
        places, samples = len(np.unique(examples.place)), []
        for _ in range(_PATCHES):
            chosen = originals[spread_rows(examples.place[originals], places, self.rng)]
            middle = self.rng.choice(chosen)
            same_floor = chosen[truth.floor[chosen] == truth.floor[middle]]
            distance_m = np.linalg.norm(truth.xy[same_floor] - truth.xy[middle], axis=1)
            patch = same_floor[np.argsort(distance_m)[:_PATCH_PLACES]]
            samples.append((rows[patch], truth.xy[patch] - truth.xy[patch].mean(axis=0)))
        return fit_kernel(name, samples, blocks, self.device)

    def _equations(
        self, kernel: Kernel, rows: csr_array, members: Int64s, targets: Float64s, inducing: int
    ) -> NormalEquations:
        """Of the examples at `members`, with a target for each of those."""
        examples = self.examples
        originals = members[examples.original[members]]
        basis = Basis(kernel, rows[originals[spread_rows(examples.place[originals], inducing, self.rng)]])
        return NormalEquations(basis, rows[members], targets, examples.fold[members])

    def position_gps(
        self, kernel: Kernel, rows: csr_array, inducing: int, extras: Float64s | None = None
    ) -> list[PositionGp]:
        """The position_gp of the whole survey, then one without each fold."""
        regions, gps, noise = {}, {}, 0.0
        largest_first = np.argsort(-np.bincount(self.examples.truth.floor), kind="stable")
        for step in self.progress(range(len(largest_first)), "Fitting each floor's GP"):
            floor = largest_first[step]
            members, regions[floor], targets = self._floor(floor)
            if extras is not None:
                targets = np.hstack([targets, extras[members]])
            equations = self._equations(kernel, rows, members, targets, inducing)
            noise = noise or self._best_noise(kernel, equations, regions[floor], rows, members)[1]
            gps[floor] = [equations.posterior(noise, fold) for fold in (None, *range(self.examples.folds))]
        floors = sorted(regions)
        return [
            PositionGp([gps[floor][number] for floor in floors], [regions[floor] for floor in floors])
            for number in range(1 + self.examples.folds)
        ]

    def floor_gps(self, kernel: Kernel, rows: csr_array, inducing: int) -> list[FloorGp]:
        """That of the whole survey, then one without each fold."""
        truth, left_out = self.examples.truth, (None, *range(self.examples.folds))
        if len(truth.floors) == 1:
            return [FloorGp(None)] * len(left_out)
        one_hot = np.eye(len(truth.floors))[truth.floor]
        equations = self._equations(kernel, rows, np.arange(len(truth)), one_hot, inducing)
        return [FloorGp(equations.posterior(_FLOOR_NOISE * kernel.variance, fold)) for fold in left_out]

    def prefers_relative(self, levels: csr_array) -> bool:
        """Whether relative `gp_input` of these scaled levels place held-out examples of one floor better."""
        members, regions, targets = self._floor(int(np.bincount(self.examples.truth.floor).argmax()))
        error_m = {}
        for relative in (False, True):
            rows = gp_input(levels, relative)
            kernel = self.kernel("matern", rows)
            equations = self._equations(kernel, rows, members, targets, _TRIAL_INDUCING)
            error_m[relative] = self._best_noise(kernel, equations, regions, rows, members)[0]
        return error_m[True] < _OTHER_PHONES * error_m[False]

    def _floor(self, floor: int) -> tuple[Int64s, Regions, Float64s]:
        """A floor's examples, its regions, and the examples' targets."""
        truth = self.examples.truth
        members = np.flatnonzero(truth.floor == floor)
        least_m = _REGION_STEP * self.examples.scale_m
        step_m, centres, _ = coarsened(truth.xy[members], truth.floor[members], least_m, _MOST_REGIONS)
        regions = Regions(centres, step_m)
        return members, regions, regions.encode(truth.xy[members])

    def _best_noise(
        self, kernel: Kernel, equations: NormalEquations, regions: Regions, rows: csr_array, members: Int64s
    ) -> tuple[float, float]:
        """The least total error on held-out examples, and the noise variance that gives it.

        The likelihood's own noise is far too small here: it takes each row for independent evidence, and the
        scans of one place, or of one walk, are not.
        """
        examples = self.examples
        noises = [max(kernel.noise, share * kernel.variance) for share in _NOISE_SHARES]
        if not examples.folds:
            return 0.0, noises[len(noises) // 2]
        error_m, places = dict.fromkeys(noises, 0.0), 0
        for fold in range(examples.folds):
            own = members[examples.fold[members] == fold]
            for noise in error_m:
                xy = regions.decode(equations.posterior(noise, fold).predict(rows[own])).xy
                error_m[noise] += float(np.linalg.norm(xy - examples.truth.xy[own], axis=1).sum())
            if (places := places + len(np.unique(examples.place[own]))) >= _ENOUGH_PLACES:
                break
        return min((total, noise) for noise, total in error_m.items())
