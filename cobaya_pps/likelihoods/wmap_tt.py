"""WMAP's first-year TT likelihood (Verde et al. 2003).

With model D, data d, noise N and t = D + N, the variance V = 2 t^2 / ((2l + 1) f^2) follows the
model. The curvature F has 1/V on its diagonal and r/sqrt(V V') + e/(V V') off it, and

    -2 ln L = (2/3) a'Fa + (1/3) b'Fb,    a = t ln((d + N)/t),    b = D - d.
"""

import numpy as np

from cobaya_pps.arrays import TT, Array, least
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement, as_index, with_invalid

_SHARES = np.array([2 / 3, 1 / 3])
_SUSPECT_GAIN = 0.1


class WmapTT(CmbLikelihood):
    """The TT likelihood over the multipoles `ell`.

    Parameters
    ----------
    off_diagonal
        The symmetric matrices ``(e, r)``, with zeros on their diagonals, or None to omit them.

    Notes
    -----
    The off-diagonal terms are the first order of an expansion about a good fit, and far from one
    they can reward a wrong spectrum. They are dropped where the diagonal sum reaches twice the
    number of multipoles (1800 for the full range, as in CosmoMC), and where they would remove
    over a tenth of it with an F that is not positive definite.
    """

    def __init__(
        self,
        ell: Array,
        data: Array,
        noise: Array,
        sky_fraction: Array,
        off_diagonal: tuple[Array, Array] | None = None,
    ) -> None:
        self.ell, self.data, self.noise, self._off_diagonal = ell, data, noise, off_diagonal
        self.lmax, self._tt, self._total = int(ell[-1]), (..., TT, as_index(ell)), data + noise
        self._weight = (2 * ell + 1) * sky_fraction**2 / 2  # t^2 / V
        self._log_weight, self._linear_weight = _SHARES[:, None] * self._weight
        self._ones = np.ones(len(ell))  # NumPy subtracts an array sooner than a number.
        # A short range scatters too much for a limit of twice its length.
        self._limit = max(2 * (len(ell) + 1), len(ell) + 100)

    def chi2(self, dl: Array) -> Array:
        model = dl[self._tt] + self.noise
        if not least(model) > 0:
            return with_invalid(self, dl, model.min(axis=-1) > 0)
        if self._off_diagonal is None:
            return self._diagonal(np.divide(self._total, model, model))
        diagonal, extra, _ = self._coupled(model, self._total / model)
        return diagonal + extra

    def gradient(self, dl: Array) -> Array:
        model = dl[self._tt] + self.noise
        ratio = self._total / model
        root = np.sqrt(self._weight)
        # u holds a and b over sqrt(V); v holds them over V.
        u = root * np.stack([np.log(ratio), 1 - ratio], axis=-2)
        du = root * np.stack([-1 / model, ratio / model], axis=-2)
        slopes = du * u
        if self._off_diagonal is not None:
            e, r = self._off_diagonal
            inverse_sigma = (root / model)[..., None, :]
            dv = inverse_sigma * (du - u / model[..., None, :])
            used = self._coupled(model, ratio)[2][..., None, None]
            slopes += used * (du * (u @ r) + dv * ((inverse_sigma * u) @ e))
        result = np.zeros_like(dl)
        result[self._tt] = 2 * _SHARES @ slopes
        return result

    def curvature(self, dl: Array, changes: Array) -> Array:
        model = dl[self._tt] + self.noise
        inverse_sigma = np.sqrt(self._weight) / model
        scaled = inverse_sigma * changes[self._tt]
        if self._off_diagonal is not None and self._coupled(model, self._total / model)[2]:
            scaled = scaled @ self._scaled_curvature(model)
        result = np.zeros_like(changes)
        result[self._tt] = inverse_sigma * scaled
        return result

    def measurements(self, dl: Array) -> list[Measurement]:
        model = dl[self._tt] + self.noise
        return [Measurement(TT, self.ell, self.data, model**2 / self._weight)]

    def _diagonal(self, ratio: Array) -> Array:
        log, linear = np.log(ratio), ratio - self._ones
        log *= log
        linear *= linear
        return log.dot(self._log_weight) + linear.dot(self._linear_weight)

    def _coupled(self, model: Array, ratio: Array) -> tuple[Array, Array, Array]:
        """The diagonal sum, what the off-diagonal terms add to it, and whether they apply."""
        assert self._off_diagonal is not None
        e, r = self._off_diagonal
        root = np.sqrt(self._weight)
        u = root * np.stack([np.log(ratio), 1 - ratio], axis=-2)
        v = u * (root / model)[..., None, :]
        diagonal = self._diagonal(ratio)
        extra = (np.vecdot(u @ r, u) + np.vecdot(v @ e, v)) @ _SHARES
        used = np.array(diagonal < self._limit)
        for place in map(tuple, np.argwhere(used & (extra < -_SUSPECT_GAIN * diagonal))):
            try:
                np.linalg.cholesky(self._scaled_curvature(model[place]))
            except np.linalg.LinAlgError:
                used[place] = False
        return diagonal, np.where(used, extra, 0), used

    def _scaled_curvature(self, model: Array) -> Array:
        """sqrt(V) F sqrt(V) for one model."""
        assert self._off_diagonal is not None
        e, r = self._off_diagonal
        inverse_sigma = np.sqrt(self._weight) / model
        return np.eye(len(model)) + r + e * np.outer(inverse_sigma, inverse_sigma)
