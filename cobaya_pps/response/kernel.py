"""The response at one cosmology: unlensed D_l as a linear function of the nodes."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Protocol, Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, make_interp_spline

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.response.staircase import Staircase

_DEGREE = 5
NONE = np.empty(0)
# With few nodes, a kernel that is used again and again is quicker written out at every multipole.
_STEADY_USE, _NODES_TO_EXPAND = 4, 20
_ENTRIES_TO_SKIP = 200_000  # From this size a kernel in steady use is worth a `Staircase`.

Adjoint: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""From a derivative by one ``dl`` to those by its nodes and by its cosmology."""


def interpolate(known: Array, values: Array, ell: Array) -> Array:
    """`values` at `ell`, from those at the multipoles `known` along the first axis."""
    if np.isin(ell, known).all():
        return values[np.searchsorted(known, ell)]
    return make_interp_spline(known, values, k=_DEGREE)(ell)


class MultipoleGrid:
    """Spectra stored as coefficients of a quintic spline through the multipoles `ell`.

    It holds `n_spectra` of them, so that ``dl`` has the shape `shape`.

    Attributes
    ----------
    centres
        The multipole about which each coefficient acts.
    """

    def __init__(self, ell: Array, n_spectra: int = 3) -> None:
        self.ell, self.lmax = ell, int(ell[-1])
        self.shape = (n_spectra, self.lmax + 1)
        every = np.arange(2, self.lmax + 1)
        self.is_complete = len(ell) == len(every)
        if self.is_complete:
            design, self.centres = sparse.eye_array(len(ell)), ell
        else:
            knots = make_interp_spline(ell, np.zeros(len(ell)), k=_DEGREE).t
            design = BSpline.design_matrix(every, knots, _DEGREE)
            self.centres = np.convolve(knots[1:-1], np.ones(_DEGREE) / _DEGREE, "valid")
        self._design = sparse.vstack([sparse.csr_array((2, len(ell))), design], format="csr")
        self.expansion = sparse.csr_array(sparse.block_diag([self._design] * n_spectra))
        self.contraction: Matrix = self.expansion.T

    def cut(self, shape: tuple[int, int], blank: bool = False) -> "MultipoleGrid":
        """The same coefficients for a ``dl`` of this `shape`, and perhaps one `blank` row more."""
        other, rows = copy.copy(self), [self._design[: shape[1]]] * shape[0]
        other.shape = (shape[0] + blank, shape[1])
        other.expansion = sparse.csr_array(sparse.block_diag(rows))
        other.expansion.resize(other.shape[0] * shape[1], other.expansion.shape[1])
        other.contraction = other.expansion.T
        return other

    def interpolator(self) -> Matrix:
        """The sparse matrix from values at `ell` to their coefficients."""
        if self.is_complete:
            return sparse.eye_array(len(self.ell), format="csr")
        matrix = self.coefficients(self.ell, np.eye(len(self.ell)))
        return sparse.csr_array(matrix * (np.abs(matrix) > 1e-10))

    def coefficients(self, ell: Array, values: Array) -> Array:
        """The coefficients, along the first axis, for `values` known at other multipoles `ell`."""
        values = interpolate(ell, values, self.ell)
        return values if self.is_complete else make_interp_spline(self.ell, values, k=_DEGREE).c


class Kernel:
    """D_l = W nodes, at one cosmology.

    Attributes
    ----------
    matrix
        A column for each node, holding the spline coefficients of each spectrum in turn.
    derived
        CAMB's derived parameters at this cosmology.
    extras
        See `products.Extras`.
    """

    _uses = 0
    _expanded: Array | None = None
    _staircase: Staircase | None = None

    def __init__(
        self,
        grid: MultipoleGrid,
        matrix: Array,
        derived: Mapping[str, float],
        extras: Array = NONE,
    ) -> None:
        self.grid, self.matrix, self.derived, self.extras = grid, matrix, derived, extras

    @property
    def size(self) -> int:
        """The number of nodes."""
        return int(self.matrix.shape[1])

    def coefficients(self, nodes: Array) -> Array:
        """`matrix` times `nodes`."""
        nodes = nodes.astype(self.matrix.dtype, copy=False)
        if self._staircase and nodes.ndim == 1:
            return self._staircase.times(nodes)
        self._uses += 1
        if self._uses == _STEADY_USE and self.matrix.size >= _ENTRIES_TO_SKIP:
            self._staircase = Staircase(self.matrix)
        return apply(self.matrix, nodes)

    def spectra(self, nodes: Array) -> Array:
        """``dl`` for `nodes` of shape ``(..., n_nodes)``."""
        if self._expanded is not None and nodes.ndim == 1:
            return nodes.dot(self._expanded).reshape(self.grid.shape)
        if self._uses == _STEADY_USE and self.size <= _NODES_TO_EXPAND:
            self._expanded = np.ascontiguousarray((self.grid.expansion @ self.matrix).T)
        flat = apply(self.grid.expansion, self.coefficients(nodes))
        return flat.reshape(*nodes.shape[:-1], *self.grid.shape)

    def push(self, nodes: Array, changes: Array) -> Array:
        """The Jacobian at `nodes` times each row of `changes`, which may be sparse."""
        flat = apply(self.grid.expansion, changes @ self._by_node)
        return flat.reshape(changes.shape[0], *self.grid.shape)

    def pull(self, nodes: Array, slope: Array) -> Array:
        """A derivative with respect to ``dl``, as one with respect to `nodes`."""
        return apply(self.grid.contraction, slope.reshape(*slope.shape[:-2], -1)) @ self.matrix

    def with_adjoint(self, nodes: Array) -> tuple[Array, Adjoint]:
        """``dl`` for one spectrum, and the way back."""
        contraction = self.grid.contraction
        return self.spectra(nodes), lambda slope: self.back(nodes, contraction @ slope.ravel())

    def back(self, nodes: Array, slope: Array, by_extras: Array = NONE) -> tuple[Array, Array]:
        """As an `Adjoint`, from derivatives by `coefficients` and by the last of `extras`."""
        slope = slope.astype(self.matrix.dtype, copy=False)
        if self._staircase:
            return self._staircase.transposed_times(slope), NONE
        return slope.dot(self.matrix), NONE

    def quick(self, n_spectra: int) -> "Kernel":
        """For the first `n_spectra` alone, in single precision."""
        matrix = self.matrix[: n_spectra * len(self.grid.ell)]
        # Numbers too small for a float's exponent would make every product slow.
        matrix = (matrix * (np.abs(matrix) > 1e-15 * np.abs(matrix).max())).astype(np.float32)
        return Kernel(self.grid.cut((n_spectra, self.grid.shape[1])), matrix, self.derived)

    def plus(self, other: "Kernel", factor: float, divisor: float = 1.0) -> "Kernel":
        """(This + `factor` times `other`) / `divisor`, with the same derived parameters."""
        matrix, extras = self.matrix + factor * other.matrix, self.extras + factor * other.extras
        return Kernel(self.grid, matrix / divisor, self.derived, extras / divisor)

    @cached_property
    def _by_node(self) -> Array:
        """The transpose, laid out so that a sparse product need not copy it each time."""
        return np.ascontiguousarray(self.matrix.T)


class AffineKernel(Kernel):
    """D_l = `offset` + W nodes: spectra that are not linear, to first order about some nodes."""

    def __init__(self, grid: MultipoleGrid, matrix: Array, offset: Array) -> None:
        super().__init__(grid, matrix, {})
        self._offset = offset

    def spectra(self, nodes: Array) -> Array:
        return super().spectra(nodes) + self._offset


class Spectra(Protocol):
    """What a fit needs of a kernel, linear or not. See `Kernel` for the methods."""

    @property
    def grid(self) -> MultipoleGrid: ...

    def spectra(self, nodes: Array) -> Array: ...

    def push(self, nodes: Array, changes: Array) -> Array: ...

    def pull(self, nodes: Array, slope: Array) -> Array: ...

    def with_adjoint(self, nodes: Array) -> tuple[Array, Adjoint]: ...


class Response(Protocol):
    """Kernels as a function of the cosmological parameters `names`."""

    names: tuple[str, ...]

    def at(self, cosmology: Array) -> Spectra:
        """The kernel at one cosmology. Raises `CosmologyError` where there is none."""

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        """The derivative of ``dl`` by each parameter, along a first axis."""

    def noise(self, cosmology: Array) -> float:
        """The change in chi-squared between nearby cosmologies that may be numerical noise."""

    def about(self, cosmology: Array) -> "Response":
        """A response that needs no run of CAMB and is right near `cosmology`; perhaps this one."""


class LinearResponse(ABC):
    """A `Response` whose kernels are linear in the nodes."""

    names: tuple[str, ...]

    @abstractmethod
    def at(self, cosmology: Array) -> Kernel: ...

    @abstractmethod
    def tangents(self, cosmology: Array) -> Sequence[Kernel]:
        """The derivative of the kernel by each parameter."""

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        return np.array([tangent.spectra(nodes) for tangent in self.tangents(cosmology)])

    def noise(self, cosmology: Array) -> float:
        return 0.0

    def about(self, cosmology: Array) -> "LinearResponse":
        return self


class LocalResponse(LinearResponse):
    """To first order about `centre`, where it has this `kernel` and these `tangents`."""

    def __init__(
        self, names: tuple[str, ...], centre: Array, kernel: Kernel, tangents: Sequence[Kernel]
    ) -> None:
        self.names, self._centre, self._kernel, self._tangents = names, centre, kernel, tangents

    def at(self, cosmology: Array) -> Kernel:
        kernel = self._kernel
        for tangent, shift in zip(self._tangents, cosmology - self._centre, strict=True):
            kernel = kernel.plus(tangent, shift)
        return kernel

    def tangents(self, cosmology: Array) -> Sequence[Kernel]:
        return self._tangents


class FixedResponse:
    """One kernel, whatever the cosmology."""

    def __init__(self, kernel: Spectra, names: tuple[str, ...] = ()) -> None:
        self.names, self._kernel = names, kernel

    def at(self, cosmology: Array) -> Spectra:
        return self._kernel

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        return np.zeros((len(self.names), *self._kernel.grid.shape))

    def noise(self, cosmology: Array) -> float:
        return 0.0

    def about(self, cosmology: Array) -> Self:
        return self
