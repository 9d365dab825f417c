"""The GP as served, against gpytorch's own predictions with the same parameters."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from radiofix.models.gp.library import gpytorch
from radiofix.models.gp.likelihood import fit_kernel
from radiofix.models.gp.positions import Regions
from radiofix.models.gp.regression import Basis, NormalEquations

NAMES = ["se", "periodic", "matern", "rational-quadratic", "exp-sine-squared", "white", "constant"]
CPU = torch.device("cpu")
COLUMNS = 6


@pytest.fixture(scope="module")
def data():
    """Sparse rows whose first block of three columns decides the target, and whose second is noise."""
    rng = np.random.default_rng(0)
    rows = rng.random((70, COLUMNS)) * (rng.random((70, COLUMNS)) < 0.7)
    targets = np.sin(3 * rows[:, 0]) + rows[:, 1] - rows[:, 2] + rng.normal(0, 0.1, 70)
    return rows[:50], (targets - targets.mean())[:50, None], rows[50:]


def fitted(name, rows, targets):
    return fit_kernel(name, [(csr_array(rows), targets)], 2, CPU)


def stock(kernel):
    """The same kernel from gpytorch's own classes."""
    kernels, lengths = (
        gpytorch.kernels,
        torch.tensor(kernel.lengths, dtype=torch.float64).repeat_interleave(3),
    )
    if kernel.name in ("periodic", "exp-sine-squared"):
        shape, lengths = kernels.PeriodicKernel(ard_num_dims=COLUMNS).double(), lengths**2
        shape.period_length = torch.full_like(lengths, kernel.period)
    elif kernel.name == "rational-quadratic":
        shape = kernels.RQKernel(ard_num_dims=COLUMNS).double()
        shape.alpha = kernel.alpha
    elif kernel.name == "matern":
        shape = kernels.MaternKernel(1.5, ard_num_dims=COLUMNS).double()
    else:
        shape = kernels.RBFKernel(ard_num_dims=COLUMNS).double()
    shape.lengthscale = lengths
    scaled = kernels.ScaleKernel(shape).double()
    scaled.outputscale = kernel.variance
    if not kernel.offset:
        return scaled
    constant = kernels.ConstantKernel().double()
    constant.constant = torch.tensor(kernel.offset, dtype=torch.float64)
    return scaled + constant


class Reference(gpytorch.models.ExactGP):
    def __init__(self, kernel, rows, targets, inducing=None):
        likelihood = gpytorch.likelihoods.GaussianLikelihood().double()
        likelihood.noise = kernel.noise
        super().__init__(torch.tensor(rows), torch.tensor(targets[:, 0]), likelihood)
        self.kernel = stock(kernel)
        if inducing is not None:
            self.kernel = gpytorch.kernels.InducingPointKernel(
                self.kernel, torch.tensor(inducing), likelihood
            )

    def forward(self, rows):
        return gpytorch.distributions.MultivariateNormal(rows.new_zeros(len(rows)), self.kernel(rows))

    def mean(self, rows):
        with torch.no_grad(), gpytorch.settings.sgpr_diagonal_correction(False):
            return self.eval()(torch.tensor(rows)).mean.numpy()

    def log_likelihood(self):
        return self.likelihood(self.forward(self.train_inputs[0])).log_prob(self.train_targets).item()


def served(kernel, rows, targets, inducing, fold=None):
    fold = np.zeros(len(rows), np.int64) if fold is None else fold
    return NormalEquations(Basis(kernel, csr_array(inducing)), csr_array(rows), targets, fold)


@pytest.mark.parametrize("name", NAMES)
def test_predictions_agree_with_gpytorch(name, data):
    rows, targets, asked = data
    kernel = fitted(name, rows, targets)
    for inducing, sparse in ((rows, False), (rows[:12], True)):
        ours = served(kernel, rows, targets, inducing).posterior(kernel.noise).predict(csr_array(asked))
        theirs = Reference(kernel, rows, targets, inducing if sparse else None).mean(asked)
        assert theirs.std() > 0.2
        np.testing.assert_allclose(ours[:, 0], theirs, atol=5e-3)


@pytest.mark.parametrize("name", ["se", "periodic", "matern"])
def test_the_fit_is_a_peak_of_the_marginal_likelihood(name, data):
    rows, targets, _ = data
    kernel = fitted(name, rows, targets)
    signal, noise = kernel.lengths
    assert noise > 3 * signal

    def likelihood(**changes):
        return Reference(replace(kernel, **changes), rows, targets / targets.std()).log_likelihood()

    for factor in (0.4, 2.5):
        assert likelihood() > likelihood(lengths=(factor * signal, noise))
        assert likelihood() > likelihood(noise=factor * kernel.noise)


def test_a_fold_left_out_is_a_fold_never_seen(data):
    rows, targets, asked = data
    kernel, fold = fitted("matern", rows, targets), np.arange(len(rows)) % 3
    ours = served(kernel, rows, targets, rows, fold).posterior(kernel.noise, 1).predict(csr_array(asked))
    theirs = Reference(kernel, rows[fold != 1], targets[fold != 1]).mean(asked)
    np.testing.assert_allclose(ours[:, 0], theirs, atol=5e-3)


def test_regions_give_a_position_back_and_ignore_a_faint_echo_far_away():
    centres = np.stack(np.meshgrid(np.arange(0.0, 200, 10), [0.0, 10]), axis=-1).reshape(-1, 2)
    regions, xy = Regions(centres, 10.0), np.array([[13.0, 4.0], [187.0, 9.0]])
    targets = regions.encode(xy)
    np.testing.assert_allclose(regions.decode(targets).xy, xy, atol=0.02)
    # Regressed directly, a 3% weight on the far end would move the fix by 5 m.
    np.testing.assert_allclose(regions.decode([[0.97, 0.03]] @ targets).xy, xy[:1], atol=0.05)
