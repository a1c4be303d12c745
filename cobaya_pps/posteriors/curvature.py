"""The curvature of a penalised fit, and its inverse's square root."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, cholesky_banded, solve_triangular

from cobaya_pps.arrays import Array, Matrix, dense, solve_bands

_WIDEST_BAND = 8


class Root(Protocol):
    """A square matrix X such that X X' is the inverse of a curvature."""

    def times(self, columns: Array) -> Array: ...

    def transpose_times(self, columns: Array) -> Array: ...


@dataclass(frozen=True)
class Curvature:
    """The expectation of half the Hessian: the inverse covariance, A'A + `penalty` + `priors`.

    Attributes
    ----------
    data
        A, the whitened Jacobian, with a row for each datum and a column for each parameter.
    """

    data: Array
    penalty: Matrix
    priors: Array | None = None

    @cached_property
    def matrix(self) -> Array:
        total = self.data.T @ self.data + dense(self.penalty)
        return total if self.priors is None else total + self.priors

    def along(self, step: Array) -> float:
        """``step @ matrix @ step``."""
        of_priors = 0 if self.priors is None else step @ self.priors @ step
        return float(np.sum((self.data @ step) ** 2) + step @ (self.penalty @ step) + of_priors)

    def root(self, ridge: Array) -> Root:
        """For the curvature with `ridge`, and enough to outweigh rounding, on its diagonal."""
        rows, columns = self.data.shape
        if self.priors is None and sparse.issparse(self.penalty) and columns > 1.5 * rows > 0:
            width = int(np.abs(np.subtract(*self.penalty.nonzero())).max(initial=0))
            if width <= _WIDEST_BAND:
                return BandedRoot(self.data, self.penalty, width, ridge)
        return DenseRoot(self.matrix + np.diag(ridge + 1e-13 * np.diag(self.matrix)))


class DenseRoot:
    """The inverse of the Cholesky factor."""

    def __init__(self, matrix: Array) -> None:
        self._factor = cholesky(matrix)

    def times(self, columns: Array) -> Array:
        return solve_triangular(self._factor, columns, check_finite=False)

    def transpose_times(self, columns: Array) -> Array:
        return solve_triangular(self._factor, columns, trans="T", check_finite=False)


class BandedRoot:
    """For more parameters than data, at a cost linear in the parameters.

    With B'B the banded part, G = A B^-1 and C C' = 1 + G G', the root is
    B^-1 (1 - G' C^-T (C + 1)^-1 G): the update of a square-root Kalman filter.
    """

    def __init__(self, data: Array, banded: Matrix, width: int, ridge: Array) -> None:
        bands = np.array([np.pad(banded.diagonal(i), (i, 0)) for i in range(width, -1, -1)])
        bands[-1] += ridge + 1e-14 * bands[-1] + 1e-10 * np.einsum("ij,ij->j", data, data)
        self._bands = cholesky_banded(bands)
        self._gain = solve_bands(self._bands, data.T, "T").T
        identity = np.eye(len(data))
        self._factor = np.linalg.cholesky(identity + self._gain @ self._gain.T)
        self._shifted = self._factor + identity

    def times(self, columns: Array) -> Array:
        return solve_bands(self._bands, self._shrink(columns, self._shifted, self._factor))

    def transpose_times(self, columns: Array) -> Array:
        return self._shrink(solve_bands(self._bands, columns, "T"), self._factor, self._shifted)

    def _shrink(self, columns: Array, first: Array, second: Array) -> Array:
        inner = solve_triangular(first, self._gain @ columns, lower=True)
        return columns - self._gain.T @ solve_triangular(second, inner, lower=True, trans="T")
