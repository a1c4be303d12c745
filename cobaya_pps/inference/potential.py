"""-ln of a posterior with its gradient, made quick at the price of small errors.

A sampler moves on this, and then corrects each move with the true posterior. So an error here
costs acceptance, and never changes the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.posteriors.posterior import Posterior, Prior

_QUADRATIC_ENOUGH = 0.1  # The scatter in chi-squared about it.

Term = Callable[[Array], tuple[float, Array]]
"""A part of -2 ln of the posterior, and its gradient."""


@dataclass(frozen=True)
class Wiggle:
    """The parameter numbered `index` is w, and the penalty's strength is `unit` / w^2."""

    index: int
    unit: float


class Potential:
    """Of `posterior`, whose response must need no run of CAMB.

    Parameters
    ----------
    centre, draws
        A point near the peak, and valid points spread like the posterior. A term that can only be
        differenced is replaced by its quadratic about the first, if that fits it at the second.
    """

    def __init__(
        self, posterior: Posterior, centre: Array, draws: Array, wiggle: Wiggle | None = None
    ) -> None:
        self._posterior, self._wiggle = posterior, wiggle
        self._of_x = _prior_terms(posterior.priors, centre, draws)
        self._of_dl = [_exact(posterior.likelihood)] if posterior.likelihood else []
        if posterior.opaque:
            dl, jacobian = posterior.linearised(centre)
            changes = jacobian * posterior.parameters.spread[:, None, None]
            skies = [self._spectra(x) for x in draws]
            self._of_dl += [_opaque_term(one, dl, changes, skies) for one in posterior.opaque]

    def __call__(self, x: Array) -> tuple[float, Array]:
        """The value and the gradient.

        The value is infinite beyond a hard edge, such as a prior's or the end of a likelihood's
        table, and NaN where the spectra are not valid.
        """
        posterior, wiggle = self._posterior, self._wiggle
        y, cosmology, to_x = posterior.parameters.with_adjoint(x)
        nodes = posterior.spectrum.nodes(y)
        dl, to_nodes = posterior.response.at(cosmology).with_adjoint(nodes)
        total, slope = _added(self._of_dl, dl)
        if not np.isfinite(total):
            return total, np.zeros(len(x))
        by_nodes, by_cosmology = to_nodes(slope)
        by_y, by_wiggle = posterior.spectrum.pull(y, by_nodes, nodes), 0.0
        if posterior.penalty is not None:
            strength = wiggle.unit / x[wiggle.index] ** 2 if wiggle else posterior.strength
            own, rank = slice(posterior.penalty.size), posterior.penalty.rank
            roughness, slope = posterior.penalty.with_gradient(y[own])
            total += (cost := 2 * strength * roughness)
            by_y[own] += 2 * strength * slope
            if wiggle:
                total += 2 * rank * np.log(x[wiggle.index])
                by_wiggle = 2 * (rank - cost) / x[wiggle.index]
        gradient = to_x(np.concatenate([by_y, by_cosmology]))
        if wiggle:
            gradient[wiggle.index] += by_wiggle
        if self._of_x:
            value, slope = _added(self._of_x, x)
            total, gradient = total + value, gradient + slope
        return total / 2, gradient / 2

    def _spectra(self, x: Array) -> Array:
        y, cosmology = self._posterior.parameters.split(x)
        return self._posterior.response.at(cosmology).with_adjoint(
            self._posterior.spectrum.nodes(y)
        )[0]


def _added(terms: Sequence[Term], at: Array) -> tuple[float, Array]:
    total, slope = terms[0](at)
    for term in terms[1:]:
        value, own = term(at)
        total, slope = total + value, slope + own
    return total, slope


def _exact(likelihood: CmbLikelihood) -> Term:
    def term(dl: Array) -> tuple[float, Array]:
        value = float(likelihood.chi2(dl))  # It rises without limit first, so this is no hard edge.
        return value if value < np.inf else np.nan, likelihood.gradient(dl)

    return term


def _fits(true: Sequence[float], approximate: Sequence[float] | Array) -> bool:
    errors = np.subtract(true, approximate)
    return bool(np.isfinite(errors).all() and errors.std() < _QUADRATIC_ENOUGH)


def _opaque_term(opaque: BlackBox, dl: Array, changes: Array, skies: Sequence[Array]) -> Term:
    if opaque.slope:
        return opaque.with_slope
    bands = opaque.gaussian(dl, changes)
    if bands and _fits([opaque.chi2(one) for one in skies], [float(bands.chi2(s)) for s in skies]):
        return _exact(bands)
    return opaque.differenced(dl, changes)


def _prior_terms(priors: Sequence[Prior], centre: Array, draws: Array) -> list[Term]:
    terms: list[Term] = []
    slope, curvature, shifts = np.zeros(len(centre)), np.zeros((len(centre),) * 2), draws - centre
    for prior in priors:
        own, (gradient, half) = list(prior.indices), prior.expansion(centre)
        quadratic = np.vecdot(shifts[:, own] @ half + gradient, shifts[:, own])
        if _fits([prior.chi2(x) for x in draws], quadratic):
            slope[own] += gradient
            curvature[np.ix_(own, own)] += half
        else:
            terms.append(prior.with_gradient)
    used = np.flatnonzero(slope.astype(bool) | curvature.any(axis=0))
    slope, curvature = slope[used], curvature[np.ix_(used, used)]

    def quadratics(x: Array) -> tuple[float, Array]:
        shift, gradient = x[used] - centre[used], np.zeros(len(x))
        bend = curvature.dot(shift)
        gradient[used] = slope + 2 * bend
        return shift.dot(slope + bend), gradient

    return [*terms, quadratics] if used.size else terms
