"""Terms of -2 ln of a posterior that depend on a few parameters, and not on the spectra."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.differences import quadratic
from cobaya_pps.posteriors.parameters import Parameters


@dataclass(frozen=True)
class Term:
    """A `function` of x that reads those numbered `indices`, and is differentiated numerically.

    Attributes
    ----------
    step
        The spacing of the differences, as a fraction of each parameter's spread.
    noise
        The change in `function` that may be numerical.
    """

    function: Callable[[Array], Any]
    indices: Sequence[int]
    parameters: Parameters
    step: float = 1e-3
    noise: float = 0.0
    takes_batches: bool = False

    def chi2(self, x: Array) -> Array:
        """For a batch of points."""
        if self.takes_batches or x.ndim == 1:
            return self.function(x)
        return np.array([self.function(point) for point in x])

    def with_gradient(self, x: Array) -> tuple[Array, Array]:
        """`chi2`, and its gradient by one-sided differences."""
        value, gradient = self.chi2(x), np.zeros(x.shape)
        for i in self.indices:
            moved, step = x.copy(), 1e-2 * self.step * self.parameters.spread[i]
            moved[..., i] += np.where(x[..., i] + step < self.parameters.upper[i], step, -step)
            gradient[..., i] = (self.chi2(moved) - value) / (moved[..., i] - x[..., i])
        return value, np.where(np.isfinite(gradient), gradient, 0)

    def derivatives(self, x: Array) -> tuple[Array, Array]:
        """At one point and in `indices`: the gradient, and half the Hessian made non-negative."""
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


def density_terms(parameters: Parameters) -> list[Term]:
    """One for each prior that is not flat."""

    def term(index: int, density: Any) -> Term:
        return Term(
            lambda x: -2 * density.logpdf(x[..., index]), [index], parameters, takes_batches=True
        )

    return [term(*pair) for pair in parameters.densities.items()]


def holding(parameters: Parameters, index: int) -> Term:
    """A term that keeps a positive parameter at its start, and gives it a width for a proposal."""
    start = parameters.start[index]
    return Term(lambda x: 9 * (x[index] / start - 1) ** 2, [index], parameters)
