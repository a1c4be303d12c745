"""From P(k) and the cosmology to what the likelihoods read: with lensing and with tensors."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_pps.arrays import PP, Array, Matrix, apply, dense
from cobaya_pps.boltzmann import sampling
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.response import nonlinear
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import NONE, Kernel, Kernels
from cobaya_pps.response.lensing.correlations import Lensing
from cobaya_pps.response.nonlinear import Halofit, HalofitSurrogate
from cobaya_pps.spectrum.basis import Basis
from cobaya_pps.spectrum.tensors import LN_PIVOT, tensor_shape

_POTENTIAL = (..., 3, slice(None))  # Its row in a kernel, which has no BB.
_STEP = 1e-6  # For differences of smooth kernels, as a fraction of each parameter or of 0.01.


@dataclass(frozen=True)
class Probes:
    """The rows that take the coefficients of `basis` to what of P acts non-linearly."""

    basis: Basis

    @cached_property
    def table(self) -> Matrix:
        return nonlinear.table_rows(self.basis)

    @cached_property
    def bands(self) -> Array:
        return nonlinear.band_rows(self.basis)

    @cached_property
    def pivot(self) -> Array:
        return dense(self.basis.matrix(LN_PIVOT))[0]


class Effects:
    """What is fixed of the lensing and the tensors, for kernels like those of `exact`."""

    def __init__(self, exact: ExactKernels) -> None:
        self.exact, self.grid, self.lensing = exact, exact.grid.cut(exact.shape), None
        if exact.products.lensed:
            all_angles = exact.products.ripples and sampling.needs_all_angles(
                exact.basis.resolution, exact.lmax
            )
            self.lensing = Lensing(exact.grid, exact.lmax, exact.lensing_boost, all_angles)


@dataclass(frozen=True)
class Response:
    """The spectra as a function of the cosmology, any tensor parameters, and P(k).

    Attributes
    ----------
    effects, probes
        None if the `kernels` give all that is wanted.
    surrogate
        None if the potential is linear, or keeps the correction of the reference spectrum.
    is_smooth
        Whether the `surrogate` serves even where it does not hold, so that CAMB never runs for it.
    """

    kernels: Kernels
    effects: Effects | None = None
    probes: Probes | None = None
    surrogate: HalofitSurrogate | None = None
    is_smooth: bool = False

    @classmethod
    def observed(cls, exact: ExactKernels) -> Self:
        """With all the `Effects` that the products of `exact` allow."""
        return cls(exact, Effects(exact), Probes(exact.basis))

    def at(self, cosmology: Array, tensors: Array = NONE) -> "Kernel | ObservedKernel":
        """For one cosmology, or a batch that the kernels cover."""
        return self.observe(self.kernels.at(cosmology), cosmology, tensors)

    def observe(
        self, kernel: Kernel, cosmology: Array, tensors: Array = NONE
    ) -> "Kernel | ObservedKernel":
        """As `at`, with this `kernel` in place of its own."""
        return ObservedKernel(self, kernel, cosmology, tensors) if self.effects else kernel

    def slopes(self, cosmology: Array, tensors: Array, coefficients: Array) -> Array:
        """Along a first axis, the derivative of ``dl`` by each of `cosmology` and of `tensors`."""
        smooth = replace(self, kernels=self.kernels.near(cosmology), is_smooth=True)
        point, count = np.concatenate([cosmology, tensors], axis=-1), cosmology.shape[-1]
        steps = _STEP * np.maximum(np.abs(point), 0.01)
        dl, *moved = (
            smooth.at(one[..., :count], one[..., count:]).spectra(coefficients)
            for one in (point, *(point + steps * axis for axis in np.eye(point.shape[-1])))
        )
        return (np.reshape(moved, (-1, *dl.shape)) - dl) / steps.T[..., None, None]

    def noise(self, cosmology: Array) -> float:
        """As `Kernels.noise`."""
        return max(self.kernels.noise(cosmology), 2e-3 if self.surrogate else 0)

    def corrected_at(self, cosmology: Array, kernel: Kernel, cache: Path | None) -> Self:
        """With a new `surrogate`, if it needs one, at this cosmology and its `kernel`."""
        exact = self.effects and self.effects.exact
        if not (exact and exact.products.is_nonlinear(exact.args)):
            return self
        levels = exact.products.split(kernel.extras, kernel.size).levels
        halofit = Halofit(exact.camb_args(cosmology), cache)
        return replace(self, surrogate=HalofitSurrogate.of(halofit, levels))

    def refined(self, cosmology: Array, coefficients: Array) -> Self:
        """With a `surrogate` that holds for these spectra; this same object if it does already."""
        if not self.surrogate:
            return self
        response, kernel = self, ObservedKernel(self, self.kernels.at(cosmology), cosmology, NONE)
        if cosmology.ndim == 1 and not self.surrogate.reaches(kernel.extras.levels):
            response = self.corrected_at(cosmology, kernel.linear, self.surrogate.halofit.folder)
            kernel = ObservedKernel(response, kernel.linear, cosmology, NONE)
        assert response.surrogate
        better = response.surrogate.refined(np.atleast_2d(kernel.table(coefficients)))
        return response if better is response.surrogate else replace(self, surrogate=better)


class ObservedKernel:
    """A `Response` at a batch of cosmologies. Unlike `linear`, it is not linear in P."""

    def __init__(self, response: Response, linear: Kernel, cosmology: Array, tensors: Array):
        assert response.effects
        assert response.probes
        self._response, self._cosmology, self._tensors = response, cosmology, tensors
        self._exact, self._lensing = response.effects.exact, response.effects.lensing
        self._probes, self._surrogate = response.probes, response.surrogate
        self.linear, self.derived, self.grid = linear, linear.derived, response.effects.grid
        self.extras = self._exact.products.split(linear.extras, linear.size)
        if self._surrogate:
            # Stronger clustering acts on the correction as a larger P would.
            self._gain = np.exp(self.extras.levels[..., :1] - self._surrogate.levels[0])
            self._already = self._surrogate.uniform(self._gain)
            self._to_grid, cushion = self._surrogate.halofit.on(self.grid.centres)
            self._cushion = self._gain * self._strength() * cushion

    def given(self, tensors: Array) -> "ObservedKernel":
        """At other values of the tensor parameters."""
        return ObservedKernel(self._response, self.linear, self._cosmology, tensors)

    def spectra(self, coefficients: Array) -> Array:
        """``dl``. Where the non-linear model fails it is NaN, or for one spectrum an error."""
        scalars = self._scalars(coefficients)[0]
        if self._surrogate and not self._response.is_smooth:
            self._recompute_doubtful(scalars, coefficients)
        return self._expand(self._lensed(scalars), coefficients)

    def unlensed(self, coefficients: Array) -> Array:
        """As `spectra` of one, without lensing or the potential."""
        rows = np.zeros((self.grid.shape[0], len(self.grid.ell)))
        rows[:3] = self._rows(self.linear.splines(coefficients))[:3]
        return self._expand(rows, coefficients)

    def sigma8(self, coefficients: Array) -> float:
        return float(np.sqrt(self.extras.variance.dot(coefficients)))

    def table(self, coefficients: Array) -> Array:
        """P as the surrogate's cosmology would need it, to cluster as much."""
        return apply(self._probes.table, coefficients) * self._gain

    def correction(self, coefficients: Array) -> Array:
        """The logarithm by which the surrogate changes the potential, at a few multipoles."""
        assert self._surrogate
        return self._surrogate(self._bands(coefficients)) - self._already

    def vjp(self, coefficients: Array, slope: Array) -> Array:
        """A derivative by `spectra`, as one by its argument."""
        scalars, factor = self._scalars(coefficients)
        by_rows, direct = self._rows(self.grid.vjp(slope)), np.zeros(coefficients.shape)
        by_scalars = np.concatenate([by_rows[..., :3, :], by_rows[..., PP:, :]], axis=-2)
        if self._lensing:
            by_lensing = self._lensing.vjp(scalars[..., :PP, :], by_rows[..., :PP, :])
            by_scalars[..., :PP, :] += by_lensing
        if self._surrogate:
            by_bands = np.vecmat(by_scalars[_POTENTIAL], self._by_bands(scalars, coefficients))
            direct += by_bands @ self._probes.bands
            by_scalars[_POTENTIAL] *= factor
        if self._tensors.size:
            by_pivot = np.sum(by_rows[..., :PP, :] * self._waves(), axis=(-2, -1))
            direct += np.multiply.outer(by_pivot, self._probes.pivot)
        return direct + self.linear.splines_vjp(by_scalars.reshape(*slope.shape[:-2], -1))

    def linearised(self, coefficients: Array, other: tuple[Basis, Kernel] | None = None) -> Kernel:
        """To first order about one spectrum, perhaps for an `other` basis and its kernel."""
        own, (scalars, factor) = self._probes, self._scalars(coefficients)
        probes, linear = (own, self.linear) if other is None else (Probes(other[0]), other[1])
        # The last change is the spectrum itself, which fixes the offset.
        changes = self._rows(np.vstack([linear.matrix.T, self.linear.splines(coefficients)]))
        if self._surrogate:
            bands = np.vstack([probes.bands.T, own.bands @ coefficients])
            changes[_POTENTIAL] *= factor
            changes[_POTENTIAL] += bands @ self._by_bands(scalars, coefficients).T
        rows = self._arranged(changes)
        if self._lensing:
            rows[:, :PP] += self._lensing.jvp(scalars[:PP], changes[:, :PP])
        if self._tensors.size:
            pivots = np.append(probes.pivot, own.pivot @ coefficients)
            rows[:, :PP] += np.multiply.outer(pivots, self._waves())
        kernel = Kernel(self.grid, rows[:-1].reshape(len(rows) - 1, -1).T, {})
        kernel.offset = self._expand(self._lensed(scalars) - rows[-1], coefficients)
        return kernel

    def _scalars(self, coefficients: Array) -> tuple[Array, Array | float]:
        """The unlensed splines, and the factor by which the surrogate corrected their potential."""
        rows = self._rows(self.linear.splines(coefficients))
        if not self._surrogate:
            return rows, 1.0
        factor = np.exp(self.correction(coefficients) @ self._to_grid.T)
        rows[_POTENTIAL] = (rows[_POTENTIAL] + self._cushion) * factor - self._cushion
        return rows, factor

    def _recompute_doubtful(self, scalars: Array, coefficients: Array) -> None:
        """Put CAMB's own correction in `scalars` wherever the surrogate does not hold."""
        assert self._surrogate
        holds = self._surrogate.holds(self._bands(coefficients))
        near = np.broadcast_to(self._surrogate.reaches(self.extras.levels), holds.shape)
        if (holds & near).all():
            return
        linear = self._rows(self.linear.splines(coefficients))[_POTENTIAL]
        for index in map(tuple, np.argwhere(~(holds & near))):
            table, to_grid = self._probes.table @ coefficients[index], self._to_grid
            gain, already, cushion, strength, cosmology = (
                one[index] if one.ndim > 1 else one
                for one in (
                    *(self._gain, self._already, self._cushion),
                    *(self._strength(), self._cosmology),
                )
            )
            if near[index]:
                logarithm = self._surrogate.computed(table * gain) - already
            else:
                own = _halofit(self._exact, tuple(cosmology.tolist()))
                (to_grid, cushion), logarithm = own.on(self.grid.centres), own(table)
                cushion = cushion * strength
            if not index and np.isnan(logarithm[0]):
                raise CosmologyError(nonlinear.FAILURE)
            factor = np.exp(to_grid @ logarithm)
            scalars[index][_POTENTIAL] = (linear[index] + cushion) * factor - cushion

    def _strength(self) -> Array:
        """CAMB's ``Alens``, with an axis for the multipoles."""
        if "Alens" in (names := self._exact.names):
            return self._cosmology[..., [names.index("Alens")]]
        return np.array([self._exact.args.get("Alens", 1.0)])

    def _bands(self, coefficients: Array) -> Array:
        return apply(self._probes.bands, coefficients) * self._gain

    def _by_bands(self, scalars: Array, coefficients: Array) -> Array:
        """The derivative of the potential through its correction, by the mean of P in each band."""
        assert self._surrogate
        slopes = self._to_grid @ self._surrogate.slopes(self._bands(coefficients))
        return slopes * ((scalars[_POTENTIAL] + self._cushion) * self._gain)[..., None]

    def _rows(self, splines: Array) -> Array:
        return splines.reshape(*splines.shape[:-1], -1, len(self.grid.ell))

    def _arranged(self, scalars: Array) -> Array:
        """With a row for BB, if ``dl`` has one."""
        rows = np.zeros((*scalars.shape[:-2], self.grid.shape[0], scalars.shape[-1]))
        rows[..., :3, :], rows[..., PP:, :] = scalars[..., :3, :], scalars[..., 3:, :]
        return rows

    def _lensed(self, scalars: Array) -> Array:
        rows = self._arranged(scalars)
        if self._lensing:
            rows[..., :PP, :] += self._lensing(scalars[..., :PP, :])
        return rows

    def _waves(self) -> Array:
        """The tensors' splines for a scalar P of 1 at the pivot."""
        shape = tensor_shape(self._exact.products.tensor_basis.points, self._tensors)
        return self._rows(np.matvec(self.extras.tensors, shape))

    def _expand(self, rows: Array, coefficients: Array) -> Array:
        if self._tensors.size:
            pivot = coefficients @ self._probes.pivot
            rows[..., :PP, :] += pivot[..., None, None] * self._waves()
        return self.grid.spectra(rows.reshape(*rows.shape[:-2], -1))


@lru_cache(maxsize=1)
def _halofit(exact: ExactKernels, cosmology: tuple[Any, ...]) -> Halofit:
    return Halofit(exact.camb_args(np.array(cosmology)))
