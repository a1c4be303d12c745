"""The response at one cosmology: unlensed D_l as a linear function of the spectrum."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.response.multipoles import MultipoleGrid
from cobaya_pps.response.staircase import Staircase

NONE = np.empty(0)
_FEW = 24  # For so few coefficients, a row at every multipole is quicker than the splines in l.
_ENTRIES_TO_SKIP = 200_000  # From this size a kernel that is used again is worth a `Staircase`.


class Kernel:
    """D_l = `offset` + W c, for the coefficients c of a basis for P(k).

    Leading axes of its arrays are a batch of cosmologies, with a spectrum for each.

    Attributes
    ----------
    matrix
        W, with a column for each of c that holds the splines in l of each spectrum in turn.
    derived, extras
        CAMB's derived parameters, and `products.Extras` end to end.
    offset
        If spectra that are not linear have been linearised.
    is_reused
        Whether it will be applied often enough to pay for a quicker form.
    position
        If it is emulated, where it lies in the emulator's domain.
    """

    offset: Array | None = None
    is_reused = False
    position = NONE

    def __init__(
        self, grid: MultipoleGrid, matrix: Array, derived: Mapping[str, Any], extras: Array = NONE
    ) -> None:
        self.grid, self.matrix, self.derived, self.extras = grid, matrix, derived, extras

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return int(self.matrix.shape[-1])

    def splines(self, coefficients: Array) -> Array:
        """W c."""
        if self.matrix.ndim > 2:
            return np.matvec(self.matrix, coefficients)
        if self._staircase:
            return self._staircase.times(coefficients)
        return apply(self.matrix, coefficients)

    def splines_vjp(self, slope: Array) -> Array:
        """A derivative by `splines`, as one by the coefficients."""
        if self.matrix.ndim > 2:
            return np.vecmat(slope, self.matrix)
        return self._staircase.transposed_times(slope) if self._staircase else slope @ self.matrix

    def spectra(self, coefficients: Array) -> Array:
        """``dl`` for a batch of spectra."""
        if self.is_reused and self.size <= _FEW:
            dl = coefficients.dot(self._expanded).reshape(
                *coefficients.shape[:-1], *self.grid.shape
            )
        else:
            dl = self.grid.spectra(self.splines(coefficients))
        return dl if self.offset is None else dl + self.offset

    def vjp(self, coefficients: Array, slope: Array) -> Array:
        """A derivative by `spectra`, as one by its argument."""
        return self.splines_vjp(self.grid.vjp(slope))

    def jvp(self, changes: Matrix) -> Array:
        """At one cosmology, the change in ``dl`` for each row of `changes`, which may be sparse."""
        return self.grid.spectra(changes @ self._transposed)

    def linearised(self, coefficients: Array) -> Self:
        """As `ObservedKernel.linearised`."""
        return self

    def plus(self, other: "Kernel", factor: Array | float, divisor: float = 1.0) -> "Kernel":
        """(This + `factor` times `other`) / `divisor`, with the same derived parameters."""
        matrix = self.matrix + np.multiply.outer(factor, other.matrix)
        extras = self.extras + np.multiply.outer(factor, other.extras)
        return Kernel(self.grid, matrix / divisor, self.derived, extras / divisor)

    @cached_property
    def _staircase(self) -> Staircase | None:
        is_worth_it = self.is_reused and self.matrix.size >= _ENTRIES_TO_SKIP
        return Staircase(self.matrix) if is_worth_it else None

    @cached_property
    def _expanded(self) -> Array:
        return self.grid.spectra(self._transposed).reshape(self.size, -1)

    @cached_property
    def _transposed(self) -> Array:
        """Laid out so that a sparse product need not copy it each time."""
        return np.ascontiguousarray(self.matrix.T)


class Kernels(ABC):
    """The kernel as a function of the cosmological parameters `names`."""

    names: tuple[str, ...]

    @abstractmethod
    def at(self, cosmology: Array) -> Kernel:
        """For one cosmology, or a batch that it `covers`; `CosmologyError` where there is none."""

    def covers(self, cosmology: Array) -> Array:
        """For each cosmology, whether its kernel needs no new run of CAMB."""
        return np.ones(cosmology.shape[:-1], dtype=bool)

    def near(self, cosmology: Array) -> "Kernels":
        """Kernels that cover every cosmology, are smooth, and are right near this one."""
        return self

    def noise(self, cosmology: Array) -> float:
        """The change in chi-squared between nearby cosmologies that may be numerical noise."""
        return 0.0


class LocalKernels(Kernels):
    """One `kernel` at every cosmology; or with `tangents`, to first order about `centre`."""

    def __init__(
        self,
        kernel: Kernel,
        names: tuple[str, ...] = (),
        centre: Array = NONE,
        tangents: Sequence[Kernel] = (),
    ) -> None:
        self.names, self._centre, self._kernel, self._tangents = names, centre, kernel, tangents

    def at(self, cosmology: Array) -> Kernel:
        kernel = self._kernel
        for i, tangent in enumerate(self._tangents):
            kernel = kernel.plus(tangent, cosmology[..., i] - self._centre[i])
        return kernel
