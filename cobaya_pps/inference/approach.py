"""Coming near the peak with few runs of CAMB."""

from contextlib import suppress

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.inference.newton import Optimum, minimise
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.exact import on_lattice

_MOST_ROUNDS = 15
_FRACTIONS = (1, 0.3, 0.1)


def approach(posterior: Posterior, enough: float) -> Optimum:
    """Fit with the kernel linear in the cosmology, and linearise again where that fit ends.

    The spectrum may take many steps, which then cost no run of CAMB. It stops once the cosmology
    moves by under `enough` in chi-squared. The result is the last of those fits, in which any
    non-linear correction is that of the reference spectrum.
    """
    parameters = posterior.parameters
    x = np.clip(parameters.start, parameters.lower, parameters.upper)
    own = parameters.moving(x)
    local = _about(posterior, x)
    for _ in range(_MOST_ROUNDS):
        best = minimise(local, 1e-3, max_iterations=100, start=x)
        move = best.x - x
        covariance = best.covariance(parameters)[np.ix_(own, own)]
        if not own.size or move[own] @ np.linalg.solve(covariance, move[own]) < enough:
            break
        value = local.objective(x)
        for fraction in _FRACTIONS:
            if (there := _about(posterior, x + fraction * move)).objective(
                x + fraction * move
            ) < value:
                x, local = x + fraction * move, there
                break
        else:
            break
    return best


def _about(posterior: Posterior, x: Array) -> Posterior:
    kernels = posterior.response.kernels
    with suppress(CosmologyError):  # Its objective is then infinite, which `minimise` explains.
        kernels = kernels.near(on_lattice(kernels.names, posterior.parameters.split(x).cosmology))
    return posterior.with_response(kernels=kernels, surrogate=None)
