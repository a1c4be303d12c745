"""A template as a null hypothesis: fitted to the data, and again to each mock."""

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.batch import BatchFit
from cobaya_pps.inference.peaks import find_peak
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.spectrum.base import Restricted
from cobaya_pps.spectrum.template import Template


class Null:
    """`template` at its best fit to `likelihood`, within the ranges of its options.

    Attributes
    ----------
    params, dl, chi2
        At that fit.
    """

    def __init__(
        self, name: str, template: Template, kernel: Kernel, likelihood: CmbLikelihood
    ) -> None:
        self.name, self.template, self.likelihood = name, template, likelihood
        self._kernel, self.params = kernel, template.options.start
        if np.isnan(template.physical_coefficients(self.params)[0]):
            raise ValueError(f"The null `{name}` is negative or not finite where its fit starts.")
        limits = template.options.limits
        if (own := self._restricted(limits)) is not None:
            best = find_peak(own[1])
            if not best.converged:
                raise ValueError(f"The fit of `{name}` to the data did not converge.")
            self.params = own[0].complete(best.x)
        self.dl = self.spectra(self.params)
        self.chi2 = float(likelihood.chi2(self.dl))
        released = limits.copy()
        released[:2] = self.params[:2, None] + np.outer([5, 1.5], [-1, 1])
        self._refits = {}
        for key, ranges in ((False, limits), (True, released)):
            if (found := self._restricted(ranges)) is not None:
                spectrum, posterior = found
                self._refits[key] = spectrum, BatchFit(posterior, posterior.parameters.start)

    @property
    def absorbed(self) -> Array:
        """Orthonormal columns: the changes in the whitened data that a released fit takes up."""
        return self._refits[True][1].modes.images

    def spectra(self, params: Array) -> Array:
        """``dl`` for a batch of the template's parameters."""
        return self._kernel.spectra(self.template.coefficients(params))

    def refit(self, skies: CmbLikelihood, count: int, released: bool) -> tuple[Array, Array]:
        """The parameters that fit each sky best, and whether each fit converged.

        If `released`, the amplitude and the tilt are free whatever the options say.
        """
        if released not in self._refits:
            return np.tile(self.params, (count, 1)), np.ones(count, dtype=bool)
        spectrum, fit = self._refits[released]
        fits = fit(skies, np.zeros(count), tolerance=1e-4)
        return spectrum.complete(fits.y), fits.converged

    def _restricted(self, limits: Array) -> tuple[Restricted, Posterior] | None:
        if not (free := np.flatnonzero(limits[:, 0] < limits[:, 1])).size:
            return None
        spectrum = Restricted(self.template, self.params, free)
        start, bounds = self.params[free], limits[free]
        return spectrum, Posterior.of_spectrum(
            spectrum, self._kernel, self.likelihood, start, bounds
        )
