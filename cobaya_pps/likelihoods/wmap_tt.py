"""WMAP's first-year TT likelihood (Verde et al. 2003).

With model D, data d, noise N and t = D + N, the variance V = 2 t^2 / ((2l + 1) f^2) follows the
model. The curvature F has 1/V on its diagonal and r/sqrt(V V') + e/(V V') off it, and

    -2 ln L = (2/3) a'Fa + (1/3) b'Fb,    a = t ln((d + N)/t),    b = D - d.
"""

from typing import Self

import numpy as np
from scipy import ndimage, special
from scipy.linalg import solve_triangular

from cobaya_pps.arrays import TT, Array, apply, least
from cobaya_pps.likelihoods.base import (
    Measurement,
    PerMultipole,
    marginal_precision,
    normal_excess,
    with_invalid,
)

_SHARES = np.array([2 / 3, 1 / 3])
_SUSPECT_GAIN = 0.1


class WmapTT(PerMultipole):
    """The TT likelihood over the multipoles `ell`.

    Parameters
    ----------
    off_diagonal
        The symmetric matrices ``(e, r)``, or None to omit them.

    Notes
    -----
    The off-diagonal terms are the first order of an expansion about a good fit, and far from one
    they can reward a wrong spectrum. They are dropped where the diagonal sum reaches twice the
    number of multipoles (1800 for the full range, as in CosmoMC), and where they would remove
    over a tenth of it with an F that is not positive definite.
    """

    n_spectra = 1

    def __init__(
        self,
        ell: Array,
        data: Array,
        noise: Array,
        sky_fraction: Array,
        off_diagonal: tuple[Array, Array] | None = None,
    ) -> None:
        self.noise, self._sky_fraction, self._off_diagonal = noise, sky_fraction, off_diagonal
        super().__init__(ell, data, TT)
        self._weight = (2 * ell + 1) * sky_fraction**2 / 2  # t^2 / V
        self._log_weight, self._linear_weight = _SHARES[:, None] * self._weight
        self._ones = np.ones(len(ell))  # NumPy subtracts an array sooner than a number.
        # A short range scatters too much for a limit of twice its length.
        self._limit = max(2 * (len(ell) + 1), len(ell) + 100)

    def chi2(self, dl: Array) -> Array:
        model = dl[self._measured] + self.noise
        if not least(model) > 0:
            return with_invalid(self, dl, model.min(axis=-1) > 0)
        if self._off_diagonal is None:
            return self._diagonal(np.divide(self._total, model, model))
        diagonal, extra, _ = self._coupled(model, self._total / model)
        return diagonal + extra

    def gradient(self, dl: Array) -> Array:
        model = dl[self._measured] + self.noise
        ratio = self._total / model
        slope = ratio - self._ones
        slope *= ratio
        slope += 2 * np.log(ratio)
        slope *= -2 * self._linear_weight
        if self._off_diagonal is not None:
            slope += self._coupled_slope(model, ratio)
        result = np.zeros(dl.shape)
        result[self._measured] = np.divide(slope, model, slope)
        return result

    def whiten(self, dl: Array, changes: Array) -> Array:
        model = dl[self._measured] + self.noise
        scaled = changes[self._measured] * (np.sqrt(self._weight) / model)
        # The correlations hardly depend on the model, so a batch shares those of its mean.
        root = self._root(model.reshape(-1, self.size).mean(axis=0))
        return scaled if root is None else scaled @ root

    def measurements(self, dl: Array) -> list[Measurement]:
        model = dl[self._measured] + self.noise
        return [Measurement(TT, self.ell, self.data, model**2 / self._weight)]

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        """Chi-squared about the model (Knox 1995), with F^-1 as the covariance."""
        model, half_modes = dl[self._measured] + self.noise, self._weight
        if (root := self._root(model)) is None:
            gamma = rng.standard_gamma(half_modes, (count, self.size))
        else:
            # Correlated normal numbers, each taken to the same quantile of its own distribution.
            mixing = solve_triangular(root, np.eye(self.size), lower=True)
            variance = np.sum(mixing**2, axis=0)
            normal = rng.standard_normal((count, self.size)) @ mixing / np.sqrt(variance)
            half_modes = half_modes / variance
            gamma = special.gammaincinv(half_modes, special.ndtr(normal))
        return self.with_data(gamma * (model / half_modes) - self.noise)

    def _only(self, kept: Array) -> Self:
        matrices = None
        if self._off_diagonal is not None:
            # What the others add is of second order in the couplings, so any fair model will do.
            scaled = self._scaled(ndimage.uniform_filter1d(self._total, 21))
            among = np.ix_(kept, kept)
            e, r = (matrix[among] for matrix in self._off_diagonal)
            matrices = e, r + marginal_precision(scaled, kept) - scaled[among]
        ell, data, noise, sky = (
            x[kept] for x in (self.ell, self.data, self.noise, self._sky_fraction)
        )
        return type(self)(ell, data, noise, sky, matrices)

    def _terms(self, dl: Array) -> Array:
        model = dl[self._measured] + self.noise
        u = self._pulls(self._total / model)
        if self._off_diagonal is None:
            return _SHARES @ u**2
        scaled = self._scaled(model)
        return _SHARES @ (u @ scaled) ** 2 / np.diag(scaled)

    def _take(self, data: Array) -> None:
        self.data, self._total = data, data + self.noise

    def _departure(self, dl: Array) -> Array:
        model = dl[self._measured] + self.noise
        return model * normal_excess(self._total / model)

    def _root(self, model: Array) -> Array | None:
        """The Cholesky factor of `_scaled`; None if F is diagonal or not positive."""
        if self._off_diagonal is None:
            return None
        try:
            return np.linalg.cholesky(self._scaled(model))
        except np.linalg.LinAlgError:
            return None

    def _scaled(self, model: Array) -> Array:
        """sqrt(V) F sqrt(V) for one model."""
        assert self._off_diagonal is not None
        (e, r), inverse_sigma = self._off_diagonal, np.sqrt(self._weight) / model
        return np.eye(len(model)) + r + e * np.outer(inverse_sigma, inverse_sigma)

    def _pulls(self, ratio: Array) -> Array:
        """a and b over sqrt(V)."""
        return np.sqrt(self._weight) * np.stack([np.log(ratio), 1 - ratio], axis=-2)

    def _coupled_slope(self, model: Array, ratio: Array) -> Array:
        """The derivative of the off-diagonal terms by ln t."""
        assert self._off_diagonal is not None
        (e, r), root = self._off_diagonal, np.sqrt(self._weight)
        inverse_sigma = (root / model)[..., None, :]
        u = self._pulls(ratio)
        du = root * np.stack([-np.ones_like(ratio), ratio], axis=-2)
        slopes = du * apply(r, u) + inverse_sigma * (du - u) * apply(e, inverse_sigma * u)
        return self._coupled(model, ratio)[2][..., None] * (2 * _SHARES @ slopes)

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
        u = self._pulls(ratio)
        v = u * (root / model)[..., None, :]
        diagonal = self._diagonal(ratio)
        extra = (np.vecdot(apply(r, u), u) + np.vecdot(apply(e, v), v)) @ _SHARES
        used = np.array(diagonal < self._limit)
        for place in map(tuple, np.argwhere(used & (extra < -_SUSPECT_GAIN * diagonal))):
            used[place] = self._root(model[place]) is not None
        return diagonal, np.where(used, extra, 0), used
