"""The penalised best fit, by damped Newton steps within bounds."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.inference.problem import Parameters, Problem
from cobaya_pps.inference.quadratic import constrained_step

# Damping is a Gaussian prior on the step, in units of each parameter's spread.
_LEAST_DAMPING = 1e-6
_ATTEMPTS = 20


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
    curvature: Array
    converged: bool
    iterations: int
    remaining: float

    def covariance(self, parameters: Parameters, extra: Array | float = 0.0) -> Array:
        """The Gaussian covariance, with each flat prior counted as a Gaussian of its variance.

        `extra` is a further precision for each parameter.
        """
        box = 12 / (parameters.upper - parameters.lower) ** 2
        precision = self.curvature + np.diag(box + extra + _LEAST_DAMPING / parameters.spread**2)
        inverse = cho_solve(cho_factor(precision), np.eye(len(precision)))
        return (inverse + inverse.T) / 2


def minimise(problem: Problem, tolerance: float = 1e-6, max_iterations: int = 300) -> Optimum:
    """Find the posterior's peak from ``problem.parameters.start``.

    The fit has converged once an undamped step would lower the objective by less than
    `tolerance`, or than the response's numerical noise.
    """
    parameters = problem.parameters
    x = np.clip(parameters.start, parameters.lower, parameters.upper)
    value = problem.objective(x)
    if not np.isfinite(value):
        where = ", ".join(
            f"{n} = {v:.4g}" for n, v in list(zip(parameters.names, x, strict=True))[:12]
        )
        raise ValueError(
            f"The posterior is zero where the fit starts ({where}). "
            "Give these parameters a `ref` at which the model is valid."
        )
    damping, iteration = 1.0, 0
    while True:
        gradient, curvature = problem.derivatives(x)
        step = partial(_step, gradient, curvature, problem.constraints(x), parameters.spread)
        remaining, floor = step(_LEAST_DAMPING)[1], max(tolerance, problem.noise(x))
        if remaining < floor or iteration == max_iterations:
            return Optimum(x, value, curvature, remaining < floor, iteration, remaining)
        for attempt in range(_ATTEMPTS):
            d, promised = step(damping)
            trial = np.clip(x + d / 2**attempt, parameters.lower, parameters.upper)
            gain = value - (trial_value := problem.objective(trial))
            if gain > 0 or promised / 2**attempt < floor / 100:
                break
            damping *= 3
        if not gain > 0:
            # No step helps. That is the optimum only if what was promised is near the noise.
            return Optimum(x, value, curvature, remaining < 10 * floor, iteration, remaining)
        if attempt == 0:
            damping = max(damping * (0.1 if gain > 0.5 * promised else 2), _LEAST_DAMPING)
        x, value, iteration = trial, trial_value, iteration + 1


def _step(
    gradient: Array,
    curvature: Array,
    constraints: tuple[Matrix, Array],
    spread: Array,
    damping: float,
) -> tuple[Array, float]:
    """A step, and by how much it promises to lower the objective."""
    ridge = damping / spread**2 + 1e-13 * np.diag(curvature)
    step = constrained_step(gradient, curvature + np.diag(ridge), *constraints)
    return step, float(-(gradient @ step + step @ curvature @ step))
