"""The penalised best fit, by damped Newton steps within bounds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.inference.quadratic import constrained_step
from cobaya_pps.posteriors.curvature import Curvature
from cobaya_pps.posteriors.parameters import Parameters
from cobaya_pps.posteriors.posterior import Posterior

# Damping is a Gaussian prior on the step, in units of each parameter's spread.
_LEAST_DAMPING = 1e-6
_ATTEMPTS = 20
_NEGLIGIBLE = 0.01
_MOST_REFINEMENTS = 12


@dataclass(frozen=True)
class Optimum:
    """The end of a fit.

    Attributes
    ----------
    objective
        -2 ln of the posterior at `x`, up to a constant.
    curvature
        The inverse covariance there, from the data, the penalty and the priors' shapes.
    remaining
        By how much another step promises to lower `objective`.
    """

    x: Array
    objective: float
    curvature: Curvature
    converged: bool
    iterations: int
    remaining: float

    def covariance(self, parameters: Parameters, extra: Array | float = 0.0) -> Array:
        """The Gaussian covariance, with each flat prior counted as a Gaussian of its variance.

        `extra` is a further precision for each parameter.
        """
        box = 12 / (parameters.upper - parameters.lower) ** 2
        ridge = box + extra + _LEAST_DAMPING / parameters.spread**2
        precision = self.curvature.matrix + np.diag(ridge)
        inverse = cho_solve(cho_factor(precision), np.eye(len(precision)))
        return (inverse + inverse.T) / 2


def minimise(
    posterior: Posterior,
    tolerance: float = 1e-6,
    max_iterations: int = 300,
    start: Array | None = None,
    near: bool = False,
) -> Optimum:
    """Find the posterior's peak from `start`, which defaults to the parameters' own.

    It stops once an undamped step would lower the objective by less than `tolerance`, or than the
    numerical noise. If it stalls or runs out of steps first, it has converged only if that gain
    is within ten times as much, or below 0.01. If the start is `near` the peak, steps begin
    undamped.

    Steps follow the surrogate of any non-linear correction, which is refined wherever they end.
    """
    for _ in range(_MOST_REFINEMENTS):
        smooth = (
            posterior.with_response(is_smooth=True) if posterior.response.surrogate else posterior
        )
        best = _descend(smooth, tolerance, max_iterations, start, near)
        if (better := posterior.refined(best.x)) is posterior:
            break
        posterior, start, near = better, best.x, True
    return best


def _descend(
    posterior: Posterior, tolerance: float, max_iterations: int, start: Array | None, near: bool
) -> Optimum:
    parameters = posterior.parameters
    x = np.clip(parameters.start if start is None else start, parameters.lower, parameters.upper)
    value = posterior.objective(x)
    if not np.isfinite(value):
        where = ", ".join(
            f"{n} = {v:.4g}" for n, v in list(zip(parameters.names, x, strict=True))[:12]
        )
        raise ValueError(
            f"The posterior is zero where the fit starts ({where}). "
            "Give these parameters a `ref` at which the model is valid."
        )
    damping, iteration = _LEAST_DAMPING if near else 1.0, 0
    while True:
        gradient, curvature = posterior.derivatives(x)
        step = cache(
            partial(_step, gradient, curvature, posterior.constraints(x), parameters.spread)
        )
        remaining, floor = step(_LEAST_DAMPING)[1], max(tolerance, posterior.noise(x))
        near_enough = remaining < max(10 * floor, _NEGLIGIBLE)
        here = Optimum(x, value, curvature, near_enough, iteration, remaining)
        if remaining < floor or iteration == max_iterations:
            return here
        for move, promised, used in _trials(step, damping, floor):
            trial = np.clip(x + move, parameters.lower, parameters.upper)
            gain = value - (trial_value := posterior.objective(trial))
            if gain > 0:
                damping = max(used * (0.1 if gain > 0.5 * promised else 2), _LEAST_DAMPING)
                break
        else:
            return here
        x, value, iteration = trial, trial_value, iteration + 1


def _trials(
    step: Callable[[float], tuple[Array, float]], damping: float, floor: float
) -> Iterator[tuple[Array, float, float]]:
    """Ever shorter steps, each with its promise and its damping, until noise would hide the gain.

    Damping can stop a step along a flat direction altogether, so the undamped one is tried last.
    """
    for first, growth in ((damping, 3), (_LEAST_DAMPING, 1)):
        for attempt in range(_ATTEMPTS):
            move, promised = step(first * growth**attempt)
            if promised / 2**attempt < floor / 2:
                break
            yield move / 2**attempt, promised, first * growth**attempt


def _step(
    gradient: Array,
    curvature: Curvature,
    constraints: tuple[Matrix, Array],
    spread: Array,
    damping: float,
) -> tuple[Array, float]:
    """A step, and by how much it promises to lower the objective."""
    step = constrained_step(gradient, curvature.root(damping / spread**2), *constraints)
    return step, float(-gradient @ step - curvature.along(step))
