"""A table for a spectrum with fine detail.

Detail at a fixed k moves across the multipoles as the distance to last scattering changes, and the
kernel of a narrow bin oscillates as it does. No polynomial can follow that. But as a function of k
times that distance the kernel barely moves. So the table holds it on a carrier: a basis that is
fixed in that product, on which the spectrum is projected anew at each distance.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpttrf, dpttrs

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.boltzmann import sampling
from cobaya_pps.response.emulator.fit import Table, TableKernel
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import Runs
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import NONE, Kernel, MultipoleGrid
from cobaya_pps.response.products import Extras
from cobaya_pps.response.projection import joints, quadrature
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.resolution import Resolution

SPACINGS = (12, 6, 4, 3, 2, 1.4, 1, 0.6)
"""Steps in ln k and ln l to try, in units of the spectrum's `Resolution`: 6 is one bin."""

_FINE = 0.045  # A resolution in ln k below which a plain table fails.
_WIDEST = 0.25
_SHIFTS_PER_STEP = 4


def needs_carrier(exact: ExactResponse) -> bool:
    """Whether the spectrum has fine detail where the kernel oscillates."""
    seen = np.log([[20], [exact.lmax]]) - np.log(sampling.DISTANCE)
    return bool(exact.basis.resolution.narrowest(*seen)[0] < _FINE)


class ComovingBasis:
    """For the basis of `exact`, at one of `SPACINGS`.

    Attributes
    ----------
    response
        `exact`, for the carrier and with no more multipoles than it resolves.
    """

    def __init__(self, exact: ExactResponse, spacing: float) -> None:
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
        rows = exact.grid.coefficients(ell, values)
        self._row = sparse.csr_array(rows * (np.abs(rows) > 1e-9))
        self.rows = sparse.csr_array(sparse.block_diag([self._row] * exact.grid.shape[0]))
        self.columns = self.rows.T
        self.response = exact.on(
            Basis(self._hats, Resolution.between(edges, 1 / 6), comoving=True), thinned
        )

    @property
    def size(self) -> int:
        """The number of the spectrum's own nodes."""
        return self._basis.size

    def solve(self, moments: Array) -> Array:
        """The carrier's nodes, from the integrals of P against its functions, and the transpose."""
        return dpttrs(*self._mass, moments)[0]

    def moments(self, distance: float) -> tuple[Matrix, float, float]:
        """The matrices from the nodes to those integrals at two nearby distances, one on the other.

        Also the share of the second at this `distance`, and that share's derivative by its ln.
        """
        place = math.log(distance / sampling.DISTANCE) / self._shift
        if (index := math.floor(place)) not in self._moments:
            pair = [self._integrals(i * self._shift) for i in (index, index + 1)]
            self._moments[index] = sparse.vstack(pair, format="csr")
        return self._moments[index], place - index, 1 / self._shift

    def _integrals(self, shift: float) -> Matrix:
        ends = self._hats.edges - shift
        cuts = np.union1d(ends, np.clip(joints(self._basis), ends[0], ends[-1]))
        ln_k, weights = quadrature(cuts, 3)
        hats = self._hats.matrix(ln_k + shift).T @ sparse.diags_array(weights)
        return sparse.csr_array(hats @ self._basis.matrix(ln_k))

    def split(self, extras: Array) -> Extras:
        """The `extras` of a kernel of the carrier, with its tensors at all the multipoles."""
        parts = self._products.split(extras, self._hats.size)
        blocks = parts.tensors.reshape(-1, self._row.shape[1], parts.tensors.shape[1])
        return parts._replace(tensors=np.array([self._row @ block for block in blocks]).ravel())

    def thinned(self, by_tensors: Array) -> Array:
        """A derivative by the tensors of `split`, as one by those of the carrier."""
        blocks = by_tensors.reshape(-1, self._row.shape[0], self._products.tensor_basis.size)
        return np.array([self._row.T @ block for block in blocks]).ravel()


class CarriedKernel(Kernel):
    """The kernel for the spectrum's own basis, from the one for a `carrier`.

    Its `matrix` is only made if it is read.
    """

    def __init__(self, carrier: ComovingBasis, inner: Kernel) -> None:
        self._carrier, self._inner = carrier, inner
        self.grid, self.derived = carrier.grid, inner.derived
        self._pair, share, self._rate = carrier.moments(1e3 * inner.derived["DAstar"])
        self._shares = np.array([1 - share, share])
        levels, distances, variance, tensors = carrier.split(inner.extras)
        variance = self._to_nodes(variance) if variance.size else variance
        self.extras = np.concatenate([levels, distances, variance, tensors])

    @property
    def size(self) -> int:
        return self._carrier.size

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return self._written(self._shares)

    def coefficients(self, nodes: Array) -> Array:
        if nodes.ndim > 1:
            return apply(self.matrix, nodes)
        return self._carrier.rows @ self._inner.coefficients(self._carried(nodes)[0])

    def back(self, nodes: Array, slope: Array, by_extras: Array = NONE) -> tuple[Array, Array]:
        assert isinstance(self._inner, TableKernel)
        carried, change = self._carried(nodes)
        by_carried, by_cosmology = self._inner.back(
            carried, self._carrier.columns @ slope, self._carrier.thinned(by_extras)
        )
        by_cosmology += by_carried.dot(change) * self._inner.ln_rates("DAstar")
        return self._to_nodes(by_carried), by_cosmology

    def tangents(self) -> list[Kernel]:
        """Its derivative by each parameter."""
        assert isinstance(self._inner, TableKernel)
        moved, result = self._written(self._rate * np.array([-1, 1])), []
        for inner, rate in zip(self._inner.tangents(), self._inner.ln_rates("DAstar"), strict=True):
            inner.derived = self.derived
            held = CarriedKernel(self._carrier, inner)
            result.append(Kernel(self.grid, held.matrix + rate * moved, {}, held.extras))
        return result

    def _carried(self, nodes: Array) -> tuple[Array, Array]:
        """The carrier's nodes, and their derivative by ln of the distance."""
        ends = self._carrier.solve((self._pair @ nodes).reshape(2, -1).T)
        return ends.dot(self._shares), self._rate * (ends[:, 1] - ends[:, 0])

    def _to_nodes(self, slope: Array) -> Array:
        return np.outer(self._shares, self._carrier.solve(slope)).ravel() @ self._pair

    def _written(self, shares: Array) -> Array:
        solved, count = self._carrier.solve(self._inner.matrix.T), self._inner.size
        moments = shares[0] * self._pair[:count] + shares[1] * self._pair[count:]
        return self._carrier.rows @ (moments.T @ solved).T


class CarriedTable(Table):
    """A `Table` of runs of ``carrier.response``, whose kernels are for the spectrum's own basis."""

    def __init__(
        self, polynomials: Polynomials, carrier: ComovingBasis, runs: Runs, derived: Sequence[str]
    ) -> None:
        super().__init__(polynomials, carrier.response.grid, runs, sorted({*derived, "DAstar"}))
        self._carrier = carrier

    def at(self, cosmology: Array, where: tuple[Array, float] | None = None) -> Kernel:
        return CarriedKernel(self._carrier, super().at(cosmology, where))

    def tangents(self, cosmology: Array) -> list[Kernel]:
        return CarriedKernel(self._carrier, super().at(cosmology)).tangents()


def _thinned(ell: Array, longest: Array) -> Array:
    """The fewest of `ell` with no step over `longest`, nor over those of a featureless spectrum."""
    coarse = sampling.multipoles(2, int(ell[-1]))
    longest = np.minimum(longest, np.interp(ell, coarse[:-1], np.diff(coarse)))
    following, kept = np.searchsorted(ell, ell + longest + 0.5, "right") - 1, [0]
    while kept[-1] < len(ell) - 1:
        kept.append(max(following[kept[-1]], kept[-1] + 1))
    return ell[kept]
