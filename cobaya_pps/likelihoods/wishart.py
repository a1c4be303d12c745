"""The exact likelihood of Gaussian skies: chi-squared for one field, Wishart for two.

With C the model and S the measured spectra, each with the noise added, and n modes at each l:

    -2 ln L = sum over l of n [tr(S/C) - ln det(S/C) - number of fields]

The determinant is what normalises it. The constant, a function of the data alone, makes a
perfect fit score zero. Data may carry batch axes, for many mocks at once.
"""

import numpy as np

from cobaya_pps.arrays import EE, TE, TT, Array
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement, as_index


class ExactTemperature(CmbLikelihood):
    """TT alone. `data` (without the noise), `noise` and `modes` hold one value for each `ell`."""

    def __init__(self, ell: Array, data: Array, noise: Array, modes: Array) -> None:
        self.ell, self.data, self.noise, self.modes = ell, data, noise, modes
        self.lmax, self._index, self._total = int(ell[-1]), as_index(ell), data + noise

    def chi2(self, dl: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            ratio = self._total / self._model(dl)
            value = (ratio - np.log(ratio) - 1) @ self.modes
        return np.where(np.isnan(value), np.inf, value)[()]

    def gradient(self, dl: Array) -> Array:
        model = self._model(dl)
        slope = self.modes * (model - self._total) / model**2
        result = np.zeros((*slope.shape[:-1], *dl.shape[-2:]))
        result[..., TT, self._index] = slope
        return result

    def curvature(self, dl: Array, changes: Array) -> Array:
        result = np.zeros_like(changes)
        result[..., TT, self._index] = changes[..., TT, self._index] / self._variance(dl)
        return result

    def measurements(self, dl: Array) -> list[Measurement]:
        return [Measurement(TT, self.ell, self.data, self._variance(dl))]

    def _model(self, dl: Array) -> Array:
        return dl[..., TT, self._index] + self.noise

    def _variance(self, dl: Array) -> Array:
        return 2 * self._model(dl) ** 2 / self.modes


class ExactPolarised(CmbLikelihood):
    """TT, TE and EE. `data` (without the noise) and `noise` have shape ``(3, len(ell))``."""

    def __init__(self, ell: Array, data: Array, noise: Array, modes: Array) -> None:
        self.ell, self.data, self.noise, self.modes = ell, data, noise, modes
        self.lmax, self._index = int(ell[-1]), as_index(ell)
        self._total = data + noise
        self._measured = tt, te, ee = _rows(self._total)
        self._determinant = tt * ee - te * te

    def chi2(self, dl: Array) -> Array:
        (tt, te, ee), (s_tt, s_te, s_ee) = _rows(self._model(dl)), self._measured
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            determinant = tt * ee - te * te
            trace = (ee * s_tt + tt * s_ee - 2 * te * s_te) / determinant
            value = (trace + np.log(determinant / self._determinant) - 2) @ self.modes
        return np.where(np.isnan(value) | (tt.min(axis=-1) <= 0), np.inf, value)[()]

    def gradient(self, dl: Array) -> Array:
        return 2 * self._weigh(dl, self._model(dl) - self._total)

    def curvature(self, dl: Array, changes: Array) -> Array:
        return self._weigh(dl, changes[..., self._index])

    def measurements(self, dl: Array) -> list[Measurement]:
        tt, te, ee = self._model(dl)
        variances = {TT: 2 * tt * tt, TE: tt * ee + te * te, EE: 2 * ee * ee}
        return [
            Measurement(row, self.ell, self.data[row], variance / self.modes)
            for row, variance in variances.items()
        ]

    def _model(self, dl: Array) -> Array:
        return dl[..., self._index] + self.noise

    def _weigh(self, dl: Array, change: Array) -> Array:
        """(n/2) C^-1 change C^-1, with TE counted twice as it stands twice in the matrix."""
        (tt, te, ee), (x, y, z) = _rows(self._model(dl)), _rows(change)
        factor = self.modes / 2 / (tt * ee - te * te) ** 2
        result = np.zeros((*change.shape[:-1], dl.shape[-1]))
        result[..., TT, self._index] = factor * (ee * ee * x - 2 * ee * te * y + te * te * z)
        result[..., EE, self._index] = factor * (te * te * x - 2 * tt * te * y + tt * tt * z)
        cross = (tt * ee + te * te) * y - te * (ee * x + tt * z)
        result[..., TE, self._index] = 2 * factor * cross
        return result


def _rows(spectra: Array) -> tuple[Array, Array, Array]:
    return spectra[..., TT, :], spectra[..., TE, :], spectra[..., EE, :]
