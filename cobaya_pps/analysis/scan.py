"""The search for features over all positions, widths and strengths.

For each sky the null's amplitude and tilt are fitted again. What is left is made nearly normal,
multipole by multipole, and deconvolved at each strength of a fixed ladder, as one Newton step from
the null. A window's statistic is the mean of that estimate of dP/P over a range of ln k, in
standard deviations of the null's mocks. The scan's statistic is the largest of them in size.
"""

from dataclasses import replace

import numpy as np

from cobaya_pps.analysis.mocks import Mocks
from cobaya_pps.analysis.null import Null
from cobaya_pps.analysis.windows import Windows
from cobaya_pps.arrays import Array
from cobaya_pps.likelihoods.base import CmbLikelihood

_MOST_CANDIDATES, _LEAST_SIGMA = 10, 2.0


class WindowScan:
    """`windows` about `null`, standardised by mocks that serve no other purpose.

    The data and every further mock are then treated alike, so that their ranks are exact p-values.

    Attributes
    ----------
    scatter
        For each window, the standard deviation of dP/P among the mocks.
    """

    def __init__(self, windows: Windows, null: Null, mocks: Mocks) -> None:
        self.windows, self._null = windows, null
        # Enough that their noise stays below that of counting exceedances among the others.
        calibration = replace(mocks, count=int(np.clip(4 * mocks.count, 500, 20_000)))
        total, squares, self._count = np.zeros(null.likelihood.size), np.zeros(len(windows.dof)), 0

        def job(skies: CmbLikelihood, count: int) -> tuple[Array, Array, int]:
            residuals, valid = self._residuals(skies, count)
            kept = residuals[valid]
            return kept.sum(axis=0), np.square(windows(kept)).sum(axis=0), len(kept)

        for first, second, count in calibration.run(job, null.likelihood, null.dl, "Standardising"):
            total, squares, self._count = total + first, squares + second, self._count + count
        self._mean = total / self._count
        self._sd = np.sqrt(squares / self._count - windows(self._mean) ** 2).astype(np.float32)
        self.scatter = self._sd * windows.sigma

    def __call__(self, skies: CmbLikelihood, count: int) -> tuple[Array, Array]:
        """Each window's statistic for each sky, and whether the null's fit to it converged."""
        residuals, converged = self._residuals(skies, count)
        return self.windows(residuals - self._mean) / self._sd, converged

    def error(self, sigma: float) -> float:
        """The Monte Carlo error of a statistic, from that of its mean and standard deviation."""
        return float(np.sqrt((1 + sigma**2 / 2) / self._count))

    def of_data(self) -> tuple[Array, dict[int, float]]:
        """Each window's statistic, and the windows that stand out, the strongest first.

        Those do not overlap. A strong feature drags the null and rings in its neighbours, so each
        comes with the lesser of its own statistic and what is left of that once P is set free
        about the earlier ones.
        """
        (residuals,), (converged,) = self._residuals(self._null.likelihood, 1)
        if not converged:
            raise ValueError(f"The amplitude and tilt of `{self._null.name}` did not converge.")
        windows, residuals, freed = self.windows, residuals - self._mean, self._null.absorbed
        sigmas, directions = windows(residuals) / self._sd, windows.filters @ windows.images.T
        standing = np.abs(sigmas)
        found: dict[int, float] = {}
        while not found or (standing.max() > _LEAST_SIGMA and len(found) < _MOST_CANDIDATES):
            best = int(np.argmax(standing))
            found[best] = float(np.copysign(standing[best], sigmas[best]))
            freed = np.linalg.qr(np.hstack([freed, windows.signals_about(best)]))[0]
            taken = directions @ freed
            spread = np.sqrt(
                np.maximum(np.vecdot(directions, directions) - np.vecdot(taken, taken), 0.01)
            )
            left = (sigmas * self._sd - taken @ (residuals @ freed)) / spread
            apart = (windows.k_max <= windows.k_min[best]) | (windows.k_min >= windows.k_max[best])
            standing = np.minimum(standing, np.sign(sigmas) * left) * apart
        return sigmas, found

    def _residuals(self, skies: CmbLikelihood, count: int) -> tuple[Array, Array]:
        params, converged = self._null.refit(skies, count, released=True)
        return skies.residuals(self._null.spectra(params)), converged
