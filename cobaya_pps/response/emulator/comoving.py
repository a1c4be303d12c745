"""An emulator for a spectrum with fine detail.

Detail at a fixed k moves across the multipoles as the distance to last scattering changes, and the
kernel of a narrow bin oscillates as it does. No polynomial can follow that. But as a function of k
times that distance the kernel barely moves. So it is emulated on a basis that is fixed in that
product, on which the spectrum is projected anew at each distance.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpttrf, dpttrs

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.boltzmann import sampling
from cobaya_pps.response.emulator.fit import Emulator
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import Runs
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.response.multipoles import MultipoleGrid
from cobaya_pps.response.products import Extras
from cobaya_pps.response.projection import joints, quadrature
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.resolution import Resolution

SPACINGS = (12, 6, 4, 3, 2, 1.4, 1, 0.6)
"""Steps in ln k and ln l to try, in units of the spectrum's `Resolution`: 6 is one bin."""

_FINE = 0.045  # A resolution in ln k below which a plain emulator fails.
_WIDEST = 0.25
_SHIFTS_PER_STEP = 4


def needs_comoving_basis(exact: ExactKernels) -> bool:
    """Whether the spectrum has fine detail where the kernel oscillates."""
    seen = np.log([[20], [exact.lmax]]) - np.log(sampling.DISTANCE)
    return bool(exact.basis.resolution.narrowest(*seen)[0] < _FINE)


class ComovingBasis:
    """For the basis of `exact`, at one of `SPACINGS`.

    Attributes
    ----------
    exact
        Its kernels, for this basis and with no more multipoles than it resolves.
    """

    def __init__(self, exact: ExactKernels, spacing: float) -> None:
        self._basis, self._products, self.grid = exact.basis, exact.products, exact.grid
        ln_k = np.linspace(CMB_RANGE[0], np.log(100), 20_000)
        steps = spacing * exact.basis.resolution.finite().narrowest(*sampling.reach(ln_k))
        # Detail finer than the kernel's own has no effect, nor has any far beyond the last l.
        phase = np.exp(ln_k) * sampling.DISTANCE
        steps = np.maximum(steps, 0.1 * spacing / phase)
        steps = np.minimum(steps * np.maximum(phase / (1.5 * exact.lmax), 1) ** 2, _WIDEST)
        counts = np.cumsum((ln_k[1] - ln_k[0]) / steps)
        edges = np.interp(np.linspace(counts[0], counts[-1], int(counts[-1]) + 2), counts, ln_k)
        self._hats, widths = Elements(edges, 1), np.diff(edges)
        self._mass = dpttrf(np.convolve(widths, [1 / 3, 1 / 3]), widths / 6)[:2]
        self._shift, self._moments = widths.min() / _SHIFTS_PER_STEP, dict[int, Matrix]()

        ell = exact.grid.ell
        longest = ell * np.interp(np.log(ell / sampling.DISTANCE), ln_k, steps)
        thinned = MultipoleGrid(_thinned(ell, longest), exact.grid.shape[0])
        values = thinned.expansion[ell][:, : len(thinned.ell)].toarray()
        rows = exact.grid.splines(ell, values)
        self._row = sparse.csr_array(rows * (np.abs(rows) > 1e-9))
        self.rows = sparse.csr_array(sparse.block_diag([self._row] * exact.grid.shape[0]))
        self.exact = exact.on(
            Basis(self._hats, Resolution.between(edges, 1 / 6), comoving=True), thinned
        )

    @property
    def size(self) -> int:
        """The number of the spectrum's own coefficients."""
        return self._basis.size

    def project(self, distance: float, coefficients: Array) -> Array:
        """The least-squares fit of this basis to one spectrum."""
        moments = sum(share * (one @ coefficients) for one, share in self._moments_at(distance))
        return dpttrs(*self._mass, moments)[0]

    def project_vjp(self, distance: float, slopes: Array) -> Array:
        """`slopes` times the matrix of `project`."""
        solved = dpttrs(*self._mass, slopes.T)[0].T
        return np.sum([share * (solved @ one) for one, share in self._moments_at(distance)], axis=0)

    def _moments_at(self, distance: float) -> list[tuple[Matrix, float]]:
        """At two nearby distances: the integrals of P against each function, and their share."""
        place = math.log(distance / sampling.DISTANCE) / self._shift
        nearest = math.floor(place), math.floor(place) + 1
        for index in set(nearest) - set(self._moments):
            self._moments[index] = self._integrals(index * self._shift)
        return [(self._moments[index], 1 - abs(place - index)) for index in nearest]

    def _integrals(self, shift: float) -> Matrix:
        ends = self._hats.edges - shift
        cuts = np.union1d(ends, np.clip(joints(self._basis), ends[0], ends[-1]))
        ln_k, weights = quadrature(cuts, 3)
        hats = self._hats.matrix(ln_k + shift).T @ sparse.diags_array(weights)
        return sparse.csr_array(hats @ self._basis.matrix(ln_k))

    def split(self, extras: Array) -> Extras:
        """The `extras` of a kernel for this basis, with its tensors at all the multipoles."""
        parts, batch = self._products.split(extras, self._hats.size), extras.shape[:-1]
        blocks = parts.tensors.reshape(*batch, -1, self._row.shape[1], parts.tensors.shape[-1])
        return parts._replace(tensors=apply(self._row, blocks.mT).mT.reshape(*batch, -1))


class ComovingKernel(Kernel):
    """The kernel for the spectrum's own basis, from the `inner` one for a comoving `basis`.

    Its `matrix` is only made if it is read.
    """

    def __init__(self, basis: ComovingBasis, inner: Kernel) -> None:
        self._basis, self._inner, self._distance = basis, inner, 1e3 * inner.derived["DAstar"]
        self.grid, self.derived, self.extras = basis.grid, inner.derived, inner.extras
        self.position = inner.position
        if self.extras.size:
            levels, distances, variance, tensors = basis.split(inner.extras)
            variance = self._each(basis.project_vjp, variance) if variance.size else variance
            self.extras = np.concatenate([levels, distances, variance, tensors], axis=-1)

    @property
    def size(self) -> int:
        return self._basis.size

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return self._basis.rows @ self._basis.project_vjp(self._distance, self._inner.matrix)

    def splines(self, coefficients: Array) -> Array:
        projected = self._each(self._basis.project, coefficients)
        return apply(self._basis.rows, self._inner.splines(projected))

    def splines_vjp(self, slope: Array) -> Array:
        by_projected = self._inner.splines_vjp(slope @ self._basis.rows)
        return self._each(self._basis.project_vjp, by_projected)

    def _each(self, function: Callable[[float, Array], Array], rows: Array) -> Array:
        if rows.ndim == 1:
            return function(self._distance, rows)
        return np.array(list(map(function, np.broadcast_to(self._distance, len(rows)), rows)))


class ComovingEmulator(Emulator):
    """An `Emulator` of runs of ``basis.exact``, whose kernels are for the spectrum's own basis."""

    def __init__(
        self, polynomials: Polynomials, basis: ComovingBasis, runs: Runs, derived: Sequence[str]
    ) -> None:
        super().__init__(polynomials, basis.exact.grid, runs, sorted({*derived, "DAstar"}))
        self._basis = basis

    def at(self, cosmology: Array) -> Kernel:
        return ComovingKernel(self._basis, super().at(cosmology))


def _thinned(ell: Array, longest: Array) -> Array:
    """The fewest of `ell` with no step over `longest`, nor over those of a featureless spectrum."""
    coarse = sampling.multipoles(2, int(ell[-1]))
    longest = np.minimum(longest, np.interp(ell, coarse[:-1], np.diff(coarse)))
    following, kept = np.searchsorted(ell, ell + longest + 0.5, "right") - 1, [0]
    while kept[-1] < len(ell) - 1:
        kept.append(max(following[kept[-1]], kept[-1] + 1))
    return ell[kept]
