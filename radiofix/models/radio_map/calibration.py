"""What held-out windows decide: how much each kind of evidence counts, and how wide the circle is.

Both fits are drawn towards values that suit most sites, so that a small survey cannot lead them far astray.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize

from radiofix.models.radio_map import atlas as layout
from radiofix.models.radio_map.atlas import TILE, Atlas
from radiofix.models.radio_map.posterior import CUES, TERMS, Posterior
from radiofix.models.validation import COVERAGE
from radiofix.signals.arrays import Float32s, Float64s
from radiofix.signals.survey import Survey

USUAL_WEIGHTS = np.array([0.4, 0.8, 1.0, 0.25, 0.45, 0.7, 0.1, 0.7], np.float32)
USUAL_RADIUS = np.array([0.6, 0.8, 0.2, 0.35, 0.5])
BARE_RADIUS = np.array([0.0, 1.0] + [0.0] * CUES)  # makes `accuracy_m` the spread itself

# Held-out windows lie where the surveyor went, so they overrate the two priors. Their own fingerprints are
# left out, so they underrate the neighbours. The last three bounds allow for that.
_WEIGHT_BOUNDS = [(0.02, 4.0)] * 5 + [(0.15, 0.9), (0.0, 0.4), (0.6, 1.5)]
# Every sign of doubt widens the circle, even one that the held-out windows seldom show.
_RADIUS_BOUNDS = [(None, None), (0.6, 1.2), (0.15, 1.0), (0.3, 1.5), (0.4, 2.0)]
_CANDIDATES = 160
_LIKELIHOOD_SHARE = 0.3
_WEIGHT_PRIOR_GROUPS, _RADIUS_PRIOR_GROUPS = 0.5, 1.0


class Candidates(NamedTuple):
    """The k likeliest cells of each of n held-out windows."""

    terms: Float32s  # (n, k, TERMS)
    prior: Float32s  # (n, k) of the stance; very negative where a window has fewer cells
    off_m: Float32s  # (n, k, 2) from the truth
    near: Float32s  # (n, k) 1 at the truth, falling to almost 0 a few cells away and on other floors

    @classmethod
    def of(cls, atlas: Atlas, found: Posterior, truth: Survey) -> Self:
        count = len(truth)
        terms = found.terms.reshape(count, -1, TERMS, TILE)
        prior = np.repeat(np.where(found.tiles < 0, -1e4, found.priors).astype(np.float32), TILE, axis=1)
        score = (USUAL_WEIGHTS @ terms).reshape(count, -1) + prior
        best = np.argpartition(-score, _CANDIDATES, axis=1)[:, :_CANDIDATES]
        rows, (slot, cell) = np.arange(count)[:, None], np.divmod(best, TILE)
        tile = found.tiles[rows, slot]
        xy = np.stack([atlas.cells[tile, axis * TILE + cell] for axis in (layout.X, layout.Y)], axis=-1)
        off_m = xy - truth.xy[:, None]
        near = (1 + (off_m**2).sum(axis=-1) / (1.2 * atlas.constants[layout.CELL_M]) ** 2) ** -3
        near = near * (atlas.tile_floor[tile] == truth.floor[:, None]) + 1e-5
        return cls(terms[rows, slot, :, cell], prior[rows, best], off_m.astype("f4"), near.astype("f4"))


def fit_weights(folds: list[Candidates], group_count: int) -> Float32s:
    """Lowers the log of the mean error, and raises the truth's likelihood, which also minds the floor."""
    terms, prior, off_m, near = (np.concatenate(part) for part in zip(*folds, strict=True))
    flat = (terms - terms[:, :1]).reshape(-1, TERMS)

    def loss(weights: Float64s) -> tuple[float, Float64s]:
        score = (flat @ weights.astype(np.float32)).reshape(prior.shape) + prior
        chance = np.exp(np.maximum(score - score.max(axis=1, keepdims=True), -40))
        chance /= chance.sum(axis=1, keepdims=True)
        error = (chance[:, None] @ off_m)[:, 0]
        error_m = np.sqrt((error**2).sum(axis=1, keepdims=True) + 1e-4)
        likelihood = (chance * near).sum(axis=1, keepdims=True)
        slope = ((off_m @ error[..., None])[..., 0] / error_m - error_m) / error_m.mean()
        slope += np.float32(_LIKELIHOOD_SHARE) * (1 - near / likelihood)
        stray, pull = weights - USUAL_WEIGHTS, _WEIGHT_PRIOR_GROUPS / group_count
        value = np.log(error_m.mean()) - _LIKELIHOOD_SHARE * np.log(likelihood).mean() + pull * stray @ stray
        return float(value), (chance * slope).ravel() @ flat / len(chance) + 2 * pull * stray

    options = {"maxiter": 15, "ftol": 1e-4}
    fitted = minimize(
        loss, USUAL_WEIGHTS, jac=True, method="L-BFGS-B", bounds=_WEIGHT_BOUNDS, options=options
    )
    return fitted.x.astype(np.float32)


def fit_radius(error_m: Float64s, spread_m: Float64s, cues: Float32s, group_count: int) -> Float64s:
    """A regression of the errors' 90th percentile, in logs, on the posterior's spread and the cues."""
    signs = np.column_stack([np.ones(len(error_m)), np.log(spread_m), cues])
    target = np.log(error_m + 0.05)
    pull = _RADIUS_PRIOR_GROUPS / group_count * (np.arange(len(USUAL_RADIUS)) > 0)

    def loss(radius: Float64s) -> tuple[float, Float64s]:
        over, stray = target - signs @ radius, radius - USUAL_RADIUS
        size = np.sqrt(over**2 + 0.01)
        value = ((COVERAGE - 0.5) * over + size / 2).mean() + pull @ stray**2
        return float(value), -(COVERAGE - 0.5 + over / size / 2) @ signs / len(over) + 2 * pull * stray

    radius = minimize(loss, USUAL_RADIUS, jac=True, method="L-BFGS-B", bounds=_RADIUS_BOUNDS).x
    radius[0] += np.quantile(target - signs @ radius, COVERAGE)
    return radius
