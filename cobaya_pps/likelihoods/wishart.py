"""The exact likelihood of Gaussian skies: chi-squared for one field, Wishart for two.

With C the model and S the measured spectra, each with the noise added, and n modes at each l:

    -2 ln L = sum over l of n [tr(S/C) - ln det(S/C) - number of fields]

The determinant is what normalises it. The constant, a function of the data alone, makes a
perfect fit score zero.
"""

from typing import Self

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import EE, TE, TT, Array, Matrix
from cobaya_pps.likelihoods.base import Measurement, PerMultipole, normal_excess


class _Uncoupled(PerMultipole):
    """Its multipoles are independent, so one change can probe them all."""

    def _signals(self, dl: Array, places: Array) -> Matrix:
        count = self.n_spectra
        changes = np.eye(count, len(dl))[..., None] * np.ones(dl.shape[1])
        effects = self.whiten(dl, changes).reshape(count, count, -1)
        blocks = [[sparse.diags_array(one) for one in row] for row in effects]
        return sparse.block_array(blocks, format="csr")


class ExactTemperature(_Uncoupled):
    """TT alone. `data` (without the noise), `noise` and `modes` hold one value for each `ell`."""

    n_spectra = 1

    def __init__(self, ell: Array, data: Array, noise: Array, modes: Array) -> None:
        self.noise, self.modes = noise, modes
        super().__init__(ell, data, TT)

    def chi2(self, dl: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            value = self._terms(dl).sum(axis=-1)
        return np.where(np.isnan(value), np.inf, value)[()]

    def gradient(self, dl: Array) -> Array:
        model = self._model(dl)
        result = np.zeros_like(dl)
        result[self._measured] = self.modes * (model - self._total) / model**2
        return result

    def whiten(self, dl: Array, changes: Array) -> Array:
        return changes[self._measured] / np.sqrt(self._variance(dl))

    def measurements(self, dl: Array) -> list[Measurement]:
        return [Measurement(TT, self.ell, self.data, self._variance(dl))]

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        ratio = rng.chisquare(self.modes, (count, self.size)) / self.modes
        return self.with_data(self._model(dl) * ratio - self.noise)

    def _only(self, kept: Array) -> Self:
        return type(self)(self.ell[kept], self.data[kept], self.noise[kept], self.modes[kept])

    def _terms(self, dl: Array) -> Array:
        ratio = self._total / self._model(dl)
        return (ratio - np.log(ratio) - 1) * self.modes

    def _take(self, data: Array) -> None:
        self.data, self._total = data, data + self.noise

    def _departure(self, dl: Array) -> Array:
        model = self._model(dl)
        return model * normal_excess(self._total / model)

    def _model(self, dl: Array) -> Array:
        return dl[self._measured] + self.noise

    def _variance(self, dl: Array) -> Array:
        return 2 * self._model(dl) ** 2 / self.modes


class ExactPolarised(_Uncoupled):
    """TT, TE and EE. `data` (without the noise) and `noise` have shape ``(3, len(ell))``."""

    n_spectra = 3

    def __init__(self, ell: Array, data: Array, noise: Array, modes: Array) -> None:
        self.noise, self.modes = noise, modes
        super().__init__(ell, data, slice(3))

    def chi2(self, dl: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            value = self._terms(dl).sum(axis=-1)
        negative = (dl[..., TT, self._index] + self.noise[TT]).min(axis=-1) <= 0
        return np.where(np.isnan(value) | negative, np.inf, value)[()]

    def gradient(self, dl: Array) -> Array:
        """n C^-1 (C - S) C^-1, with TE counted twice as it stands twice in the matrix."""
        model = self._model(dl)
        (tt, te, ee), (x, y, z) = _rows(model), _rows(model - self._total)
        factor = self.modes / (tt * ee - te * te) ** 2
        result = np.zeros_like(dl)
        result[..., TT, self._index] = factor * (ee * ee * x - 2 * ee * te * y + te * te * z)
        result[..., EE, self._index] = factor * (te * te * x - 2 * tt * te * y + tt * tt * z)
        cross = (tt * ee + te * te) * y - te * (ee * x + tt * z)
        result[..., TE, self._index] = 2 * factor * cross
        return result

    def whiten(self, dl: Array, changes: Array) -> Array:
        """The change in T, in T times E', and in E', where E' is E less the part that follows T."""
        (tt, te, ee), (x, y, z) = _rows(self._model(dl)), _rows(changes[self._measured])
        follows, rest, root = te / tt, ee - te * te / tt, np.sqrt(self.modes / 2)
        cross = y - follows * x
        parts = [
            x * (root / tt),
            cross * (root * np.sqrt(2 / (tt * rest))),
            (z - follows * (y + cross)) * (root / rest),
        ]
        return np.concatenate(parts, axis=-1)

    def measurements(self, dl: Array) -> list[Measurement]:
        tt, te, ee = self._model(dl)
        variances = {TT: 2 * tt * tt, TE: tt * ee + te * te, EE: 2 * ee * ee}
        return [
            Measurement(row, self.ell, self.data[..., row, :], variance / self.modes)
            for row, variance in variances.items()
        ]

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        return self.with_data(draw_wishart(self._model(dl), self.modes, rng, (count,)) - self.noise)

    def _only(self, kept: Array) -> Self:
        return type(self)(self.ell[kept], self.data[:, kept], self.noise[:, kept], self.modes[kept])

    def _terms(self, dl: Array) -> Array:
        trace, determinant = self._invariants(self._model(dl))
        return (trace - np.log(determinant) - 2) * self.modes

    def _take(self, data: Array) -> None:
        self.data, self._total = data, data + self.noise
        self._rows = tt, te, ee = _rows(self._total)
        self._determinant = tt * ee - te * te

    def _departure(self, dl: Array) -> Array:
        """`normal_excess` of S/C, times C. A function of a 2 x 2 matrix is linear in the matrix."""
        model = self._model(dl)
        trace, determinant = self._invariants(model)
        high = trace / 2 + np.sqrt(np.maximum(trace * trace / 4 - determinant, 1e-8))
        low = determinant / high
        excess = normal_excess(high)
        slope = (excess - normal_excess(low)) / (high - low)
        return (excess - slope * high)[..., None, :] * model + slope[..., None, :] * self._total

    def _invariants(self, model: Array) -> tuple[Array, Array]:
        """The trace and the determinant of S/C."""
        (tt, te, ee), (s_tt, s_te, s_ee) = _rows(model), self._rows
        determinant = tt * ee - te * te
        trace = (ee * s_tt + tt * s_ee - 2 * te * s_te) / determinant
        return trace, self._determinant / determinant

    def _model(self, dl: Array) -> Array:
        return dl[self._measured] + self.noise


def draw_wishart(
    mean: Array, modes: Array, rng: np.random.Generator, batch: tuple[int, ...]
) -> Array:
    """TT, TE and EE about `mean`, by Bartlett's construction, which allows fractional `modes`."""
    tt, te, ee = mean
    shape = (*batch, len(modes))
    along = np.sqrt(rng.chisquare(modes, shape))
    # The part of E that follows T, and the part that is independent of it.
    independent = np.sqrt(ee - te * te / tt)
    parallel = te / np.sqrt(tt) * along + independent * rng.standard_normal(shape)
    across = independent**2 * 2 * rng.gamma(np.maximum(modes - 1, 0) / 2, size=shape)
    sums = [tt * along**2, np.sqrt(tt) * along * parallel, parallel**2 + across]
    return np.stack(sums, axis=-2) / modes


def _rows(spectra: Array) -> tuple[Array, Array, Array]:
    return spectra[..., TT, :], spectra[..., TE, :], spectra[..., EE, :]
