"""The GP's posterior mean: m(x) = k(x, Z) w, over inducing rows Z.

    w = (σ² K_zz + K_zx K_xz)⁻¹ K_zx y

With every training row in Z this is the exact GP. With fewer it is Titsias's sparse one, whose time is linear
in the rows and whose memory does not depend on them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from radiofix import simd
from radiofix.jit import njit
from radiofix.models.gp.kernels import Kernel
from radiofix.models.products import Multiplier
from radiofix.signals.arrays import Float64s, Int64s, row_of_each

_COVARIANCES_AT_ONCE = 1 << 16  # keeps a block, and the arrays made from it, in the processor's cache
_ROWS_PER_GRAM_UPDATE = 2048
_JITTER = 1e-6
_RUN = 8  # inducing rows. Neighbours in the survey hear much the same APs
_of_run, _ = simd.vectors_of(_RUN, np.float64)


class _Index(NamedTuple):
    """The embedded inducing rows by column, in the runs that are not all zeros; and their squared norms."""

    indptr: NDArray[np.uint64]
    run: NDArray[np.uint32]
    values: Float64s  # (runs, _RUN)
    norms: Float64s


class Basis:
    """The functions k(·, z) of m inducing rows, indexed by column so that cost follows a row's nonzeros."""

    def __init__(self, kernel: Kernel, inducing: csr_array) -> None:
        self.kernel, self.inducing = kernel, inducing
        embedded = kernel.embed(inducing)
        norms = np.bincount(row_of_each(embedded.indptr), embedded.data**2, len(self)).astype(np.float64)
        columns = embedded.T.tocsr().astype(np.float64)
        columns.resize(columns.shape[0], len(self) + -len(self) % _RUN)
        runs = columns.tobsr((1, _RUN))
        values = simd.aligned_copy(runs.data[:, 0])
        self._index = _Index(runs.indptr.astype(np.uint64), runs.indices.astype(np.uint32), values, norms)

    def __len__(self) -> int:
        return self.inducing.shape[0]

    def blocks(
        self, rows: csr_array, size: int, dtype: DTypeLike = np.float64
    ) -> Iterator[tuple[slice, Float64s]]:
        """k(rows, Z), `size` rows at a time."""
        embedded = self.kernel.embed(rows)
        indptr, columns = embedded.indptr.astype(np.int64), embedded.indices.astype(np.int64)
        for first, last in pairwise([*range(0, rows.shape[0], size), rows.shape[0]]):
            squared = np.empty((last - first, len(self)), dtype)
            _fill_distances(indptr[first : last + 1], columns, embedded.data, self._index, squared)
            yield slice(first, last), self.kernel.covariance(squared)


@dataclass(frozen=True)
class Gp:
    basis: Basis
    weights: NDArray[np.floating]  # (m, t) for t targets; predictions have its precision

    def predict(self, rows: csr_array) -> NDArray[Any]:
        """(n, d) to (n, t)."""
        result = np.empty((rows.shape[0], self.weights.shape[1]), self.weights.dtype)
        for part, covariance in self.basis.blocks(
            rows, _COVARIANCES_AT_ONCE // len(self.basis), result.dtype
        ):
            result[part] = self._weigh(covariance)
        return result

    @cached_property
    def _weigh(self) -> Callable[[Any], NDArray[Any]]:
        weights: Any = self.weights
        return Multiplier(weights) if weights.dtype == np.float32 else weights.__rmatmul__

    def tensors(self, name: str) -> dict[str, Any]:
        inducing = self.basis.inducing
        return {
            f"{name}.values": inducing.data,
            f"{name}.columns": inducing.indices.astype(np.int32),
            f"{name}.indptr": inducing.indptr,
            f"{name}.shape": np.array(inducing.shape),
            f"{name}.weights": self.weights,
        }

    @classmethod
    def restore(cls, kernel: Kernel, tensors: Mapping[str, Any], name: str) -> Self:
        parts = tuple(tensors[f"{name}.{part}"] for part in ("values", "columns", "indptr"))
        inducing = csr_array(parts, tuple(tensors[f"{name}.shape"]))
        inducing.check_format()  # the compiled loop trusts its indices
        return cls(Basis(kernel, inducing), tensors[f"{name}.weights"])


class NormalEquations:
    """K_zx K_xz and K_zx y, for `targets` (n, t) at `rows` (n, d), summed by `fold` (n,)."""

    def __init__(self, basis: Basis, rows: csr_array, targets: Float64s, fold: Int64s) -> None:
        self._basis = basis
        self._prior = next(basis.blocks(basis.inducing, len(basis)))[1]
        self._prior[np.diag_indices(len(basis))] += _JITTER * basis.kernel.variance
        self._sums = {}
        for number in np.unique(fold).tolist():
            members = np.flatnonzero(fold == number)
            gram, moment = np.zeros_like(self._prior), np.zeros((len(basis), targets.shape[1]))
            for part, covariance in basis.blocks(rows[members], _ROWS_PER_GRAM_UPDATE):
                gram += covariance.T @ covariance
                moment += covariance.T @ targets[members[part]]
            self._sums[number] = gram, moment
        self._gram = sum(gram for gram, _ in self._sums.values())
        self._moment = sum(moment for _, moment in self._sums.values())

    def posterior(self, noise: float, left_out: int | None = None) -> Gp:
        """The GP that has seen all folds, or all but one."""
        gram, moment = self._sums.get(left_out, (0.0, 0.0))
        system = noise * self._prior + self._gram - gram
        # Repeated rows leave the system singular to within rounding.
        system[np.diag_indices(len(system))] += 1e-14 * np.trace(self._gram)
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        return Gp(self._basis, cho_solve(factor, self._moment - moment, check_finite=False))


@njit()
def _fill_distances(indptr: Int64s, column: Int64s, value: Float64s, index: _Index, out: Float64s) -> None:
    """Squared distances, from each of the sparse rows to each inducing row."""
    sums = np.empty((-(-len(index.norms) // _RUN), _RUN))
    products, norms = sums.ravel(), index.norms
    for row in range(len(out)):
        products[:] = 0
        norm = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            norm += value[entry] ** 2
            twice = 2 * value[entry]
            for other in range(index.indptr[column[entry]], index.indptr[column[entry] + 1]):
                run = index.run[other]
                simd.store(sums, run, 0, _of_run(sums, run, 0) + twice * _of_run(index.values, other, 0))
        for other in range(len(norms)):
            out[row, other] = max(norms[other] + norm - products[other], 0.0)
