"""The parts of a posterior that only Cobaya can evaluate, differentiated numerically."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.parameters import drivers
from cobaya_pps.differences import quadratic
from cobaya_pps.posteriors.posterior import Parameters

MAX_DIFFERENCED = 60


@dataclass
class Differenced:
    """A term of -2 ln posterior that depends on the parameters numbered `indices`.

    `step` is the spacing of the differences, as a fraction of each parameter's spread.
    """

    function: Callable[[Array], float]
    indices: Sequence[int]
    parameters: Parameters
    step: float = 1e-3
    noise: float = 0.0

    def chi2(self, x: Array) -> float:
        return self.function(x)

    def with_gradient(self, x: Array) -> tuple[float, Array]:
        value, gradient = self.function(x), np.zeros(len(x))
        for i in self.indices:
            moved, step = x.copy(), 1e-2 * self.step * self.parameters.spread[i]
            moved[i] += step if x[i] + step < self.parameters.upper[i] else -step
            gradient[i] = (self.function(moved) - value) / (moved[i] - x[i])
        return value, np.where(np.isfinite(gradient), gradient, 0)

    def expansion(self, x: Array) -> tuple[Array, Array]:
        own, count = list(self.indices), len(self.indices)
        steps = self.step * self.parameters.spread[own]
        centre = x.copy()
        centre[own] = np.clip(
            x[own], self.parameters.lower[own] + 2 * steps, self.parameters.upper[own] - 2 * steps
        )

        def at(offset: Array) -> float:
            point = centre.copy()
            point[own] += offset * steps
            return self.function(point)

        slope, hessian = quadratic(at, count)  # The fit finds a hard wall by its value.
        sizes, directions = np.linalg.eigh(hessian)
        gradient = (slope + hessian @ ((x - centre)[own] / steps)) / steps
        return gradient, directions * np.abs(sizes) @ directions.T / np.outer(steps, steps) / 2


def prior_terms(model: Model, parameters: Parameters) -> list[Differenced]:
    """The one-dimensional priors that are not flat, and the ``prior`` block."""
    terms = [
        Differenced(partial(_one_dimensional, pdf, i), [i], parameters)
        for i, pdf in enumerate(model.prior.pdf)
        if pdf.dist.name != "uniform"
    ]
    for name, prior in model.prior.external.items():
        indices = _limited(f"The prior `{name}`", drivers(model, prior.params))
        terms.append(Differenced(partial(_external, model, prior), indices, parameters))
    return terms


def holding(parameters: Parameters, index: int) -> Differenced:
    """A term that keeps a positive parameter at its start, and gives it a width for a proposal."""
    start = parameters.start[index]
    return Differenced(lambda x: float(9 * (x[index] / start - 1) ** 2), [index], parameters)


def background_terms(
    name: str, chi2: Callable[[Array], float], indices: list[int], parameters: Parameters
) -> list[Differenced]:
    """The likelihood `name`, whose `chi2` needs no more of CAMB than its background."""
    indices = _limited(f"The likelihood `{name}`", indices)
    return [Differenced(chi2, indices, parameters, step=0.01, noise=2e-3)] if indices else []


def likelihood_terms(model: Model, parameters: Parameters, names: list[str]) -> list[Differenced]:
    """The likelihoods called `names`, as one term."""
    others = [model.likelihood[name] for name in names]
    indices = [
        i
        for i, affected in enumerate(model.sampled_dependence.values())
        if any(likelihood in affected for likelihood in others)
    ]
    if not indices:
        return []

    # The sources that `camb` keeps for non-linear lensing do not survive the fit's own runs.
    cached = not any(camb.non_linear_sources for camb in find_all(model, CAMB))

    def chi2(x: Array) -> float:
        values = model.loglikes(x, as_dict=True, cached=cached)[0]
        return float(-2 * sum(values[name] for name in names))

    # These may read CAMB's output, whose noise needs wide steps.
    indices = _limited(f"The likelihood `{names[0]}`", indices)
    return [Differenced(chi2, indices, parameters, step=0.01, noise=0.02)]


def _one_dimensional(pdf: Any, index: int, x: Array) -> float:
    return float(-2 * pdf.logpdf(x[index]))


def _external(model: Model, prior: Any, x: Array) -> float:
    values = model.parameterization.to_input(x)
    return float(-2 * prior.logp(**{name: values[name] for name in prior.params}))


def _limited(what: str, indices: list[int]) -> list[int]:
    if len(indices) > MAX_DIFFERENCED:
        raise ValueError(
            f"{what} depends on {len(indices)} sampled parameters, and the limit for numerical "
            f"derivatives is {MAX_DIFFERENCED}."
        )
    return indices
