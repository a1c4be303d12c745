"""From a linear kernel to what the likelihoods read: lensing, tensors and nuisance parameters."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cobaya_pps.arrays import PP, Array, dense
from cobaya_pps.boltzmann import sampling
from cobaya_pps.response import nonlinear
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import NONE, Adjoint, AffineKernel, Kernel, LinearResponse, Response
from cobaya_pps.response.lensing.correlations import Lensing
from cobaya_pps.spectrum.basis import Basis
from cobaya_pps.spectrum.tensors import LN_PIVOT, tensor_shape

_POTENTIAL = 3  # Its row in a kernel, which has no BB.


@dataclass(frozen=True)
class Probes:
    """The rows that take the nodes of `basis` to the few numbers of P that act non-linearly."""

    basis: Basis

    @cached_property
    def bands(self) -> Array:
        return nonlinear.band_rows(self.basis)

    @cached_property
    def pivot(self) -> Array:
        return dense(self.basis.matrix(LN_PIVOT))[0]


class ObservedResponse:
    """The spectra of `source`, whose kernels are like those of `exact`, as they are observed.

    A cosmology is followed by the values of `tensors` (r, and perhaps nt) and of `nuisance`.

    Attributes
    ----------
    anchors
        None if the potential is linear, or keeps the correction of the reference spectrum.
    """

    def __init__(
        self, source: LinearResponse, exact: ExactResponse, tensors: Sequence[str] = ()
    ) -> None:
        self.source, self.exact, self.tensors = source, exact, tuple(tensors)
        self.probes, self.products = Probes(exact.basis), exact.products
        self.nuisance: Sequence[str] = ()
        self.ln_tensor_k = exact.products.tensor_basis.points
        self.names, self.grid = (*source.names, *tensors), exact.grid.cut(exact.shape)
        self.lensing, self.anchors = None, None
        self.pinned: tuple[Array, nonlinear.Anchor] | None = None
        if exact.products.lensed:
            all_angles = exact.products.ripples and sampling.needs_all_angles(
                exact.basis.resolution, exact.lmax
            )
            self.lensing = Lensing(exact.grid, exact.lmax, exact.lensing_boost, all_angles)
        if exact.products.is_nonlinear(exact.args):
            self.anchors = nonlinear.Anchors()

    def changed(
        self, source: LinearResponse | None = None, nuisance: Sequence[str] | None = None
    ) -> Self:
        """The same with other kernels, or with other nuisance parameters."""
        other = copy.copy(self)
        other.source = source or self.source
        if nuisance is not None:
            other.nuisance, other.names = nuisance, (*self.source.names, *self.tensors, *nuisance)
            other.grid = self.exact.grid.cut(self.exact.shape, blank=bool(nuisance))
        return other

    def on(self, basis: Basis) -> Self:
        """The same, to `observe` kernels of another `basis`."""
        other = copy.copy(self)
        other.probes = Probes(basis)
        return other

    def quick(self, cosmology: Array) -> Self:
        """In single precision, and with the non-linear correction of this cosmology everywhere."""
        other = copy.copy(self)
        other.lensing = self.lensing and self.lensing.quick()
        other.pinned = self.at(cosmology)._anchor
        return other

    def uncorrected(self) -> Self:
        """The same with the non-linear correction of the reference spectrum, whatever P is."""
        other = copy.copy(self)
        other.anchors = None
        return other

    def at(self, cosmology: Array) -> "ObservedKernel":
        return self.observe(self.source.at(cosmology[: len(self.source.names)]), cosmology)

    def observe(self, kernel: Kernel, cosmology: Array) -> "ObservedKernel":
        """As `at`, with this `kernel` in place of that of `source`."""
        return ObservedKernel(self, kernel, cosmology)

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        own = cosmology[: len(self.source.names)]
        kernel, result = self.source.at(own), []
        here = self.observe(kernel, cosmology)
        for tangent in self.source.tangents(own):
            step = 1e-6 * np.abs(kernel.matrix).max() / (np.abs(tangent.matrix).max() or 1)
            result.append((here.moved(kernel.plus(tangent, step)), step))
        for axis in np.eye(len(cosmology))[len(own) :]:
            result.append((here.given(cosmology[len(own) :] + 1e-6 * axis[len(own) :]), 1e-6))
        dl = here.spectra(nodes, trust=True)
        return np.array([(other.spectra(nodes, trust=True) - dl) / step for other, step in result])

    def noise(self, cosmology: Array) -> float:
        of_source = self.source.noise(cosmology[: len(self.source.names)])
        return max(of_source, 2e-3 if self.anchors else 0)

    def about(self, cosmology: Array) -> Self:
        return self.changed(self.source.about(cosmology[: len(self.source.names)]))


class ObservedKernel:
    """`ObservedResponse` at one cosmology. Unlike `linear`, it is not linear in the nodes."""

    def __init__(self, response: ObservedResponse, linear: Kernel, cosmology: Array) -> None:
        self._response, self.grid, count = response, response.grid, len(response.source.names)
        self._own, self._further = cosmology[:count], cosmology[count:]
        self._anchor = response.pinned
        self._take(linear)

    def given(self, further: Array) -> Self:
        """At other values of the tensor and nuisance parameters."""
        other = copy.copy(self)
        other._further = further
        return other

    def moved(self, linear: Kernel) -> Self:
        """At the nearby cosmology of `linear`, with the same anchor for the correction."""
        other = copy.copy(self)
        other._take(linear)
        return other

    def spectra(self, nodes: Array, trust: bool = False) -> Array:
        """``dl`` for one spectrum. If `trust`, CAMB is never run for its non-linear correction."""
        scalars = self._scalars(nodes, trust)[0]
        return self._expand(self._lensed(scalars), nodes)

    def unlensed(self, nodes: Array) -> Array:
        """As `spectra`, without lensing or the potential."""
        rows = np.zeros((self._response.exact.shape[0], len(self.grid.ell)))
        rows[:3] = self.linear.coefficients(nodes).reshape(-1, rows.shape[1])[:3]
        return self._expand(rows, nodes)

    def sigma8(self, nodes: Array) -> float:
        return float(np.sqrt(self._extras.variance.dot(nodes)))

    def push(self, nodes: Array, changes: Array) -> Array:
        return self.about(nodes).push(nodes, changes)

    def pull(self, nodes: Array, slope: Array) -> Array:
        return self.about(nodes).pull(nodes, slope)

    def with_adjoint(self, nodes: Array) -> tuple[Array, Adjoint]:
        """As `spectra` with `trust`, and the way back.

        That leaves out how the cosmology changes the correction's response, which is tiny.
        """
        response, (scalars, factor) = self._response, self._scalars(nodes, trust=True)
        rows, lensing = self._arranged(scalars), None
        if response.lensing:
            change, lensing = response.lensing.with_adjoint(scalars)
            rows[:PP] += change

        def back(slope: Array) -> tuple[Array, Array]:
            by_rows = (self.grid.contraction @ slope.ravel()).reshape(rows.shape)
            by_scalars, direct = np.vstack([by_rows[:3], by_rows[PP:]]), np.zeros(len(nodes))
            by_extras = by_tensors = NONE
            if lensing:
                by_scalars[:PP] += lensing(by_rows[:PP])[:PP]
            if self._anchor:
                by_logarithm = by_scalars[_POTENTIAL] * (scalars[_POTENTIAL] + self._cushion)
                direct += by_logarithm @ self._to_grid @ self._slopes(nodes) @ response.probes.bands
                by_scalars[_POTENTIAL] *= factor
            if response.tensors:
                by_pivot, by_extras, by_tensors = self._through_tensors(nodes, by_rows[:PP].ravel())
                direct += by_pivot * response.probes.pivot
            by_nodes, by_own = self.linear.back(nodes, by_scalars.ravel(), by_extras)
            by_nuisance = slope[-1, : len(response.nuisance)]
            return by_nodes + direct, np.concatenate([by_own, by_tensors, by_nuisance])

        return self._expand(rows, nodes), back

    def about(self, nodes: Array, other: tuple[Basis, Kernel] | None = None) -> AffineKernel:
        """The spectra to first order about `nodes`, perhaps for an `other` basis and its kernel."""
        response, own = self._response, self._response.probes
        probes, linear = (own, self.linear) if other is None else (Probes(other[0]), other[1])
        scalars, factor = self._scalars(nodes, trust=False)
        # The last change is the spectrum itself, which fixes the offset.
        columns = np.vstack([linear.matrix.T, self.linear.matrix @ nodes])
        changes = columns.reshape(len(columns), *scalars.shape)
        if self._anchor:
            slopes = self._to_grid @ self._slopes(nodes)
            bands = np.vstack([probes.bands.T, own.bands.dot(nodes)])
            changes[:, _POTENTIAL] *= factor
            changes[:, _POTENTIAL] += bands @ slopes.T * (scalars[_POTENTIAL] + self._cushion)
        rows = self._arranged(changes)
        if response.lensing:
            rows[:, :PP] += response.lensing.derivative(scalars)(changes)
        if response.tensors:
            rows[:, :PP] += (
                np.append(probes.pivot, own.pivot @ nodes)[:, None, None] * self._waves()
            )
        offset = self._expand(self._lensed(scalars) - rows[-1], nodes)
        return AffineKernel(self.grid, rows[:-1].reshape(len(rows) - 1, -1).T, offset)

    def _take(self, linear: Kernel) -> None:
        response = self._response
        self.linear, self.derived = linear, linear.derived
        self._extras = response.products.split(linear.extras, linear.size)
        if response.anchors:
            self._anchor = levels, anchor = self._anchor or response.anchors.near(
                self._extras.levels, lambda: response.exact.camb_args(self._own)
            )
            # Stronger clustering acts on the correction as a larger P would.
            shift = float(self._extras.levels[0] - levels[0])
            self._gain, self._already = np.exp(shift), anchor.uniform(shift)
            self._to_grid = anchor.interpolation(self.grid.centres)
            gain = self._gain * response.exact.camb_args(self._own).get("Alens", 1)
            self._cushion = gain * anchor.cushion(self.grid.centres)

    def _scalars(self, nodes: Array, trust: bool) -> tuple[Array, Array | float]:
        """The unlensed coefficients, and the factor by which their potential was corrected."""
        rows = self.linear.coefficients(nodes).reshape(-1, len(self.grid.ell))
        if not self._anchor:
            return rows, 1.0
        probes = self._response.probes

        def table() -> Array:
            return nonlinear.table_rows(probes.basis) @ nodes * self._gain

        bands = probes.bands.dot(nodes) * self._gain
        logarithm = self._anchor[1](bands, None if trust else table) - self._already
        factor = np.exp(self._to_grid.dot(logarithm))
        rows[_POTENTIAL] = (rows[_POTENTIAL] + self._cushion) * factor - self._cushion
        return rows, factor

    def _slopes(self, nodes: Array) -> Array:
        """Of the correction's logarithm, by each of its bands."""
        assert self._anchor
        bands = self._response.probes.bands.dot(nodes)
        return self._anchor[1].slopes(bands * self._gain) * self._gain

    def _through_tensors(self, nodes: Array, slope: Array) -> tuple[float, Array, Array]:
        """A derivative by their coefficients, as those by P at the pivot, extras, r and nt."""
        values, step = self._further[: len(self._response.tensors)], 1e-6
        shape, *moved = (
            tensor_shape(self._response.ln_tensor_k, *one.tolist())
            for one in (values, *(values + step * np.eye(len(values))))
        )
        by_shape, pivot = slope @ self._extras.tensors, self._response.probes.pivot.dot(nodes)
        by_values = pivot * (np.array(moved) - shape) @ by_shape / step
        return by_shape @ shape, pivot * np.outer(slope, shape).ravel(), by_values

    def _arranged(self, scalars: Array) -> Array:
        """With a row for BB, if ``dl`` has one."""
        rows = np.zeros((*scalars.shape[:-2], self._response.exact.shape[0], scalars.shape[-1]))
        rows[..., :3, :], rows[..., PP:, :] = scalars[..., :3, :], scalars[..., 3:, :]
        return rows

    def _lensed(self, scalars: Array) -> Array:
        rows = self._arranged(scalars)
        if self._response.lensing:
            rows[:PP] += self._response.lensing(scalars)
        return rows

    def _waves(self) -> Array:
        """The tensors' coefficients for a scalar P of 1 at the pivot."""
        shape = tensor_shape(
            self._response.ln_tensor_k, *self._further[: len(self._response.tensors)].tolist()
        )
        return self._extras.tensors.dot(shape).reshape(PP, -1)

    def _expand(self, rows: Array, nodes: Array) -> Array:
        response = self._response
        if response.tensors:
            rows[:PP] += response.probes.pivot.dot(nodes) * self._waves()
        dl = (self.grid.expansion @ rows.ravel()).reshape(self.grid.shape)
        if response.nuisance:
            dl[-1, : len(response.nuisance)] = self._further[len(response.tensors) :]
        return dl


def with_kernels(response: Response, linear: LinearResponse) -> Response:
    """`response`, with its kernels from `linear`."""
    return response.changed(linear) if isinstance(response, ObservedResponse) else linear
