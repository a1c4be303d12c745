"""Gaussian band powers: -2 ln L = r' C^-1 r, with r the windowed model less the data."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular

from cobaya_pps.arrays import Array, Matrix, apply, dense
from cobaya_pps.likelihoods.base import CmbLikelihood, Measurement, Nuisance

NO_SPECTRUM = -1


class Bands(CmbLikelihood):
    """Measurements `data` of weighted sums of ``dl``.

    Parameters
    ----------
    windows
        For each row of ``dl`` that is read, the weight of each l from 0 in every band.
    covariance
        A matrix, or the variances if the bands are independent.
    spectra, centres
        For each band, the row that it measures and its multipole. A band of `NO_SPECTRUM` is
        neither drawn nor held out.
    powers
        For each calibration parameter, the power of it by which each row's model is divided.
    templates
        For each additive nuisance parameter, what a unit of it adds to every band.
    surplus
        What `chi2` leaves out because it is no misfit, where the bands only approximate a
        likelihood that is not Gaussian.

    Attributes
    ----------
    values
        Of the nuisance parameters. Until they are `given` they leave the model as it is.
    """

    def __init__(
        self,
        windows: Mapping[int, Matrix],
        data: Array,
        covariance: Array,
        spectra: Array,
        centres: Array,
        powers: Mapping[str, Mapping[int, float]] | None = None,
        templates: Mapping[str, Array] | None = None,
        surplus: float = 0.0,
    ) -> None:
        self.surplus = surplus
        self.windows, self.data, self.covariance = dict(windows), data, covariance
        self.spectra, self.centres, self.powers = spectra, centres, dict(powers or {})
        self.size, self.n_spectra = len(spectra), max(windows) + 1
        self.lmax = max(window.shape[1] for window in windows.values()) - 1
        self._labels = np.where(spectra == NO_SPECTRUM, -1, centres)
        self.ell = np.unique(self._labels[self._labels >= 0])
        self.templates = dict(templates or {})
        self.values: Nuisance = {}
        self._transposed = {row: window.T for row, window in windows.items()}
        if covariance.ndim == 1:
            self._root = sparse.diags_array(np.sqrt(covariance), format="csr")
            self._whitener = sparse.diags_array(covariance**-0.5, format="csr")
        else:
            self._root = np.linalg.cholesky(covariance)
            self._whitener = solve_triangular(self._root, np.eye(self.size), lower=True)

    @classmethod
    def joined(cls, parts: Sequence["Bands"], lmax: int) -> "Bands":
        """Independent `parts` as one, up to `lmax`, with their nuisance parameters held."""
        windows = {}
        for row in {row for part in parts for row in part.windows}:
            blocks = [
                sparse.csr_array(part.windows[row] * np.squeeze(part._factor(row)))
                if row in part.windows
                else sparse.csr_array((part.size, 1))
                for part in parts
            ]
            for block in blocks:
                block.resize(block.shape[0], lmax + 1)
            windows[row] = sparse.vstack(blocks, format="csr")
        data = np.concatenate([part.data - part._added() for part in parts])
        spectra = np.concatenate([part.spectra for part in parts])
        centres = np.concatenate([part.centres for part in parts])
        covariance = block_diag(*(dense(part._root @ part._root.T) for part in parts))
        surplus = sum(part.surplus for part in parts)
        return cls(windows, data, covariance, spectra, centres, surplus=surplus)

    def given(self, values: Nuisance) -> Self:
        if not (self.powers or self.templates):
            return self
        other = copy.copy(self)
        other.values = {**self.values, **values}
        return other

    def only(self, kept: Array) -> Self:
        """The bands marked `kept`."""
        index = np.flatnonzero(kept)
        own = (index,) if self.covariance.ndim == 1 else np.ix_(index, index)
        windows = {row: _trimmed(window[index]) for row, window in self.windows.items()}
        return type(self)(
            {row: window for row, window in windows.items() if window.shape[1]},
            self.data[..., index],
            self.covariance[own],
            self.spectra[index],
            self.centres[index],
            self.powers,
            {name: template[index] for name, template in self.templates.items()},
            self.surplus,
        ).given(self.values)

    def model(self, dl: Array) -> Array:
        """What each band would measure."""
        return self._windowed(dl) + self._added()

    def chi2(self, dl: Array) -> Array:
        white = apply(self._whitener, self.model(dl) - self.data)
        total = np.vecdot(white, white) - self.surplus
        return np.where(np.isnan(total), np.inf, total)[()]

    def gradient(self, dl: Array) -> Array:
        weights, result = 2 * self._weighted(self.model(dl) - self.data), np.zeros_like(dl)
        for row, window in self._transposed.items():
            result[..., row, : window.shape[0]] = apply(window, weights * self._factor(row))
        return result

    def nuisance_gradient(self, dl: Array) -> Nuisance:
        if not (rates := self._rates(dl)):
            return {}
        weights = 2 * self._weighted(self.model(dl) - self.data)
        return {name: np.vecdot(weights, rate) for name, rate in rates.items()}

    def shifts(self, dl: Array, changes: Array, rates: Nuisance) -> Array:
        """The change in `model`, to first order, for the arguments of `whiten_with`."""
        own = self._rates(dl) if rates else {}
        moved = (np.multiply.outer(rates[name], own[name]) for name in own if name in rates)
        return sum(moved, self._windowed(changes))

    def whiten(self, dl: Array, changes: Array) -> Array:
        return self.whiten_with(dl, changes, {})

    def whiten_with(self, dl: Array, changes: Array, rates: Nuisance) -> Array:
        return apply(self._whitener, self.shifts(dl, changes, rates))

    def residuals(self, dl: Array) -> Array:
        return apply(self._whitener, self.data - self.model(dl))

    def measurements(self, dl: Array) -> list[Measurement]:
        """Each band is moved to its centre: it lies as far from `dl` there as from its model."""
        variance = self.covariance if self.covariance.ndim == 1 else np.diag(self.covariance)
        excess, result = self.data - self.model(dl), []
        for row in np.unique(self.spectra[self.spectra != NO_SPECTRUM]).tolist():
            own = np.flatnonzero(self.spectra == row)
            own = own[np.argsort(self.centres[own])]
            ell, norm = self.centres[own], self.windows[row][own].sum(axis=1)
            values = dl[row, ell] + excess[..., own] / norm
            result.append(Measurement(row, ell, values, variance[own] / norm**2))
        return result

    def marginal(self, without: Array) -> Self:
        kept = ~np.isin(self._labels, without)
        return self if kept.all() else self.only(kept)

    @property
    def parities(self) -> Array:
        """The bands of each spectrum alternate, whatever their width."""
        result = np.zeros(self.lmax + 1, dtype=int)
        for row in np.unique(self.spectra[self._labels >= 0])[::-1]:
            own = np.unique(self._labels[self.spectra == row])
            result[own] = (np.arange(len(own)) + own[0]) % 2
        return result[self.ell]

    def is_within(self, ell: Array) -> bool:
        return bool(np.isin(self._labels, ell).all())

    def directions(self, dl: Array) -> tuple[Array, Matrix, Array]:
        own = np.flatnonzero(self._labels >= 0)
        pulls = self._weighted(self.model(dl) - self.data)
        return self._labels[own], sparse.csr_array(self._whitener.T)[own], pulls[own]

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        noise = apply(self._root, rng.standard_normal((count, self.size)))
        return self.with_data(self.model(dl) + noise)

    def select(self, index: Array | int) -> Self:
        return self if self.data.ndim == 1 else self.with_data(self.data[index])

    def replaced(self, values: Array) -> Self:
        """A band keeps its datum unless `values` cover the whole of its window."""
        missing = np.isnan(values).astype(float)
        reached = sum(
            abs(window) @ missing[row, : window.shape[1]] for row, window in self.windows.items()
        )
        given = self.model(np.nan_to_num(values, nan=1))
        return self.with_data(np.where(reached, self.data, given), self.surplus * np.any(reached))

    def with_data(self, data: Array, surplus: float = 0.0) -> Self:
        """The same likelihood of other data, which may be a batch."""
        other = copy.copy(self)
        other.data, other.surplus = data, surplus
        return other

    def _share(self, dl: Array, row: int) -> Array:
        """What one row of `dl` adds to `model`."""
        window = self.windows[row]
        return self._factor(row) * apply(window, dl[..., row, : window.shape[1]])

    def _windowed(self, dl: Array) -> Array:
        first, *rest = (self._share(dl, row) for row in self.windows)
        return sum(rest, first)

    def _added(self) -> Array | float:
        own = self.templates.items()
        return sum(np.multiply.outer(self.values.get(name, 0), shape) for name, shape in own)

    def _rates(self, dl: Array) -> dict[str, Array]:
        """The derivative of `model` by each nuisance parameter."""
        shares = {row: self._share(dl, row) for row in self.windows if self.powers}
        return self.templates | {
            name: -sum(powers.get(row, 0) * shares[row] for row in shares) / self._gain(name)
            for name, powers in self.powers.items()
        }

    def _weighted(self, excess: Array) -> Array:
        return apply(self._whitener.T, apply(self._whitener, excess))

    def _gain(self, name: str) -> Array:
        """A calibration parameter, with an axis for the bands; NaN unless it is positive."""
        value = np.asarray(self.values.get(name, 1.0))[..., None]
        return np.where(value > 0, value, np.nan)

    def _factor(self, row: int) -> Array | float:
        own = self.powers.items()
        return math.prod(self._gain(name) ** -powers[row] for name, powers in own if row in powers)


def band_centres(windows: Matrix) -> Array:
    """For each of `windows`, the multipole nearest to its mean."""
    weights = abs(windows)
    means = weights @ np.arange(windows.shape[1]) / weights.sum(axis=1)
    return (means + 0.499999).astype(int)  # Rounding errors must not part bands with equal edges.


def _trimmed(window: Matrix) -> Matrix:
    """Without the highest multipoles, if they have no weight."""
    return window[:, : np.flatnonzero(abs(window).sum(axis=0)).max(initial=-1) + 1]
