"""How the non-linear correction of the lensing potential responds to P(k).

A kernel holds the correction of the reference spectrum. What is left, the logarithm of the true
potential over the kernel's, is a smooth function of the mean of P in a few broad bands. A Gaussian
process interpolates it between runs of CAMB. Wherever its error is too large, CAMB runs at that
very spectrum and the result joins the others, so a chain soon needs no more runs.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg.blas import dtrmv

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.boltzmann import runs
from cobaya_pps.boltzmann.library import CosmologyError, with_this_camb
from cobaya_pps.parallel import run_apart
from cobaya_pps.response.projection import basis_on_grid
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis
from cobaya_pps.spectrum.table import without_ringing

# The correction cannot see detail finer than this grid, and HMcode may fail on it.
_K = np.geomspace(1e-4, 100, 461)
_REFERENCE = runs.reference_power(_K)
_CENTRES = np.log([0.012, 0.025, 0.05, 0.08, 0.13, 0.19, 0.27, 0.38, 0.55, 0.85, 1.4, 2.2, 3.5, 9])
_SHAPES = np.exp(-(((np.log(_K) - _CENTRES[:, None]) / np.gradient(_CENTRES)[:, None]) ** 2))
# The models extrapolate P by its slope near k = 5. Spectra are all but flat there, with or without
# a tilt, and so must the changes be from which the response is first learnt.
_TAIL = np.maximum(np.log(_K) - CMB_RANGE[1], 0)
_SEEDS = np.vstack([np.where(_TAIL, _SHAPES[:, [np.argmax(_TAIL > 0)]], _SHAPES)[:-1], _TAIL / 5])
_WINDOWS = _SHAPES / _SHAPES.sum(axis=1, keepdims=True) / _REFERENCE
# This much of the reference is added to the bands and to both potentials before any logarithm, so
# that all stays smooth where P goes to zero.
_CUSHION = 0.3
# CAMB is given no less than this much of the reference, and the rest acts as it does in the kernel.
_FLOOR = 0.03
# HMcode fails now and then beyond a steep drop in P, where it works for spectra on either side.
# A forecast with an error below this then takes its place.
_GOOD_ENOUGH = 0.05

_LENGTH, _SIZE, _SLOPE = 8.0, 1.0, 0.3  # Of the process.
# The logarithm's standard error where it is largest, which is far above the data's multipoles.
_TOLERANCES = (3e-4, 4e-3)
_MOST_RUNS = 1500
_REACH = 0.1  # How far the potential of the reference spectrum may move before a new cosmology.
_MOST_ANCHORS = 4


def table_rows(basis: Basis) -> Matrix:
    """The matrix from the nodes of `basis` to the table of P that the correction reads."""
    return basis_on_grid(basis, _K)


def band_rows(basis: Basis) -> Array:
    """The matrix from the nodes to the mean, in each band, of P over the reference spectrum."""
    return _WINDOWS @ table_rows(basis)


def _point(bands: Array) -> Array:
    return np.log(np.maximum(bands + _CUSHION, _CUSHION / 10) / (1 + _CUSHION))


def _tolerance(point: Array) -> float:
    """Near the reference, where a power law lies, accuracy is cheap."""
    return min(max(4e-3 * math.sqrt(point.dot(point)), _TOLERANCES[0]), _TOLERANCES[1])


def _noise(point: Array) -> float:
    """CAMB's own, and what the bands cannot explain, which grows away from the reference."""
    return 1e-4 + 1e-3 * min(math.sqrt(point.dot(point)), 4) ** 1.5 / 2


class Anchor:
    """The correction at the cosmology of `args`, for a few multipoles: see `interpolation`.

    Attributes
    ----------
    runs
        How many spectra CAMB has computed it for.
    """

    def __init__(self, args: Mapping[str, Any]) -> None:
        self._weights = partial(run_apart, with_this_camb(runs.potential_weights), args, _K)
        known, self._reference = self._weights(without_ringing(_REFERENCE))
        self._cushion = _CUSHION * self._reference @ _REFERENCE
        spline = CubicSpline(np.log(known), np.eye(len(known)))
        self._matrices = cache(lambda ell: spline(np.log(np.frombuffer(ell))))
        self._points, self._values = np.zeros((1, len(_CENTRES))), np.zeros((1, len(known)))
        self._inverse = np.array([[1 / _SIZE]])
        self.runs = 1
        for change in (-0.1, 0.1, *(0.2 * _SEEDS), *(-0.2 * _SEEDS)):
            self._learn(_REFERENCE * np.exp(change))

    def __call__(self, bands: Array, table: Callable[[], Array] | None) -> Array:
        """The logarithm for these `bands`. Given their table of P, CAMB may run."""
        point = _point(bands)
        similar = self._covariance(point)
        known = dtrmv(self._inverse.T, similar, trans=1)
        variance = _SIZE**2 + _SLOPE**2 * point.dot(point) - known.dot(known)
        if table and variance > max(_tolerance(point) ** 2 / self._excess, 4 * _noise(point) ** 2):
            try:
                return self._learn(table())
            except CosmologyError:
                if variance > _GOOD_ENOUGH**2:
                    raise
                self._keep(point, forecast := similar @ self._amounts)
                return forecast
        return similar @ self._amounts

    def interpolation(self, ell: Array) -> Array:
        """The matrix that takes the results of the other methods to the multipoles `ell`."""
        return self._matrices(ell.astype(float).tobytes())

    def cushion(self, ell: Array) -> Array:
        """What must be added to a potential at `ell` while it is multiplied."""
        return np.exp(self.interpolation(ell) @ np.log(self._cushion))

    def uniform(self, ln_factor: float) -> Array:
        """The logarithm for the reference spectrum times a factor near 1."""
        return self._covariance(_point(np.full(len(_CENTRES), np.exp(ln_factor)))) @ self._amounts

    def slopes(self, bands: Array) -> Array:
        """The derivatives of the logarithm, with a column for each of `bands`."""
        offsets = self._points - _point(bands)
        r = np.sqrt(np.vecdot(offsets, offsets) * (5 / _LENGTH**2))
        fall = _SIZE**2 * 5 / (3 * _LENGTH**2) * (1 + r) * np.exp(-r)
        by_point = self._amounts.T @ (fall[:, None] * offsets + _SLOPE**2 * self._points)
        return by_point * (bands > -0.9 * _CUSHION) / np.maximum(bands + _CUSHION, _CUSHION / 10)

    def _covariance(self, point: Array) -> Array:
        """With each known point: a linear trend, and a Matern function of order 5/2."""
        offsets = self._points - point
        r = np.sqrt(np.vecdot(offsets, offsets) * (5 / _LENGTH**2))
        return _SIZE**2 * (1 + r * (1 + r / 3)) * np.exp(-r) + _SLOPE**2 * (self._points @ point)

    def _learn(self, power: Array) -> Array:
        """CAMB's own logarithm for the table `power`."""
        self.runs += 1
        floored = np.maximum(power, _FLOOR * _REFERENCE)
        weights, held = self._weights(without_ringing(floored))[1], self._reference @ power
        true = weights @ floored - self._reference @ (floored - power)
        with np.errstate(all="ignore"):
            values = np.log((true + self._cushion) / (held + self._cushion))
        if not np.isfinite(values).all():
            raise CosmologyError("CAMB's non-linear correction is not finite.")
        self._keep(_point(_WINDOWS @ power), values)
        return values

    def _keep(self, point: Array, values: Array) -> None:
        if len(self._points) >= _MOST_RUNS:
            return
        known = self._inverse @ self._covariance(point)
        own = _SIZE**2 + _SLOPE**2 * point.dot(point) + _noise(point) ** 2
        row = np.append(-known @ self._inverse, 1) / np.sqrt(own - known.dot(known))
        self._inverse = np.vstack([np.pad(self._inverse, ((0, 0), (0, 1))), row])
        self._points = np.vstack([self._points, point])
        self._values = np.vstack([self._values, values])
        whitened = self._inverse @ self._values
        self._amounts = self._inverse.T @ whitened
        # Each run tests the error that was forecast for it, and the forecasts are scaled so.
        self._excess = (10 + np.sum(whitened**2, axis=0).max()) / (10 + len(whitened))


class Anchors:
    """The correction at any cosmology, from that at one nearby."""

    def __init__(self) -> None:
        self._anchors: list[tuple[Array, Anchor]] = []

    def near(self, levels: Array, args: Callable[[], Mapping[str, Any]]) -> tuple[Array, Anchor]:
        """An anchor for the cosmology of `args`, with the `Extras.levels` of its own."""
        for own, anchor in self._anchors:
            if np.abs(levels - own).max() < _REACH:
                return own, anchor
        self._anchors = [(levels, Anchor(args())), *self._anchors[: _MOST_ANCHORS - 1]]
        return self._anchors[0]
