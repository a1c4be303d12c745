"""The regularised deconvolution of Tocchini-Valentini, Hoffman and Silk (2006)."""

from dataclasses import dataclass, replace

import numpy as np

from cobaya_pps.analysis.goodness import DataSet, assess
from cobaya_pps.analysis.strength import DISCREPANCY, Choice, choose
from cobaya_pps.arrays import Array
from cobaya_pps.inference.batch import BatchFit
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.penalty import Penalty

_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Solution:
    """A converged fit of one sky. `notes` say what a user should know of it."""

    y: Array
    dl: Array
    chi2: float
    strength: float
    notes: list[str]


class Deconvolver:
    """Fits of `spectrum`, within `bounds`, to the data of `likelihood` or to skies like them.

    Parameters
    ----------
    smooth
        P at the nodes for a featureless spectrum that fits the data, where every fit starts.
    ceiling
        On the strength, for the rule that has one.

    Attributes
    ----------
    reference
        The fit about `smooth`. Its modes describe the experiment, and none of the data's features.
    doubling
        The change in each parameter that, to first order, doubles P there.
    """

    def __init__(
        self,
        spectrum: NodeSpectrum,
        penalty: Penalty,
        bounds: Array,
        kernel: Kernel,
        likelihood: CmbLikelihood,
        smooth: Array,
        ceiling: float = np.inf,
    ) -> None:
        self.spectrum, self.likelihood, self.k = spectrum, likelihood, spectrum.curve.k
        self._bounds, self._ceiling = bounds, ceiling
        start = np.clip(spectrum.parameters_for(smooth), *bounds.T)
        self._posterior = Posterior.of_spectrum(
            spectrum, kernel, likelihood, start, bounds, penalty
        )
        self.reference = BatchFit(self._posterior, start)
        self.doubling = np.divide(*self.power(start))
        self._last: tuple[tuple[bytes, float], BatchFit] | None = None

    def solve(self, sky: CmbLikelihood, strength: float | str) -> Solution:
        """Fit one sky, at a given strength or by one of the `strength.RULES`.

        Raises
        ------
        ValueError
            If the fit does not converge.
        """
        fit, notes = self.reference, []
        if not np.isfinite(sky.chi2(fit.spectra(fit.y))):
            raise ValueError("These data have zero likelihood: check any values that replace them.")
        if isinstance(strength, str):
            choice = self.choose(strength, sky, 1, _TOLERANCE)
            fits, value = choice.fits, float(choice.strengths[0])
            if strength == DISCREPANCY:
                notes += _explain(float(fits.chi2[0]), float(choice.best_chi2[0]), sky.size)
            elif fit.modes.dof(value) < fit.modes.n_free + 0.01:
                notes.append(
                    f"By `{strength}` the data ask for no feature, so this is the smoothest "
                    "spectrum, and its errors allow for none. Give a strength to see more."
                )
        else:
            if (value := float(strength)) == 0 and fit.modes.rank < len(self.k):
                raise ValueError(
                    f"With `strength: 0` the data fix only {fit.modes.rank} combinations of the "
                    f"{len(self.k)} nodes. Give a positive strength, or fewer nodes."
                )
            fits = fit(sky, np.array([value]), tolerance=_TOLERANCE)
        if fits.converged[0]:
            fits = fit.finish(sky, value, fits.y[0], _TOLERANCE)
        if not fits.converged[0]:
            data = DataSet("the data", float(fits.chi2[0]), sky.size)
            advice = assess([data], fit.modes.dof(value)).warnings or ["Give a larger strength."]
            raise ValueError(
                f"The deconvolution did not converge with `strength: {strength}`. {advice[0]}"
            )
        y = fits.y[0]
        if (touching := np.isclose(y[:, None], self._bounds, rtol=0, atol=1e-6).any(axis=1)).any():
            notes.append(
                f"The spectrum rests on its `bounds` at {touching.sum()} of {len(y)} nodes, from "
                f"k = {self.k[touching][0]:.3g}. The errors there ignore the bounds."
            )
        return Solution(y, fit.spectra(y), float(fits.chi2[0]), value, notes)

    def choose(
        self, rule: str, skies: CmbLikelihood, count: int, tolerance: float = 1e-6
    ) -> Choice:
        """The strength of each of `count` skies by `rule`, and its fit."""
        return choose(rule, self.reference, skies, count, tolerance, self._ceiling)

    def expected(self, dl: Array, strength: float) -> BatchFit:
        """The fit about the solution of data equal to the model `dl`: the centre of its mocks."""
        key = dl.tobytes(), strength
        if self._last is None or self._last[0] != key:
            self._last = key, self.about(self.solve(self.likelihood.replaced(dl), strength).y)
        return self._last[1]

    def about(self, y: Array, sky: CmbLikelihood | None = None) -> BatchFit:
        """The fit with its modes, and so its errors, taken at `y`."""
        return BatchFit(self.posterior_of(sky or self.likelihood), y)

    def posterior_of(self, sky: CmbLikelihood) -> Posterior:
        """The posterior, without a strength, for another sky."""
        return replace(self._posterior, likelihood=sky)

    def power(self, y: Array) -> tuple[Array, Array]:
        """P at the nodes, and its derivative by each node's parameter."""
        unit = self.spectrum.unit_power
        if self.spectrum.scale.logarithmic:
            return unit * np.exp(y), unit * np.exp(y)
        return unit * y, unit


def _explain(chi2: float, best_chi2: float, n_data: int) -> list[str]:
    """Why chi-squared is not N, if it is not."""
    if np.isfinite(best_chi2):
        return [
            f"S = N has no solution: however weak the smoothing, chi-squared stays at "
            f"{best_chi2:.1f} or more, above the {n_data} data points. This is the smoothest "
            "spectrum."
        ]
    if chi2 < n_data - 0.1:
        return [
            f"S = N has no solution: the smoothest spectrum already has chi-squared {chi2:.1f}, "
            f"below the {n_data} data points. This is that spectrum."
        ]
    return []
