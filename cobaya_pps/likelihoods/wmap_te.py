"""WMAP's first-year TE likelihood (Verde et al. 2003; Kogut et al. 2003).

    V = 1.14 [(D_TT + N_TT)(D_EE + N_EE) + D_TE^2] / ((2l + 1) 0.85^2)
    -2 ln L = u'(1 + R)u,    u = (D_TE - d) / sqrt(V)

As published it has no determinant, so it is not normalised and favours a high amplitude.
"""

import numpy as np
from scipy.linalg.blas import dsbmv

from cobaya_pps.arrays import EE, TE, TT, Array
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
        self.lmax, self._index = int(ell[-1]), as_index(ell)
        self._modes = (2 * ell + 1) * 0.85**2 / 1.14
        matrix = np.eye(len(ell)) + (0 if off_diagonal is None else off_diagonal)
        # With the modes folded in, the matrix acts on (D_TE - d) / sqrt(V modes).
        self._matrix = matrix * np.sqrt(np.outer(self._modes, self._modes))
        rows, columns = np.nonzero(matrix)
        self._width = int((rows - columns).max())
        self._bands = np.asfortranarray(
            [np.pad(np.diagonal(self._matrix, -i), (0, i)) for i in range(self._width + 1)]
        )

    def chi2(self, dl: Array) -> Array:
        spread = self._spread(dl)
        if not spread.min() > 0:
            return with_invalid(self, dl, spread.min(axis=-1) > 0)
        u = dl[..., TE, self._index] - self.data
        u /= np.sqrt(spread)
        if u.ndim == 1:
            return u.dot(dsbmv(self._width, 1.0, self._bands, u, lower=1))
        return np.vecdot(u @ self._matrix, u)

    def gradient(self, dl: Array) -> Array:
        spread, te = self._spread(dl), dl[..., TE, self._index]
        u = (te - self.data) / np.sqrt(spread)
        weighted = u @ self._matrix
        by_spread = -weighted * u / spread
        result = np.zeros_like(dl)
        result[..., TT, self._index] = by_spread * (dl[..., EE, self._index] + self.noise_ee)
        result[..., EE, self._index] = by_spread * (dl[..., TT, self._index] + self.noise_tt)
        result[..., TE, self._index] = 2 * (weighted / np.sqrt(spread) + by_spread * te)
        return result

    def curvature(self, dl: Array, changes: Array) -> Array:
        root = np.sqrt(self._spread(dl))
        result = np.zeros_like(changes)
        result[..., TE, self._index] = (changes[..., TE, self._index] / root) @ self._matrix / root
        return result

    def measurements(self, dl: Array) -> list[Measurement]:
        return [Measurement(TE, self.ell, self.data, self._spread(dl) / self._modes)]

    def _spread(self, dl: Array) -> Array:
        """V times the number of modes."""
        te = dl[..., TE, self._index]
        spread = dl[..., TT, self._index] + self.noise_tt
        spread *= dl[..., EE, self._index] + self.noise_ee
        spread += te * te
        return spread
