"""One penalised estimation posterior: all that a fit needs to know of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix, dense
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.black_box import BlackBox, with_gaussians
from cobaya_pps.posteriors.curvature import Curvature
from cobaya_pps.response.kernel import FixedResponse, Response, Spectra
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.penalty import Penalty


@dataclass
class Parameters:
    """The free parameters x. Here they are the spectrum's, followed by the response's.

    Attributes
    ----------
    lower, upper
        Bounds, which may be infinite.
    spread
        For each parameter, a change large enough to matter but small enough to linearise.
    n_spectrum
        How many parameters the spectrum takes.
    scanned
        The indices of bounded parameters, such as a feature's position, with many peaks.
    """

    names: Sequence[str]
    start: Array
    lower: Array
    upper: Array
    spread: Array
    n_spectrum: int
    scanned: Sequence[int] = ()

    def at_bound(self, x: Array) -> Array:
        """Whether each of `x` rests on one of its bounds."""
        return np.minimum(x - self.lower, self.upper - x) / self.spread < 1e-6

    def split(self, x: Array) -> tuple[Array, Array]:
        """The spectrum's parameters and the cosmology."""
        return x[: self.n_spectrum], x[self.n_spectrum :]

    def with_adjoint(self, x: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """`split`, and the map from a derivative by its results, end to end, to the one by x."""
        return *self.split(x), lambda slope: slope

    def split_jacobian(self, x: Array) -> tuple[Matrix, Matrix]:
        """The derivatives of the two results of `split`, each with a column for each of x."""
        identity = sparse.eye_array(len(x), format="csr")
        return identity[: self.n_spectrum], identity[self.n_spectrum :]


class Prior(Protocol):
    """Any further factor of the posterior: a function of some `indices` of x, good to `noise`."""

    indices: Sequence[int]
    noise: float

    def chi2(self, x: Array) -> float:
        """-2 ln of the factor."""

    def expansion(self, x: Array) -> tuple[Array, Array]:
        """In `indices`, the gradient of `chi2` and half its Hessian, made non-negative."""

    def with_gradient(self, x: Array) -> tuple[float, Array]:
        """`chi2`, and a quick estimate of its gradient in all of x."""


@dataclass
class Posterior:
    """Minimise chi2 + 2 strength F + the priors' chi2, which is -2 ln of the posterior.

    Attributes
    ----------
    unheld
        If `priors` hold a sampled strength still, the model's own.
    """

    parameters: Parameters
    spectrum: Spectrum
    response: Response
    likelihood: CmbLikelihood | None
    penalty: Penalty | None = None
    strength: float = 0.0
    priors: Sequence[Prior] = ()
    opaque: Sequence[BlackBox] = ()
    unheld: Sequence[Prior] = ()

    @classmethod
    def of_spectrum(
        cls,
        spectrum: Spectrum,
        kernel: Spectra,
        likelihood: CmbLikelihood,
        start: Array,
        bounds: Array,
        penalty: Penalty | None = None,
    ) -> "Posterior":
        """The spectrum's parameters alone, each with a row of `bounds`, at one cosmology."""
        names, (lower, upper) = [f"pps_{i + 1}" for i in range(len(start))], bounds.T
        parameters = Parameters(
            names, start, lower, upper, spectrum.spread, len(start), spectrum.scanned
        )
        return cls(parameters, spectrum, FixedResponse(kernel), likelihood, penalty)

    def spectra(self, x: Array) -> Array | None:
        """``dl``, or None if the spectrum is unphysical or CAMB rejects the cosmology."""
        y, cosmology = self.parameters.split(x)
        nodes = self.spectrum.physical_nodes(y)
        try:
            return None if nodes is None else self.response.at(cosmology).spectra(nodes)
        except CosmologyError:
            return None

    def objective(self, x: Array) -> float:
        """-2 ln of the posterior, up to a constant; infinite where that is zero."""
        if (dl := self.spectra(x)) is None:
            return np.inf
        total = sum(prior.chi2(x) for prior in self.priors)
        total += sum(other.chi2(dl) for other in self.opaque)
        if self.likelihood is not None:
            total += float(self.likelihood.chi2(dl))
        return total + 2 * self.penalty_at(x)

    def penalty_at(self, x: Array) -> float:
        """The strength times the roughness."""
        if self.penalty is None:
            return 0.0
        y = self.parameters.split(x)[0][: self.penalty.size]
        return self.strength * float(self.penalty.roughness(y))

    def penalty_derivatives(self, x: Array) -> tuple[Array, Matrix]:
        """The gradient of `penalty_at`, and its Hessian."""
        if self.penalty is None:
            return np.zeros(len(x)), sparse.csr_array((len(x), len(x)))
        own = slice(self.penalty.size)
        y_by_x, y = self.parameters.split_jacobian(x)[0][own], self.parameters.split(x)[0][own]
        back = self.strength * y_by_x.T
        return back @ self.penalty.with_gradient(y)[1], 2 * back @ self.penalty.matrix @ y_by_x

    def noise(self, x: Array) -> float:
        """The change in `objective` near `x` that may be numerical noise."""
        of_response = self.response.noise(self.parameters.split(x)[1])
        return max([of_response, *(p.noise for p in self.priors), *(p.noise for p in self.opaque)])

    def derivatives(self, x: Array) -> tuple[Array, Curvature]:
        """The gradient of `objective`, and the expectation of half its Hessian."""
        gradient, data = self.whitened_jacobian(x)
        (slope, smoothing), of_priors = self.penalty_derivatives(x), None
        gradient += 2 * slope
        if self.priors:
            slope, of_priors = self.prior_derivatives(x)
            gradient += slope
        return gradient, Curvature(data, smoothing, of_priors)

    def prior_derivatives(self, x: Array) -> tuple[Array, Array]:
        """The sum of each prior's `Prior.expansion`."""
        gradient, curvature = np.zeros(len(x)), np.zeros((len(x), len(x)))
        for prior in self.priors:
            own, (slope, bend) = list(prior.indices), prior.expansion(x)
            gradient[own] += slope
            curvature[np.ix_(own, own)] += bend
        return gradient, curvature

    def whitened_jacobian(self, x: Array) -> tuple[Array, Array]:
        """The gradient of the data's chi-squared, and the A whose A'A is their Fisher matrix."""
        if self.likelihood is not None or self.opaque:
            dl, jacobian = self.linearised(x)
            if (data := self.differentiable(dl, jacobian)) is not None:
                gradient = jacobian.reshape(len(x), -1) @ data.gradient(dl).ravel()
                return gradient, data.whiten(dl, jacobian).T
        return np.zeros(len(x)), np.empty((0, len(x)))

    def linearised(self, x: Array) -> tuple[Array, Array]:
        """``dl``, and along a first axis its derivative by each parameter."""
        y, cosmology = self.parameters.split(x)
        y_by_x, cosmology_by_x = self.parameters.split_jacobian(x)
        nodes, kernel = self.spectrum.nodes(y), self.response.at(cosmology)
        dl = kernel.spectra(nodes)
        jacobian = kernel.push(nodes, (self.spectrum.nodes_jacobian(y) @ y_by_x).T)
        if len(cosmology):
            slopes = self.response.slopes(cosmology, nodes)
            jacobian = jacobian + np.tensordot(dense(cosmology_by_x).T, slopes, 1)
        return dl, jacobian

    def differentiable(self, dl: Array, jacobian: Array) -> CmbLikelihood | None:
        """All the CMB data, with each of `opaque` as a Gaussian about a result of `linearised`."""
        if not self.opaque:
            return self.likelihood
        return with_gaussians(
            self.likelihood, self.opaque, dl, jacobian * self.parameters.spread[:, None, None]
        )

    def constraints(self, x: Array) -> tuple[Matrix, Array]:
        """G and h such that a step d with ``G @ d >= h`` keeps to the bounds and keeps P > 0."""
        parameters = self.parameters
        y, identity = parameters.split(x)[0], sparse.eye_array(len(x))
        guards = self.spectrum.positivity()
        # Stop just short of zero, where the posterior vanishes.
        room = np.maximum(guards @ y - 1e-5 * self.spectrum.spread[0], 0)
        rows = [identity, -identity, guards @ parameters.split_jacobian(x)[0]]
        limits = np.concatenate([parameters.lower - x, x - parameters.upper, -room])
        return sparse.vstack(rows, format="csr"), limits
