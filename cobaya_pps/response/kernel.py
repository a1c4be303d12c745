"""The response at one cosmology: unlensed D_l as a linear function of the nodes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, make_interp_spline

from cobaya_pps.arrays import Array, apply

_DEGREE = 5
# With few nodes, a kernel that is used again and again is quicker written out at every multipole.
_USES_TO_EXPAND, _NODES_TO_EXPAND = 4, 20


class CosmologyError(ValueError):
    """CAMB has no answer for these cosmological parameters."""


class MultipoleGrid:
    """Spectra stored as coefficients of a quintic spline through the multipoles `ell`.

    It holds the first `n_spectra` of TT, TE and EE, so that ``dl`` has the shape `shape`.
    """

    def __init__(self, ell: Array, n_spectra: int = 3) -> None:
        self.ell, self.lmax = ell, int(ell[-1])
        self.shape = (n_spectra, self.lmax + 1)
        every = np.arange(2, self.lmax + 1)
        self.is_complete = len(ell) == len(every)
        if self.is_complete:
            design = sparse.eye_array(len(ell))
        else:
            knots = make_interp_spline(ell, np.zeros(len(ell)), k=_DEGREE).t
            design = BSpline.design_matrix(every, knots, _DEGREE)
        padded = sparse.vstack([sparse.csr_array((2, len(ell))), design])
        self.expansion = sparse.csr_array(sparse.block_diag([padded] * n_spectra))

    def coefficients(self, ell: Array, values: Array) -> Array:
        """The coefficients, along the first axis, for `values` known at other multipoles `ell`."""
        if np.isin(self.ell, ell).all():
            values = values[np.searchsorted(ell, self.ell)]
        else:
            values = make_interp_spline(ell, values, k=_DEGREE)(self.ell)
        return values if self.is_complete else make_interp_spline(self.ell, values, k=_DEGREE).c


class Kernel:
    """D_l = W nodes, at one cosmology.

    Attributes
    ----------
    matrix
        A column for each node, holding the spline coefficients of each spectrum in turn.
    derived
        CAMB's derived parameters at this cosmology.
    """

    def __init__(self, grid: MultipoleGrid, matrix: Array, derived: Mapping[str, float]) -> None:
        self.grid, self.matrix, self.derived = grid, matrix, derived
        self._uses = 0
        self._expanded: Array | None = None

    def spectra(self, nodes: Array) -> Array:
        """``dl`` for `nodes` of shape ``(..., n_nodes)``."""
        if self._expanded is not None and nodes.ndim == 1:
            return nodes.dot(self._expanded).reshape(self.grid.shape)
        self._uses += 1
        if self._uses == _USES_TO_EXPAND and self.matrix.shape[1] <= _NODES_TO_EXPAND:
            self._expanded = np.ascontiguousarray((self.grid.expansion @ self.matrix).T)
        flat = apply(self.grid.expansion, apply(self.matrix, nodes))
        return flat.reshape(*nodes.shape[:-1], *self.grid.shape)

    def push(self, nodes: Array, changes: Array) -> Array:
        """The Jacobian at `nodes` times each row of `changes`, which may be sparse."""
        flat = apply(self.grid.expansion, changes @ self._by_node)
        return flat.reshape(changes.shape[0], *self.grid.shape)

    def pull(self, nodes: Array, slope: Array) -> Array:
        """A derivative with respect to ``dl``, as one with respect to `nodes`."""
        return apply(self.grid.expansion.T, slope.reshape(*slope.shape[:-2], -1)) @ self.matrix

    @cached_property
    def _by_node(self) -> Array:
        """The transpose, laid out so that a sparse product need not copy it each time."""
        return np.ascontiguousarray(self.matrix.T)


class Response(Protocol):
    """Kernels as a function of the cosmological parameters `names`."""

    names: tuple[str, ...]

    def at(self, cosmology: Array) -> Kernel:
        """The kernel at one cosmology. Raises `CosmologyError` where there is none."""

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        """The derivative of ``dl`` by each parameter, of shape ``(len(names), 3, lmax + 1)``."""

    def noise(self, cosmology: Array) -> float:
        """The change in chi-squared between nearby cosmologies that may be numerical noise."""


class FixedResponse:
    """One kernel, whatever the cosmology."""

    def __init__(self, kernel: Kernel, names: tuple[str, ...] = ()) -> None:
        self.names, self._kernel = names, kernel

    def at(self, cosmology: Array) -> Kernel:
        return self._kernel

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        return np.zeros((len(self.names), *self._kernel.grid.shape))

    def noise(self, cosmology: Array) -> float:
        return 0.0
