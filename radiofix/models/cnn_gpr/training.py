"""The network in torch, and its training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array, csr_array
from torch import Tensor, nn
from torch.nn import functional

from radiofix.models.cnn_gpr.augmentation import Augmenter, Minibatch
from radiofix.models.cnn_gpr.images import Images
from radiofix.models.cnn_gpr.network import Network
from radiofix.models.cnn_gpr.options import Design
from radiofix.models.gp.fitting import Fitter
from radiofix.signals.arrays import Float32s, Int32s

_LABEL_WIDTH = 0.4  # in usual errors
_WARM_UP = 0.1
_LEAST_LOGIT = -30.0


@dataclass(frozen=True)
class Objective:
    """A network's classes, and the site's usual error, which sets how far a label spreads."""

    cell_xy: Float32s
    cell_floor: Int32s
    scale_m: float


class Cnn(nn.Module):
    def __init__(self, design: Design, ap_count: int, cell_count: int) -> None:
        super().__init__()
        self.design = design
        sides = [max(1, design.side >> layer) for layer in range(4)]
        first = design.widths[0]
        self.projection = nn.Parameter(0.02 * torch.randn(ap_count, first)) if design.compact else None
        inputs = (first if design.compact else ap_count, *design.widths[:2])
        self.convolutions = nn.ModuleList(
            nn.Conv2d(
                inputs[layer],
                design.widths[layer],
                3 if sides[layer] > 1 else 1,
                padding="same",
                groups=first if design.compact and layer == 0 else 1,
            )
            for layer in range(3)
        )
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(w) if design.compact else nn.Identity() for w in design.widths
        )
        self.readout = nn.Linear(sides[3] ** 2 * design.widths[2], cell_count)

    def forward(self, images: Images) -> Tensor:
        """(n, cells) logits."""
        device = self.readout.weight.device
        if self.projection is None:
            channels = torch.as_tensor(images.rounds.toarray(), device=device)
        else:
            channels = _SparseProduct.apply(images.rounds, self.projection)
        pixels = torch.as_tensor(images.pixels(self.design.side), device=device)
        maps = channels.index_select(0, pixels.flatten()).unflatten(0, pixels.shape).permute(0, 3, 1, 2)
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            maps = norm(_convolved(maps, convolution))
            if maps.shape[-1] > 1:
                maps = functional.max_pool2d(maps, 2)
            maps = functional.dropout(maps.relu(), self.design.dropout, self.training)
        return self.readout(maps.permute(0, 2, 3, 1).flatten(1))

    def served(self, cell_xy: Float32s, cell_floor: Int32s) -> Network:
        """The same function in arrays, with the normalisations folded into the convolutions."""
        layers: list[Float32s] = []
        for convolution, norm in zip(self.convolutions.eval(), self.norms.eval(), strict=True):
            fused: Any = convolution
            if isinstance(norm, nn.BatchNorm2d):
                fused = nn.utils.fuse_conv_bn_eval(fused, norm)
            layers += [_array(fused.weight.permute(2, 3, 1, 0)), _array(fused.bias)]
        first, *rest = layers
        rest += [_array(self.readout.weight.T), _array(self.readout.bias)]
        size, _, inputs, width = first.shape
        if self.projection is None:
            projection = first.transpose(2, 0, 1, 3).reshape(inputs, -1).copy()
            taps = np.ones((size, size, width), np.float32)
        else:
            projection, taps = _array(self.projection), first[:, :, 0]
        return Network(self.design.side, cell_xy, cell_floor, projection, taps, *rest)


def _convolved(maps: Tensor, convolution: Any) -> Tensor:
    """On a single pixel, a product is several times faster than torch's convolution."""
    if maps.shape[-1] > 1:
        return convolution(maps)
    pixel, weight = maps.flatten(1), convolution.weight.flatten(1)
    product = pixel * weight.T if convolution.groups > 1 else pixel @ weight.T
    return (product + convolution.bias)[..., None, None]


def train(
    design: Design, objective: Objective, augmenter: Augmenter, steps: Iterable[int], fitter: Fitter
) -> Network:
    cnn = Cnn(design, augmenter.ap_count, len(objective.cell_xy)).to(fitter.device, torch.float32)
    decay = 0.05 if design.compact else 0.0
    optimizer = torch.optim.AdamW(cnn.parameters(), design.learning_rate, weight_decay=decay, fused=True)
    for step in steps:
        done = (step + 0.5) / design.steps
        rate = min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimizer.param_groups[0]["lr"] = design.learning_rate * rate
        batch = augmenter.draw(design.batch, fitter.rng)
        optimizer.zero_grad()
        _loss(cnn(batch.images), batch, objective).backward()
        optimizer.step()
    return cnn.served(objective.cell_xy, objective.cell_floor)


def _loss(logits: Tensor, batch: Minibatch, objective: Objective) -> Tensor:
    """Cross-entropy against a label that fades with distance, plus the error of the weighted mean.

    A label of one cell would teach the network to tell the survey's scans apart, not to interpolate.
    """
    arrays = objective.cell_xy, objective.cell_floor, batch.xy, batch.floor, np.diff(batch.images.indptr)
    cell_xy, cell_floor, truth, floor, rounds = (torch.as_tensor(a, device=logits.device) for a in arrays)
    same_floor = cell_floor == floor[:, None]
    width_m = _LABEL_WIDTH * objective.scale_m * rounds[:, None] ** -0.125
    label = _softmax(torch.where(same_floor, -torch.cdist(truth, cell_xy) / width_m, -torch.inf))
    log_probability = logits.log_softmax(dim=1)
    weight = log_probability.clamp(min=_LEAST_LOGIT).exp() * same_floor
    error_m = (weight @ cell_xy / weight.sum(dim=1, keepdim=True) - truth).norm(dim=1).mean()
    return error_m / error_m.detach().clamp(min=0.1) - (label * log_probability).sum(dim=1).mean()


def _softmax(logits: Tensor) -> Tensor:
    """Without denormal numbers, which are slow."""
    return (logits - logits.amax(dim=1, keepdim=True)).clamp(min=_LEAST_LOGIT).softmax(dim=1)


class _SparseProduct(torch.autograd.Function):
    """Sparse rows times a matrix. The gradient is the same product, transposed."""

    @staticmethod
    def forward(context: Any, rows: csr_array, matrix: Tensor) -> Tensor:
        context.rows = rows
        return _weighted_sums(rows, matrix.detach())

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, _weighted_sums(context.rows.tocsc(), gradients[0].contiguous())


def _weighted_sums(lines: csr_array | csc_array, matrix: Tensor) -> Tensor:
    index, bounds, value = (
        torch.as_tensor(array, device=matrix.device) for array in (lines.indices, lines.indptr, lines.data)
    )
    return functional.embedding_bag(
        index, matrix, bounds, mode="sum", per_sample_weights=value, include_last_offset=True
    )


def _array(tensor: Tensor) -> Float32s:
    return tensor.detach().cpu().numpy().copy()
