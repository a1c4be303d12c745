"""Spectra as splines in l, through the multipoles that CAMB computes."""

import copy

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline, make_interp_spline

from cobaya_pps.arrays import Array, Matrix, apply

_DEGREE = 5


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
        self._contraction = self.expansion.T

    def cut(self, shape: tuple[int, int]) -> "MultipoleGrid":
        """The same splines, for a ``dl`` of this `shape`."""
        other = copy.copy(self)
        other.expansion = sparse.csr_array(sparse.block_diag([self._design[: shape[1]]] * shape[0]))
        other.shape, other._contraction = shape, other.expansion.T
        return other

    def spectra(self, splines: Array) -> Array:
        """``dl`` for a batch of `splines`: the coefficients of each spectrum in turn."""
        if self.is_complete:
            dl = np.zeros((*splines.shape[:-1], *self.shape))
            dl[..., 2:] = splines.reshape(*dl.shape[:-1], -1)[..., : self.shape[1] - 2]
            return dl
        flat = np.ascontiguousarray(apply(self.expansion, splines))
        return flat.reshape(*splines.shape[:-1], *self.shape)

    def vjp(self, slope: Array) -> Array:
        """A derivative by the result of `spectra`, as one by its argument."""
        return apply(self._contraction, slope.reshape(*slope.shape[:-2], -1))

    def interpolator(self) -> Matrix:
        """The sparse matrix from values at `ell` to their coefficients."""
        if self.is_complete:
            return sparse.eye_array(len(self.ell), format="csr")
        matrix = self.splines(self.ell, np.eye(len(self.ell)))
        return sparse.csr_array(matrix * (np.abs(matrix) > 1e-10))

    def splines(self, ell: Array, values: Array) -> Array:
        """The coefficients, along the first axis, for `values` known at other multipoles `ell`."""
        values = interpolate(ell, values, self.ell)
        return values if self.is_complete else make_interp_spline(self.ell, values, k=_DEGREE).c
