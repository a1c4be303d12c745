"""The highest of a posterior's peaks, where it may have several."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.approach import approach
from cobaya_pps.inference.newton import Optimum, minimise
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.kernel import LocalKernels

_SCAN_POINTS = 24
_SIGMAS = 2.5


def find_peak(posterior: Posterior, costly: bool = False) -> Optimum:
    """Fit from the start, then again from wherever a higher peak is likely, and keep the best.

    Two kinds are common. A feature fits the noise somewhat at many positions, so those are scanned.
    And a degeneracy that runs into a bound of the cosmology, as tau does with the amplitude, can
    peak there as well as inside. If each cosmology is `costly`, the first fit starts by `approach`.
    """
    best = minimise(posterior, start=approach(posterior, 1).x if costly else None, near=costly)
    for starts in (_scanned, _at_bounds):
        for start in list(starts(posterior, best)):
            other = minimise(posterior, start=start)
            if other.converged and (other.objective < best.objective - 1e-3 or not best.converged):
                best = other
    return best


def _at_bounds(posterior: Posterior, best: Optimum) -> Iterator[Array]:
    parameters, x = posterior.parameters, best.x
    covariance = best.covariance(parameters)
    for i in parameters.moving(x):
        for bound in (parameters.lower[i], parameters.upper[i]):
            if 0.1 < abs(bound - x[i]) / np.sqrt(covariance[i, i]) < _SIGMAS:
                # The others follow along the degeneracy, if that leaves the spectrum physical.
                for direction in (covariance[i] / covariance[i, i], np.arange(len(x)) == i):
                    moved = x + direction * (bound - x[i])
                    start = np.clip(moved, parameters.lower, parameters.upper)
                    if np.isfinite(posterior.objective(start)):
                        yield start
                        break


def _scanned(posterior: Posterior, best: Optimum) -> Iterator[Array]:
    parameters = posterior.parameters
    for i in parameters.scanned:
        # The scan ignores the cosmology, so that it needs no run of CAMB.
        kernels = LocalKernels(posterior.response.kernels.at(parameters.split(best.x).cosmology))
        frozen = replace(posterior.with_response(kernels=kernels, surrogate=None), terms=())
        fits = []
        for value in np.linspace(parameters.lower[i], parameters.upper[i], _SCAN_POINTS):
            start = np.where(np.arange(len(best.x)) == i, value, best.x)
            if np.isfinite(frozen.objective(start)):
                fits.append(minimise(frozen, 1e-2, max_iterations=15, start=start))
        ranked = sorted(fits, key=lambda fit: fit.objective)
        yield from (fit.x for fit in ranked[:2] if np.isfinite(posterior.objective(fit.x)))
