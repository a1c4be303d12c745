"""The smoothness penalty: a quadratic form in the node values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix, apply, dense, solve_bands


@dataclass(frozen=True)
class Penalty:
    """The roughness F = |L y|^2 = integral of (d^m y / du^m)^2 du. The log-prior is -strength F.

    Attributes
    ----------
    operator
        L, with one column a node and independent rows. If it is sparse, row i holds a difference
        that starts at node i.
    """

    operator: Matrix

    @classmethod
    def from_rows(cls, rows: Array) -> "Penalty":
        """The penalty |rows y|^2, where the rows may be dependent."""
        _, sizes, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"))
        # At most a constant and a slope go unpenalised; other small values are real.
        kept = (sizes > 1e-14 * sizes[0]) | (np.arange(len(sizes)) < len(sizes) - 2)
        return cls((sizes[:, None] * directions)[kept])

    @property
    def size(self) -> int:
        return int(self.operator.shape[1])

    @property
    def rank(self) -> int:
        return int(self.operator.shape[0])

    def roughness(self, y: Array) -> Array:
        """F for node values of shape ``(..., size)``."""
        derivative = apply(self.operator, y)
        return np.vecdot(derivative, derivative)

    def log_prior(self, roughness: Array, strength: float, wiggle: Array | float = 1.0) -> Array:
        """ln of the prior at the strength `strength` / `wiggle`^2, less `ln_normalisation`.

        That is -strength F / wiggle^2 - rank ln(wiggle), for a positive wiggle.
        """
        return -strength * roughness / wiggle**2 - self.rank * np.log(wiggle)

    def gradient(
        self, y: Array, strength: float, wiggle: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """The derivatives of `log_prior` by `y` and by the wiggle."""
        by_y = np.asarray(-2 * strength / wiggle**2)[..., None] * apply(self.operator, y)
        by_y = apply(self._transposed, by_y)
        return by_y, -(np.vecdot(by_y, y) + self.rank) / wiggle

    @cached_property
    def _transposed(self) -> Matrix:
        return self.operator.T

    @cached_property
    def matrix(self) -> Matrix:
        """S = L'L, so that F = y'Sy. It is sparse if L is."""
        return self.operator.T @ self.operator

    @cached_property
    def null_space(self) -> Array:
        """Columns that span the spectra which cost nothing."""
        rank = self.rank
        if not sparse.issparse(self.operator):
            return np.linalg.svd(self.operator)[2][rank:].T
        ends = np.eye(self.size, self.size - rank, -rank)
        return ends - self.integrate(self.operator @ ends)

    def ln_normalisation(self, strength: float, widths: Array) -> float:
        """The logarithm of the factor that makes exp(-strength F) a probability density.

        What costs nothing needs a prior of its own. It is flat in the first and the last node, or
        at order 1 in the first alone, over `widths`: that of the bounds on each node.
        """
        ln_volume = np.log(widths[self._anchors]).sum()
        return float(self.rank / 2 * np.log(strength / np.pi) + self._ln_determinant - ln_volume)

    def draw(self, flat: Array, normals: Array) -> Array:
        """Node values equal to `flat` where that prior is flat, with the other `normals` as L y."""
        rough = np.delete(normals, self._anchors, axis=-1) @ self.right_inverse.T
        free = self.null_space @ np.linalg.inv(self.null_space[self._anchors])
        return rough + (flat - rough)[..., self._anchors] @ free.T

    @cached_property
    def prior_variance(self) -> float:
        """At unit strength, the prior's mean square departure of y from what costs nothing."""
        null, inverse = np.linalg.qr(self.null_space)[0], self.right_inverse
        return float(np.sum((inverse - null @ (null.T @ inverse)) ** 2) / (2 * self.size))

    def integrate(self, columns: Array) -> Array:
        """Node values Z u whose L y is u, for each u in `columns`."""
        if not sparse.issparse(self.operator):
            return self.right_inverse @ columns
        padded = np.zeros((self.size, columns.shape[1]), order="F")
        padded[: len(columns)] = columns
        return solve_bands(self._bands, padded)

    def integrate_rows(self, rows: Array) -> Array:
        """``rows @ Z``, for the Z of `integrate`."""
        if not sparse.issparse(self.operator):
            return rows @ self.right_inverse
        return solve_bands(self._bands, rows.T, "T")[: self.rank].T

    @cached_property
    def right_inverse(self) -> Array:
        """The Z of `integrate`, written out."""
        if not sparse.issparse(self.operator):
            return np.linalg.pinv(self.operator, rtol=0)
        return solve_bands(self._bands, np.eye(self.size, self.rank, order="F"))

    @property
    def _anchors(self) -> list[int]:
        return [0, self.size - 1][: self.size - self.rank]

    @cached_property
    def _ln_determinant(self) -> float:
        square = np.vstack([dense(self.operator), np.eye(self.size)[self._anchors]])
        return float(np.linalg.slogdet(square)[1])

    @cached_property
    def _bands(self) -> Array:
        """L made square by rows that hold the last nodes, as LAPACK stores a banded triangle."""
        rank = self.rank
        order = self.size - rank
        square = sparse.vstack([self.operator, sparse.eye_array(order, self.size, k=rank)])
        return np.array([np.pad(square.diagonal(i), (i, 0)) for i in range(order, -1, -1)])
