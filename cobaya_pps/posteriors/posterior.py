"""The posterior of a model, as a pure function of a batch of points."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse, special

from cobaya_pps.arrays import Array, Matrix, dense
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.likelihoods.base import CmbLikelihood, Nuisance, added
from cobaya_pps.likelihoods.black_box import BlackBox, with_gaussians
from cobaya_pps.posteriors.curvature import Curvature
from cobaya_pps.posteriors.parameters import Inputs, Parameters
from cobaya_pps.posteriors.terms import Term, holding
from cobaya_pps.response.kernel import Kernel, LocalKernels
from cobaya_pps.response.observed import Response
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.penalty import Penalty

_AT_ONCE = 32  # Points. Each has a kernel of its own, which a larger batch would only pile up.

OfData = Callable[[Array, Inputs, Array], tuple[Array, Array, Inputs, Array | float]]
"""From x, its inputs and the spectrum's coefficients, to the CMB's chi-squared and its derivatives
by the coefficients, by the inputs and by x itself."""


class Linearised(NamedTuple):
    """``dl`` at one point; along a first axis, its and the nuisance parameters' derivatives."""

    dl: Array
    changes: Array
    rates: Nuisance


@dataclass(frozen=True)
class Posterior:
    """The prior and the likelihood of points whose last axis holds the parameters `names`.

    Attributes
    ----------
    likelihood, black_boxes
        The CMB data. A batch of mocks may take the place of the first.
    strength
        The prior is exp(-strength F / wiggle^2) / wiggle^rank, where the wiggle is 1 unless it is
        an input and the strength is not `is_held`.
    priors, terms
        The parameters' own densities; and all else that does not read the spectra.
    """

    parameters: Parameters
    spectrum: Spectrum
    response: Response
    likelihood: CmbLikelihood | None
    penalty: Penalty | None = None
    strength: float = 0.0
    priors: Sequence[Term] = ()
    terms: Sequence[Term] = ()
    black_boxes: Sequence[BlackBox] = ()
    is_held: bool = False

    @classmethod
    def of_spectrum(
        cls,
        spectrum: Spectrum,
        kernel: Kernel,
        likelihood: CmbLikelihood,
        start: Array,
        bounds: Array,
        penalty: Penalty | None = None,
    ) -> Self:
        """The spectrum's parameters alone, each with a row of `bounds`, at one cosmology."""
        names, (lower, upper) = [f"pps_{i + 1}" for i in range(len(start))], bounds.T
        sizes = Inputs(len(start), 0, 0, 0, 0)
        parameters = Parameters(
            names, start, lower, upper, spectrum.spread, sizes, spectrum.scanned
        )
        return cls(parameters, spectrum, Response(LocalKernels(kernel)), likelihood, penalty)

    @property
    def names(self) -> list[str]:
        return list(self.parameters.names)

    @property
    def has_data(self) -> bool:
        """Whether any likelihood reads the spectra."""
        return bool(self.likelihood or self.black_boxes)

    def log_prior(self, x: Any) -> Array:
        """ln of the density that `prior_transform` draws from; -inf beyond the bounds."""
        return self._ln_normalisation - self._within_bounds(self._of_prior, x) / 2

    def log_likelihood(self, x: Any) -> Array:
        """ln of the rest of the posterior, with any ``prior`` block; -inf beyond the bounds."""
        return -self._within_bounds(self._of_likelihood, x) / 2

    def prior_transform(self, cube: Any) -> Array:
        """The points of the prior for points in the unit cube."""
        cube, parameters = self._points(cube), self.parameters
        x = np.nan_to_num(parameters.lower) + cube * parameters.widths
        for i, density in parameters.densities.items():
            x[..., i] = density.ppf(cube[..., i])
        if self.penalty and (nodes := self._smoothed) is not None:
            strength = self.strength / np.square(self._wiggle(parameters.split(x)))
            normals = special.ndtri(cube[..., nodes]) / np.sqrt(2 * strength)[..., None]
            x[..., nodes] = self.penalty.draw(x[..., nodes], normals)
        return x

    def with_gradient(self, x: Any, of_data: OfData | None = None) -> tuple[Array, Array]:
        """`log_prior` plus `log_likelihood`, and its gradient, which is 0 where that is -inf."""
        given = self._points(x)
        points = given.reshape(-1, given.shape[-1])
        inside = self.parameters.hold(points)
        with np.errstate(all="ignore"):
            chi2, slope = self._with_gradient(
                np.where(inside[:, None], points, self.parameters.start), of_data or self._of_data
            )
            valid = inside & np.isfinite(chi2 + slope.sum(axis=1))
        slope[~valid] = 0
        value = np.where(valid, self._ln_normalisation - chi2 / 2, -np.inf)
        return value.reshape(given.shape[:-1])[()], slope.reshape(given.shape) / -2

    def objective(self, x: Array) -> Any:
        """-2 ln of the posterior, without the normalisation of the flat priors or the penalty."""
        return self._within_bounds(lambda at: self._of_prior(at) + self._of_likelihood(at), x)

    def with_strength_held(self) -> Self:
        """For a fit, at the start of any sampled wiggle: the joint peak is at infinite strength."""
        parameters = self.parameters
        if self.is_held or not parameters.sizes.wiggle:
            return self
        own = parameters.moving(parameters.start, "wiggle").tolist()
        priors, terms = (
            [term for term in part if not set(term.indices) <= set(own)]
            for part in (self.priors, self.terms)
        )
        priors += [holding(parameters, i) for i in own]
        strength = self.strength / float(self._wiggle(parameters.split(parameters.start))) ** 2
        return replace(self, strength=strength, priors=priors, terms=terms, is_held=True)

    def with_response(self, **changes: Any) -> Self:
        """With these fields of its `Response` changed."""
        return replace(self, response=replace(self.response, **changes))

    def refined(self, x: Array) -> Self:
        """With a non-linear surrogate that holds at `x`; this same object if it does already."""
        if not self.response.surrogate:
            return self
        inputs = self.parameters.split(x)
        better = self.response.refined(
            inputs.cosmology, self.spectrum.coefficients(inputs.spectrum)
        )
        return self if better is self.response else replace(self, response=better)

    def spectra(self, x: Array) -> Array | None:
        """``dl`` at one point; None if the spectrum is unphysical or CAMB rejects it."""
        inputs = self.parameters.split(x)
        coefficients = self.spectrum.physical_coefficients(inputs.spectrum)
        with suppress(CosmologyError):
            if not np.isnan(coefficients[0]):
                return self.response.at(inputs.cosmology, inputs.tensors).spectra(coefficients)
        return None

    def nuisance(self, x: Array) -> Nuisance:
        """The values at `x` that the likelihoods must be `given`."""
        return self.parameters.named(self.parameters.split(x).nuisance)

    def chi2(self, dl: Array, nuisance: Nuisance) -> Array:
        """That of the CMB data, for a batch of spectra."""
        parts: list[CmbLikelihood | BlackBox] = [
            *filter(None, [self.likelihood]),
            *self.black_boxes,
        ]
        return sum((part.given(nuisance).chi2(dl) for part in parts), np.zeros(dl.shape[:-2]))

    def chi2_with_gradient(self, dl: Array, nuisance: Array) -> tuple[Array, Array, Array]:
        """`chi2`, and its derivatives by `dl` and by the array of nuisance parameters."""
        values, by_dl, pulls = self.parameters.named(nuisance), np.zeros_like(dl), []
        if self.likelihood:
            data = self.likelihood.given(values)
            by_dl, pulls = data.gradient(dl), [data.nuisance_gradient(dl)]
        for other in self._with_slopes:
            slope, own = other.given(values).gradients(dl)
            by_dl, pulls = by_dl + slope, [*pulls, own]
        by_nuisance = np.zeros(nuisance.shape)
        for name, pull in added(pulls).items():
            by_nuisance[..., self.parameters.nuisance.index(name)] = pull
        return self.chi2(dl, values), by_dl, by_nuisance

    def penalty_at(self, x: Array) -> Any:
        """-ln of the smoothness prior, without its normalisation."""
        if self.penalty is None:
            return 0.0
        inputs = self.parameters.split(x)
        roughness = self.penalty.roughness(inputs.spectrum[..., : self.penalty.size])
        return -self.penalty.log_prior(roughness, self.strength, self._wiggle(inputs))

    def penalty_derivatives(self, x: Array) -> tuple[Array, Matrix]:
        """The gradient of `penalty_at` and its Hessian, where the strength is fixed."""
        if self.penalty is None:
            return np.zeros(len(x)), sparse.csr_array((len(x), len(x)))
        own = slice(self.penalty.size)
        y_by_x, y = self.parameters.jacobian(x).spectrum[own], self.parameters.split(x).spectrum
        hessian = 2 * self.strength * y_by_x.T @ self.penalty.matrix @ y_by_x
        return -y_by_x.T @ self.penalty.gradient(y[own], self.strength)[0], hessian

    def noise(self, x: Array) -> float:
        """The change in `objective` near `x` that may be numerical noise."""
        of_parts = [*(one.noise for one in self.terms), *(one.noise for one in self.black_boxes)]
        return max([self.response.noise(self.parameters.split(x).cosmology), *of_parts])

    def derivatives(self, x: Array) -> tuple[Array, Curvature]:
        """At one point, the gradient of `objective` and the expectation of half its Hessian."""
        gradient, data = self.whitened_jacobian(x)
        (slope, smoothing), of_terms = self.penalty_derivatives(x), None
        gradient += 2 * slope
        if self.priors or self.terms:
            slope, of_terms = self.term_derivatives(x)
            gradient += slope
        return gradient, Curvature(data, smoothing, of_terms)

    def term_derivatives(self, x: Array) -> tuple[Array, Array]:
        """The sum of the `Term.derivatives` of `priors` and `terms`."""
        gradient, curvature = np.zeros(len(x)), np.zeros((len(x), len(x)))
        for term in (*self.priors, *self.terms):
            own, (slope, bend) = list(term.indices), term.derivatives(x)
            gradient[own] += slope
            curvature[np.ix_(own, own)] += bend
        return gradient, curvature

    def whitened_jacobian(self, x: Array) -> tuple[Array, Array]:
        """The gradient of the data's chi-squared, and the A whose A'A is their Fisher matrix."""
        if self.has_data:
            dl, changes, rates = linear = self.linearised(x)
            if (data := self.differentiable(x, linear)) is not None:
                gradient = changes.reshape(len(x), -1) @ data.gradient(dl).ravel()
                for name, pull in data.nuisance_gradient(dl).items():
                    gradient += pull * rates.get(name, 0)
                return gradient, data.whiten_with(dl, changes, rates).T
        return np.zeros(len(x)), np.empty((0, len(x)))

    def linearised(self, x: Array) -> Linearised:
        """The model to first order in each parameter."""
        (y, cosmology, tensors, *_), by_x = self.parameters.split(x), self.parameters.jacobian(x)
        coefficients = self.spectrum.coefficients(y)
        kernel = self.response.at(cosmology, tensors).linearised(coefficients)
        changes = kernel.jvp((self.spectrum.jacobian(y) @ by_x.spectrum).T)
        if (outer := sparse.vstack([by_x.cosmology, by_x.tensors])).nnz:
            slopes = self.response.slopes(cosmology, tensors, coefficients)
            changes = changes + np.tensordot(dense(outer).T, slopes, 1)
        rates = self.parameters.named(dense(by_x.nuisance).T)
        return Linearised(kernel.spectra(coefficients), changes, rates)

    def differentiable(self, x: Array, linear: Linearised) -> CmbLikelihood | None:
        """All the CMB data at `x`, with each of `black_boxes` as a Gaussian about `linear`."""
        values = self.nuisance(x)
        known = self.likelihood and self.likelihood.given(values)
        if not self.black_boxes:
            return known
        changes = linear.changes * self.parameters.spread[:, None, None]
        others = [other.given(values) for other in self.black_boxes]
        return with_gaussians(known, others, linear.dl, changes)

    def constraints(self, x: Array) -> tuple[Matrix, Array]:
        """G and h such that a step d with ``G @ d >= h`` keeps to the bounds and keeps P > 0."""
        parameters = self.parameters
        y, identity = parameters.split(x).spectrum, sparse.eye_array(len(x))
        guards = self.spectrum.positivity()
        # Stop just short of zero, where the posterior vanishes.
        room = np.maximum(guards @ y - 1e-5 * self.spectrum.spread[0], 0)
        rows = [identity, -identity, guards @ parameters.jacobian(x).spectrum]
        limits = np.concatenate([parameters.lower - x, x - parameters.upper, -room])
        return sparse.vstack(rows, format="csr"), limits

    @cached_property
    def _smoothed(self) -> Array | None:
        """The nodes' indices, if the penalty is a normalised prior: each is sampled, and flat."""
        if not (self.penalty and self.strength):
            return None
        rows = self.parameters.jacobian(self.parameters.start).spectrum[: self.penalty.size]
        nodes = rows.indices
        are_own = np.all(np.diff(rows.indptr) == 1) and np.all(rows.data == 1)
        flat = set(nodes.tolist()) - set(self.parameters.densities)
        return nodes if are_own and len(flat) == self.penalty.size else None

    @cached_property
    def _ln_normalisation(self) -> float:
        widths = self.parameters.widths
        if not self.penalty or (nodes := self._smoothed) is None:
            return float(-np.log(widths).sum())
        of_nodes = self.penalty.ln_normalisation(self.strength, widths[nodes])
        return float(of_nodes - np.log(np.delete(widths, nodes)).sum())

    @cached_property
    def _with_slopes(self) -> Sequence[BlackBox]:
        if all(other.slope for other in self.black_boxes):
            return self.black_boxes
        x, spread = self.parameters.start, self.parameters.spread[:, None, None]
        (dl, changes, _), values = self.linearised(x), self.nuisance(x)
        return [one.given(values).differenced(dl, changes * spread) for one in self.black_boxes]

    def _points(self, x: Any) -> Array:
        points, count = np.asarray(x, dtype=float), len(self.parameters.names)
        if points.shape[-1:] != (count,):
            raise ValueError(
                f"The last axis must hold the {count} parameters of `names`, and the shape is "
                f"{points.shape}."
            )
        return points

    def _within_bounds(self, chi2: Callable[[Array], Any], x: Any) -> Array:
        points = self._points(x)
        inside = self.parameters.hold(points)
        result = np.full(inside.shape, np.inf)
        if inside.any():
            with np.errstate(all="ignore"):
                result[inside] = np.fmin(chi2(points[inside]), np.inf)
        return result[()]

    def _wiggle(self, inputs: Inputs) -> Array | float:
        return 1.0 if self.is_held or not inputs.wiggle.size else inputs.wiggle[..., 0]

    def _of_prior(self, x: Array) -> Any:
        total = sum(prior.chi2(x) for prior in self.priors)
        return total if self._smoothed is None else total + 2 * self.penalty_at(x)

    def _of_likelihood(self, x: Array) -> Array:
        inputs, total = self.parameters.split(x), np.full(len(x), np.inf)
        coefficients = self.spectrum.physical_coefficients(inputs.spectrum)
        for rows, _, dl in self._evaluated(inputs, coefficients):
            total[rows] = self.chi2(dl, self.parameters.named(inputs.nuisance[rows]))
        for term in self.terms:
            if (valid := np.isfinite(total)).any():
                total[valid] += term.chi2(x[valid])
        return total + 2 * self.penalty_at(x) if self._smoothed is None else total

    def _evaluated(self, inputs: Inputs, coefficients: Array) -> Iterator[tuple[Any, Any, Array]]:
        """An index, the response and ``dl`` of the valid points; alone for any that CAMB runs."""
        valid = np.isfinite(coefficients[:, 0] + inputs.cosmology.sum(axis=1))
        covered = valid & (len(valid) > 1 and self.response.kernels.covers(inputs.cosmology))
        together = np.flatnonzero(covered)
        groups: list[Any] = [together[i : i + _AT_ONCE] for i in range(0, len(together), _AT_ONCE)]
        groups += np.flatnonzero(valid & ~covered).tolist()
        for rows in groups:
            with suppress(CosmologyError):
                kernel = self.response.at(inputs.cosmology[rows], inputs.tensors[rows])
                dl = kernel.spectra(coefficients[rows])
                if np.isnan(dl[..., -1, -1]).any():  # The non-linear model has failed for some.
                    groups += np.ravel(rows)[~np.isnan(np.ravel(dl[..., -1, -1]))].tolist()
                else:
                    yield rows, kernel, dl

    def _of_data(
        self, x: Array, inputs: Inputs, coefficients: Array
    ) -> tuple[Array, Array, Inputs, float]:
        total, by_coefficients = np.full(len(x), np.inf), np.zeros(coefficients.shape)
        slopes, count = Inputs(*map(np.zeros_like, inputs)), self.parameters.sizes.cosmology
        for rows, kernel, dl in self._evaluated(inputs, coefficients):
            found = self.chi2_with_gradient(dl, inputs.nuisance[rows])
            total[rows], by_dl, slopes.nuisance[rows] = found
            by_coefficients[rows] = kernel.vjp(coefficients[rows], by_dl)
            if count or inputs.tensors.size:
                outer = inputs.cosmology[rows], inputs.tensors[rows], coefficients[rows]
                pulls = np.sum(self.response.slopes(*outer) * by_dl, axis=(-2, -1)).T
                slopes.cosmology[rows], slopes.tensors[rows] = np.split(pulls, [count], axis=-1)
        return total, by_coefficients, slopes, 0.0

    def _with_gradient(self, x: Array, of_data: OfData) -> tuple[Array, Array]:
        """`objective` for the rows of `x`, and its gradient."""
        inputs = self.parameters.split(x)
        coefficients = self.spectrum.physical_coefficients(y := inputs.spectrum)
        total, by_coefficients, slopes, gradient = of_data(x, inputs, coefficients)
        slopes.spectrum[:] = self.spectrum.vjp(y, by_coefficients, coefficients)
        if self.penalty:
            own, wiggle = np.s_[:, : self.penalty.size], self._wiggle(inputs)
            by_y, by_wiggle = self.penalty.gradient(y[own], self.strength, wiggle)
            total = total - 2 * self.penalty.log_prior(
                self.penalty.roughness(y[own]), self.strength, wiggle
            )
            slopes.spectrum[own] -= 2 * by_y
            slopes.wiggle[:] = 0 if self.is_held else -2 * by_wiggle[:, None]
        gradient = gradient + self.parameters.vjp(x, slopes)
        for term in (*self.priors, *self.terms):
            value, slope = term.with_gradient(x)
            total, gradient = total + value, gradient + slope
        return total, gradient
