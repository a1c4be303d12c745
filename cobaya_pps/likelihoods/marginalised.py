"""A likelihood with further parameters, in which the spectra are linear, fitted to every model.

For a Gaussian that is the same as marginalising over them, and it only widens the covariance.
"""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dormqr

from cobaya_pps.arrays import Array, Matrix, dense
from cobaya_pps.likelihoods.bands import Bands
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement, Nuisance, leaves

_MOST_STEPS = 40


class Marginalised(CmbLikelihood):
    """`inner` at ``dl + a @ slopes``, times the prior exp(-|root a - target|^2 / 2), at the best a.

    Its nuisance parameters are then ``nuisance + a @ rates``. `root` is square. The curvature in a
    is taken at the model `reference`.

    Attributes
    ----------
    covariance
        Of a, for a given ``dl``.
    """

    def __init__(
        self,
        inner: CmbLikelihood,
        reference: Array,
        slopes: Array,
        root: Array,
        target: Array,
        nuisance: Nuisance,
        rates: Nuisance,
    ) -> None:
        self.inner, self._reference, self._slopes = inner.given(nuisance), reference, slopes
        self._root, self._target, self._nuisance, self._rates = root, target, nuisance, rates
        self.ell, self.lmax, self.size = inner.ell, inner.lmax, inner.size
        self.n_spectra = inner.n_spectra
        design = np.vstack([root, self.inner.whiten_with(reference, slopes, rates).T])
        self._reflections, upper = qr(design, mode="raw")
        self.covariance = (inverse := np.linalg.inv(upper)) @ inverse.T

    def simplest(self) -> CmbLikelihood:
        """If all of `inner` is band powers, the same likelihood as quicker band powers."""
        parts = leaves(self.inner)
        bands = [part for part in parts if isinstance(part, Bands)]
        if len(bands) < len(parts):
            return self
        whole = Bands.joined(bands, self._reference.shape[-1] - 1)
        shifts = np.hstack(
            [part.shifts(self._reference, self._slopes, self._rates) for part in bands]
        )
        modes = np.linalg.solve(self._root.T, shifts)
        data, covariance = whole.data - self._target @ modes, whole.covariance + modes.T @ modes
        labels = whole.spectra, whole.centres
        return Bands(whole.windows, data, covariance, *labels, surplus=whole.surplus)

    def best(self, dl: Array) -> tuple[Array, Array, CmbLikelihood]:
        """For each model the best a, and the model and `inner` as that moves them."""
        flat, moved, inner = self._slopes.reshape(len(self._slopes), -1), dl, self.inner
        a, share = np.zeros(len(flat)), np.ones(1)
        with np.errstate(all="ignore"):
            last = np.array(np.inf)
            for _ in range(_MOST_STEPS):
                slope = inner.gradient(moved)
                slope = slope.reshape(*slope.shape[:-2], -1) @ flat.T / 2
                for name, pull in inner.nuisance_gradient(moved).items():
                    slope += np.multiply.outer(pull, self._rates[name]) / 2
                slope = np.nan_to_num(slope + (a @ self._root.T - self._target) @ self._root)
                step = slope @ self.covariance
                if (promise := np.vecdot(step, slope)[..., None]).max() < 1e-11:
                    break
                # The true curvature may be over twice this one, and the steps then overshoot.
                share, last = np.where(promise > last, share / 2, share), promise
                a = a - share * step
                moved = dl + np.tensordot(a, self._slopes, 1)
                values = self._nuisance.items()
                inner = inner.given({name: x + a @ self._rates[name] for name, x in values})
        return a, moved, inner

    def chi2(self, dl: Array) -> Array:
        dl = self._for_each_sky(dl)
        a, moved, inner = self.best(dl)
        prior = a @ self._root.T - self._target
        total = inner.chi2(moved) + np.vecdot(prior, prior)
        return np.where(np.isnan(total), np.inf, total)[()]

    def gradient(self, dl: Array) -> Array:
        _, moved, inner = self.best(self._for_each_sky(dl))
        return inner.gradient(moved)

    def whiten(self, dl: Array, changes: Array) -> Array:
        return self._project(np.zeros(len(self._root)), self.inner.whiten(dl, changes))

    def residuals(self, dl: Array) -> Array:
        a, moved, inner = self.best(self._for_each_sky(dl))
        return self._project(self._target - a @ self._root.T, inner.residuals(moved))

    def measurements(self, dl: Array) -> list[Measurement]:
        """Less what the best a explains."""
        _, moved, inner = self.best(dl)
        return [
            replace(one, data=one.data - (moved - dl)[one.spectrum, one.ell])
            for one in inner.measurements(moved)
        ]

    def marginal(self, without: Array) -> Self:
        rest = self.inner.marginal(without)
        linear = self._reference, self._slopes, self._root, self._target
        return type(self)(rest, *linear, self._nuisance, self._rates)

    @property
    def parities(self) -> Array:
        return self.inner.parities

    def directions(self, dl: Array) -> tuple[Array, Matrix, Array]:
        _, moved, inner = self.best(dl)
        labels, signals, pulls = inner.directions(moved)
        return labels, self._project(np.zeros(len(self._root)), dense(signals)), pulls

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        skies = self.inner.mocks(dl, rng, count)
        return self._with(skies, rng.standard_normal((count, len(self._root))))

    def select(self, index: Array | int) -> Self:
        target = self._target if self._target.ndim == 1 else self._target[index]
        return self._with(self.inner.select(index), target)

    def replaced(self, values: Array) -> Self:
        """If no datum is kept, the prior too is centred on `values`."""
        target = self._target * np.isnan(values).any()
        return self._with(self.inner.replaced(values), target)

    def _with(self, inner: CmbLikelihood, target: Array) -> Self:
        other = copy.copy(self)
        other.inner, other._target = inner, target
        return other

    def _for_each_sky(self, dl: Array) -> Array:
        batch = np.broadcast_shapes(dl.shape[:-2], self._target.shape[:-1])
        return np.broadcast_to(dl, (*batch, *dl.shape[-2:]))

    def _project(self, of_prior: Array, of_data: Array) -> Array:
        """The `size` components of a whitened vector that a cannot take up."""
        batch, count = of_data.shape[:-1], len(self._root)
        whole = np.concatenate([np.broadcast_to(of_prior, (*batch, count)), of_data], axis=-1)
        columns = whole.reshape(-1, whole.shape[-1]).T
        turned = dormqr("L", "T", *self._reflections, columns, 64 * max(columns.shape[1], 1))[0]
        return turned[count:].T.reshape(of_data.shape)
