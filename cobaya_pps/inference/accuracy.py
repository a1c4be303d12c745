"""The error of an emulator, in units of chi-squared."""

from collections.abc import Sequence

import numpy as np

from cobaya_pps.arrays import Array, spectrum_levels
from cobaya_pps.inference.newton import Optimum, minimise
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.posteriors.parameters import Inputs
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.kernel import Kernel, Kernels

_DRAWS = 40
# At a low tau, free nodes raise low-l EE back to the data, and its error with it, but only so far.
_MOST_RAISED = 4


def chi2_error(likelihood: CmbLikelihood, exact: Array, approximate: Array) -> float:
    """The root-mean-square error in chi-squared, over the skies that `exact` would give.

    An error e in the spectra adds e'Fe, and a term linear in the residuals of variance 4 e'Fe.
    """
    size = np.sum(likelihood.whiten(exact, approximate - exact) ** 2)
    return float(np.sqrt(4 * size + size**2))


class Chi2Measure:
    """The error of an emulator at given cosmologies, for spectra like those a chain will visit.

    They are chosen once, `near` a fit or among the rows of a chain. About a fit, by default that
    with the first emulator measured, they are as wide as the posterior but no wider than each
    parameter's spread.
    """

    def __init__(self, posterior: Posterior, near: Optimum | Array | None = None) -> None:
        self._posterior, self._near = posterior.with_response(surrogate=None), near
        self._draws: list[tuple[Array, Inputs, Array]] = []
        self._known: tuple[Sequence[Kernel], list[Array]] = (), []

    def __call__(self, emulator: Kernels, cosmologies: Array, exact: Sequence[Kernel]) -> float:
        if not self._draws:
            self.draw(emulator)
        return self.between([emulator.at(cosmology) for cosmology in cosmologies], exact)

    def between(self, approximate: Sequence[Kernel], exact: Sequence[Kernel]) -> float:
        """The error of some kernels, once the spectra are drawn."""
        if self._known[0] is not exact:  # An emulator is tried at several ranks.
            self._known = exact, [self._spectra(exact, i) for i in range(len(self._draws))]
        errors = []
        for index, (dl, (*_, real)) in enumerate(zip(self._known[1], self._draws, strict=True)):
            # Far from the posterior the spectra are off; take the same fraction of the real ones.
            here, there = (
                spectrum_levels(one, range(max(self._data.n_spectra, 3))) for one in (real, dl)
            )
            ratio = np.divide(here, there, out=np.zeros_like(dl), where=there > 0)
            error = (self._spectra(approximate, index) - dl) * np.minimum(ratio, _MOST_RAISED)
            errors.append(chi2_error(self._data, real, real + error))
        return float(np.sqrt(np.mean(np.square(errors))))

    def draw(self, kernels: Kernels) -> None:
        """Draw the spectra, with `kernels` that need no run of CAMB."""
        posterior = self._posterior.with_response(kernels=kernels)
        parameters = posterior.parameters
        if isinstance(self._near, np.ndarray):
            centre = parameters.start
            steps = self._near[np.linspace(0, len(self._near) - 1, _DRAWS).astype(int)] - centre
        else:
            best = self._near or minimise(posterior, 1e-2, max_iterations=50)
            root = np.linalg.cholesky(best.covariance(parameters, extra=parameters.spread**-2.0))
            centre = best.x
            steps = np.random.default_rng(0).standard_normal((_DRAWS, len(root))) @ root.T
        data = posterior.differentiable(centre, posterior.linearised(centre))
        if data is None:
            raise ValueError(
                "No likelihood responds to the spectra, so none can judge an emulator."
            )
        self._data = data
        for step in steps:
            for fraction in (1, 0.5, 0.25, 0):
                x = np.clip(centre + fraction * step, parameters.lower, parameters.upper)
                if (dl := posterior.spectra(x)) is not None:
                    inputs = parameters.split(x)
                    self._draws.append(
                        (posterior.spectrum.coefficients(inputs.spectrum), inputs, dl)
                    )
                    break

    def _spectra(self, kernels: Sequence[Kernel], index: int) -> Array:
        (coefficients, inputs, _), response = self._draws[index], self._posterior.response
        kernel = response.observe(kernels[index % len(kernels)], inputs.cosmology, inputs.tensors)
        return kernel.spectra(coefficients)
