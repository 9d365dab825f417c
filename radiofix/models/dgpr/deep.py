"""Training the GP layers after the first, together, by gpytorch's doubly stochastic variational inference.

Their input is the first layer's held-out predictions, so they learn what it does to unseen points.
Each layer's prior mean is the identity: a layer with nothing to add leaves the position alone.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from radiofix.models.gp.library import gpytorch
from radiofix.signals.arrays import Float64s

STEPS = 100
_INDUCING, _BATCH = 24, 128
_OUTPUTS = 12  # x and y of each pair
_LENGTH = 6.0  # the first length scale, in usual errors
_JITTER = 1e-4


class Layer(gpytorch.models.deep_gps.DeepGPLayer):
    """Twelve GPs, each of which sees only the two coordinates of its own pair."""

    def __init__(self, inducing: Tensor) -> None:
        batch, each = torch.Size([_OUTPUTS]), inducing.expand(_OUTPUTS, -1, -1)
        posterior = gpytorch.variational.MeanFieldVariationalDistribution(len(inducing), batch)
        strategy = gpytorch.variational.VariationalStrategy(
            self, each, posterior, learn_inducing_locations=False, jitter_val=_JITTER
        )
        super().__init__(strategy, _OUTPUTS, _OUTPUTS)
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(batch_shape=batch), batch_shape=batch
        )
        self.kernel.base_kernel.lengthscale, self.kernel.outputscale = _LENGTH, 0.1
        self.register_buffer(
            "selection", torch.eye(_OUTPUTS).view(6, 2, _OUTPUTS).repeat_interleave(2, dim=0).mT
        )

    def forward(self, inputs: Tensor) -> Any:
        own = inputs @ self.selection
        return gpytorch.distributions.MultivariateNormal(own.new_zeros(own.shape[:-1]), self.kernel(own))

    @torch.no_grad()
    def arrays(self) -> tuple[Tensor, Tensor, Tensor]:
        """Inducing points (12, m, 2), length scales (12,), and the weights (12, m) of the posterior mean."""
        strategy = self.variational_strategy
        inducing = strategy.inducing_points @ self.selection
        root = torch.linalg.cholesky(self.kernel(inducing).add_jitter(_JITTER).to_dense())
        whitened = strategy.variational_distribution.mean[..., None]
        weights = torch.linalg.solve_triangular(root.mT, whitened, upper=True)[..., 0]
        lengths = self.kernel.base_kernel.lengthscale.flatten()
        return inducing, lengths, weights * self.kernel.outputscale[:, None]


class DeepGp(gpytorch.models.deep_gps.DeepGP):
    def __init__(self, inducing: Tensor, layers: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer(inducing) for _ in range(layers))
        self.likelihood = gpytorch.likelihoods.MultitaskGaussianLikelihood(_OUTPUTS, has_global_noise=False)

    def forward(self, xy: Tensor) -> Any:
        """(n, 12) to a distribution of (1, n, 12), through one sample of each hidden layer."""
        for layer in self.layers[:-1]:
            shift = layer(xy)
            xy = xy + (shift.mean + shift.stddev * torch.randn_like(shift.mean))[0]
        shift = self.layers[-1](xy)
        return type(shift)(xy + shift.mean, shift.lazy_covariance_matrix, interleaved=False)

    def arrays(self, scale_m: float) -> list[Float64s]:
        """One floor of each of `HiddenLayers`' arrays."""
        parts = zip(*(layer.arrays() for layer in self.layers), strict=True)  # type: ignore[operator]
        return [scale_m * torch.stack(part).unflatten(1, (6, 2)).cpu().numpy() for part in parts]


def fit_deep_gp(
    predicted: Float64s, truth: Float64s, layers: int, steps: Iterable[int], device: torch.device
) -> DeepGp:
    """From one floor's predictions (n, 6, 2) and true positions (n, 2), both in usual errors."""
    inputs = torch.tensor(predicted.reshape(-1, _OUTPUTS), device=device)
    targets = torch.tensor(np.tile(truth, 6), device=device)
    inducing = inputs[torch.randperm(max(len(inputs), _INDUCING))[:_INDUCING] % len(inputs)]
    model = DeepGp(inducing, layers).to(device, torch.float64)
    bound = gpytorch.mlls.DeepApproximateMLL(
        gpytorch.mlls.VariationalELBO(model.likelihood, model, len(inputs))
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    with gpytorch.settings.num_likelihood_samples(1):
        for step in steps:
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / STEPS)
            batch = torch.randperm(len(inputs))[:_BATCH]
            optimizer.zero_grad()
            (-bound(model(inputs[batch]), targets[batch])).backward()
            optimizer.step()
    return model.eval()
