"""The error of an approximate response, in units of chi-squared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cobaya_pps.arrays import TT, Array
from cobaya_pps.inference.newton import minimise
from cobaya_pps.inference.problem import Problem
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.response.kernel import Kernel, Response

_DRAWS = 40


def chi2_error(likelihood: CmbLikelihood, exact: Array, approximate: Array) -> float:
    """The root-mean-square error in chi-squared, over the skies that `exact` would give.

    An error e in the spectra adds e'Fe, and a term linear in the residuals of variance 4 e'Fe.
    """
    size = np.sum(likelihood.whiten(exact, approximate - exact) ** 2)
    return float(np.sqrt(4 * size + size**2))


class Chi2Measure:
    """The error of a response at given cosmologies, for spectra like those a chain will visit.

    They are drawn once, about the best fit with the first response measured, and as wide as the
    posterior but no wider than each parameter's spread.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._draws: list[tuple[Array, float]] = []

    def __call__(self, response: Response, cosmologies: Array, exact: Sequence[Kernel]) -> float:
        assert self._problem.likelihood is not None
        self._draws = self._draws or self._draw(replace(self._problem, response=response))
        approximate, errors = [response.at(cosmology) for cosmology in cosmologies], []
        for index, (nodes, level) in enumerate(self._draws):
            at = index % len(exact)
            dl = exact[at].spectra(nodes)
            # Far from the posterior the amplitude is off; keep the real signal-to-noise ratio.
            scale = level / dl[TT].sum()
            other = approximate[at].spectra(nodes)
            errors.append(chi2_error(self._problem.likelihood, scale * dl, scale * other))
        return float(np.sqrt(np.mean(np.square(errors))))

    @staticmethod
    def _draw(problem: Problem) -> list[tuple[Array, float]]:
        parameters, best = problem.parameters, minimise(problem, 1e-2, max_iterations=50)
        root = np.linalg.cholesky(best.covariance(parameters, extra=parameters.spread**-2.0))
        draws = []
        for step in np.random.default_rng(0).standard_normal((_DRAWS, len(root))) @ root.T:
            for fraction in (1, 0.5, 0.25, 0):
                x = np.clip(best.x + fraction * step, parameters.lower, parameters.upper)
                if (dl := problem.spectra(x)) is not None:
                    draws.append((problem.spectrum.nodes(parameters.split(x)[0]), dl[TT].sum()))
                    break
        return draws
