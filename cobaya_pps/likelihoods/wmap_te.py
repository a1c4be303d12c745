"""WMAP's first-year TE likelihood (Verde et al. 2003; Kogut et al. 2003).

    V = 1.14 [(D_TT + N_TT)(D_EE + N_EE) + D_TE^2] / ((2l + 1) 0.85^2)
    -2 ln L = u'(1 + R)u,    u = (D_TE - d) / sqrt(V)

As published it has no determinant, so it is not normalised and favours a high amplitude.
"""

import numpy as np
from scipy.linalg import toeplitz

from cobaya_pps.arrays import EE, TE, TT, Array, least
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement, as_index, with_invalid


class WmapTE(CmbLikelihood):
    """The TE likelihood over the multipoles `ell`.

    `off_diagonal` is the symmetric matrix R, with zeros on its diagonal, or None to omit it.
    """

    def __init__(
        self,
        ell: Array,
        data: Array,
        noise_tt: Array,
        noise_ee: Array,
        off_diagonal: Array | None = None,
    ) -> None:
        self.ell, self.data, self.noise_tt, self.noise_ee = ell, data, noise_tt, noise_ee
        self.lmax = int(ell[-1])
        self._tt, self._te, self._ee = ((..., row, as_index(ell)) for row in (TT, TE, EE))
        self._per_mode = 1.14 / ((2 * ell + 1) * 0.85**2)
        self._matrix = np.eye(len(ell)) + (0 if off_diagonal is None else off_diagonal)
        # WMAP's own R depends on |l - l'| alone and ends at 12. The sum is then a few lags of an
        # autocorrelation, ten times quicker than the product with the matrix.
        self._lag_weights: Array | None = None
        if np.array_equal(self._matrix, toeplitz(self._matrix[0])):
            self._lag_weights = 2 * np.trim_zeros(self._matrix[0], "b")
            self._lag_weights[0] = 1
            self._padded = np.zeros(len(ell) + len(self._lag_weights) - 1)

    def chi2(self, dl: Array) -> Array:
        variance, te = self._variance(dl)
        if not least(variance) > 0:
            return with_invalid(self, dl, variance.min(axis=-1) > 0)
        sigma = np.sqrt(variance, variance)
        if te.ndim == 1 and self._lag_weights is not None:
            u = np.divide(te - self.data, sigma, self._padded[: len(te)])
            return np.correlate(self._padded, u).dot(self._lag_weights)
        u = (te - self.data) / sigma
        return np.vecdot(u @ self._matrix, u)

    def gradient(self, dl: Array) -> Array:
        variance, te = self._variance(dl)
        u = (te - self.data) / np.sqrt(variance)
        weighted = u @ self._matrix
        by_product = -weighted * u / variance * self._per_mode
        result = np.zeros_like(dl)
        result[self._tt] = by_product * (dl[self._ee] + self.noise_ee)
        result[self._ee] = by_product * (dl[self._tt] + self.noise_tt)
        result[self._te] = 2 * (weighted / np.sqrt(variance) + by_product * te)
        return result

    def curvature(self, dl: Array, changes: Array) -> Array:
        sigma = np.sqrt(self._variance(dl)[0])
        result = np.zeros_like(changes)
        result[self._te] = (changes[self._te] / sigma) @ self._matrix / sigma
        return result

    def measurements(self, dl: Array) -> list[Measurement]:
        return [Measurement(TE, self.ell, self.data, self._variance(dl)[0])]

    def _variance(self, dl: Array) -> tuple[Array, Array]:
        """V, and the model's TE."""
        te = dl[self._te]
        variance = dl[self._tt] + self.noise_tt
        variance *= dl[self._ee] + self.noise_ee
        variance += te * te
        variance *= self._per_mode
        return variance, te
