"""Coming near the peak with few runs of CAMB."""

from dataclasses import replace

import numpy as np

from cobaya_pps.arrays import dense
from cobaya_pps.inference.newton import Optimum, minimise
from cobaya_pps.inference.problem import Problem

_MOST_ROUNDS = 15
_FRACTIONS = (1, 0.5, 0.2, 0.05)


def approach(problem: Problem, enough: float) -> Optimum:
    """Fit with the kernel linear in the cosmology, and linearise again where that fit ends.

    The spectrum may take many steps, which then cost no run of CAMB. It stops once the cosmology
    moves by under `enough` in chi-squared. The result is the last of those fits.
    """
    parameters = problem.parameters
    x = np.clip(parameters.start, parameters.lower, parameters.upper)
    own = np.flatnonzero(dense(parameters.split_jacobian(x)[1]).any(axis=0))
    value = problem.objective(x)
    for _ in range(_MOST_ROUNDS):
        # A start that is not valid is left to `minimise`, which says so.
        response = problem.response
        local = response.about(parameters.split(x)[1]) if np.isfinite(value) else response
        best = minimise(replace(problem, response=local), 1e-3, max_iterations=100, start=x)
        move = best.x - x
        covariance = best.covariance(parameters)[np.ix_(own, own)]
        if local is response or move[own] @ np.linalg.solve(covariance, move[own]) < enough:
            break
        for fraction in _FRACTIONS:
            if (trial := problem.objective(x + fraction * move)) < value:
                x, value = x + fraction * move, trial
                break
        else:
            break
    return best
