"""How the non-linear correction of the lensing potential responds to P(k).

A kernel holds the correction of the reference spectrum. What is left, the logarithm of the true
potential over the kernel's, is a smooth function of the mean of P in a few broad bands. A Gaussian
process interpolates it between runs of CAMB. Wherever its error is too large, CAMB runs at that
very spectrum. Only `HalofitSurrogate.refined` learns from a run, so no result depends on the last.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.boltzmann import cache, runs
from cobaya_pps.boltzmann.library import CosmologyError, with_this_camb
from cobaya_pps.parallel import run_apart
from cobaya_pps.response.projection import basis_on_grid
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis
from cobaya_pps.spectrum.table import without_ringing

FAILURE = "CAMB's non-linear correction fails for this spectrum."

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
_TOWARDS_REFERENCE = (0, 0.1, 0.35)

_LENGTH, _SIZE, _SLOPE = 8.0, 1.0, 0.3  # Of the process.
# The logarithm's standard error where it is largest, which is far above the data's multipoles.
_TOLERANCES = (3e-4, 4e-3)
_MOST_RUNS = 1500
_REACH = 0.1  # How far the cosmology may move ln of the reference spectrum's potential.


def table_rows(basis: Basis) -> Matrix:
    """The matrix from the coefficients of `basis` to the table of P that the correction reads."""
    return basis_on_grid(basis, _K)


def band_rows(basis: Basis) -> Array:
    """The matrix from the coefficients to each band's mean of P over the reference spectrum."""
    return _WINDOWS @ table_rows(basis)


def _point(bands: Array) -> Array:
    return np.log(np.maximum(bands + _CUSHION, _CUSHION / 10) / (1 + _CUSHION))


def _noise(point: Array) -> Array:
    """CAMB's own, and what the bands cannot explain, which grows away from the reference."""
    return 1e-4 + 5e-4 * np.minimum(np.linalg.norm(point, axis=-1), 4) ** 1.5


class Halofit:
    """CAMB's own correction at the cosmology of `args`, for a few multipoles.

    With a `folder`, the runs that are asked to be kept are kept there.
    """

    def __init__(self, args: Mapping[str, Any], folder: Path | None = None) -> None:
        self._args, self.folder, self._grids = dict(args), folder, dict[bytes, Any]()
        found = self._kept(_REFERENCE, {"ell", "weights"}, lambda: self._run(_REFERENCE))
        self._ell, self._reference = found["ell"], found["weights"]
        self._cushion = _CUSHION * self._reference @ _REFERENCE

    def __call__(self, power: Array, keep: bool = False) -> Array:
        """The logarithm for the table `power`; NaN if CAMB fails on it."""
        if not keep:
            return self._logarithm(power)
        return self._kept(power, {"values"}, lambda: {"values": self._logarithm(power)})["values"]

    def on(self, ell: Array) -> tuple[Array, Array]:
        """The matrix that takes a logarithm to the multipoles `ell`, and the cushion there."""
        if (key := ell.tobytes()) not in self._grids:
            matrix = CubicSpline(np.log(self._ell), np.eye(len(self._ell)))(np.log(ell))
            self._grids[key] = matrix, np.exp(matrix @ np.log(self._cushion))
        return self._grids[key]

    def _logarithm(self, power: Array) -> Array:
        floored = np.maximum(power, _FLOOR * _REFERENCE)
        try:
            true = self._run(floored)["weights"] @ floored - self._reference @ (floored - power)
        except CosmologyError:
            return np.full(len(self._ell), np.nan)
        with np.errstate(all="ignore"):
            values = np.log((true + self._cushion) / (self._reference @ power + self._cushion))
        return values if np.isfinite(values).all() else values * np.nan

    def _run(self, power: Array) -> dict[str, Array]:
        job = with_this_camb(runs.potential_weights)
        ell, weights = run_apart(job, self._args, _K, without_ringing(power))
        return {"ell": ell, "weights": weights}

    def _kept(self, power: Array, names: set[str], compute: Callable[[], Any]) -> dict[str, Array]:
        # Every digit counts, or a run could be taken for a different one that came before it.
        name = self.folder and cache.digest([self._args, sorted(names), power.tobytes().hex()])
        return cache.kept(self.folder and self.folder / f"halofit-{name}.npz", names, compute)


@dataclass(frozen=True)
class HalofitSurrogate:
    """A Gaussian process through runs of `halofit`, as a function of P in the bands.

    Attributes
    ----------
    levels
        The `Extras.levels` of its cosmology.
    points, values, inverse
        Of each run, and the inverse of the Cholesky factor of their covariance.
    allowed
        An error in the logarithm that the data cannot see, if one is known.
    """

    halofit: Halofit
    levels: Array
    points: Array
    values: Array
    inverse: Array
    allowed: float = 0.0

    @classmethod
    def of(cls, halofit: Halofit, levels: Array) -> "HalofitSurrogate":
        """From runs about the reference spectrum."""
        changes = [-0.1, 0.1, -0.4, 0.4, *(0.2 * _SEEDS), *(-0.2 * _SEEDS)]
        tables = [_REFERENCE * np.exp(change) for change in changes]
        found = [halofit(table, keep=True) for table in tables]
        if np.isnan(found[:2]).any():
            raise CosmologyError(FAILURE)
        origin = np.zeros((1, len(_CENTRES))), 0 * found[0][None], np.array([[1 / _SIZE]])
        result = cls(halofit, levels, *origin)
        for table, values in zip(tables, found, strict=True):
            result = result._with(_WINDOWS @ table, values)
        return result

    def __call__(self, bands: Array) -> Array:
        """The logarithm, for a batch."""
        return self._covariance(_point(bands)) @ self._fit[0]

    def uniform(self, gain: Array) -> Array:
        """The logarithm for the reference spectrum times each of `gain`."""
        return self(np.repeat(gain, len(_CENTRES), axis=-1))

    def slopes(self, bands: Array) -> Array:
        """The derivatives of the logarithm, with a column for each of `bands`."""
        offsets = self.points - _point(bands)[..., None, :]
        r = np.sqrt(np.vecdot(offsets, offsets) * (5 / _LENGTH**2))
        fall = _SIZE**2 * 5 / (3 * _LENGTH**2) * (1 + r) * np.exp(-r)
        by_point = self._fit[0].T @ (fall[..., None] * offsets + _SLOPE**2 * self.points)
        rates = (bands > -0.9 * _CUSHION) / np.maximum(bands + _CUSHION, _CUSHION / 10)
        return by_point * rates[..., None, :]

    def reaches(self, levels: Array) -> Array:
        """Whether a cosmology of these `levels` is near enough to its own."""
        reach = _REACH * max(self.allowed / _TOLERANCES[1], 1)
        return np.abs(levels - self.levels).max(axis=-1) < reach

    def holds(self, bands: Array) -> Array:
        """Whether its error is small enough. Near the reference, accuracy is cheap."""
        point = _point(bands)
        tolerance = np.clip(4e-3 * np.linalg.norm(point, axis=-1), *_TOLERANCES)
        limit = np.maximum(tolerance, self.allowed) ** 2 / self._fit[1]
        return self._variance(point) <= np.maximum(limit, 4 * _noise(point) ** 2)

    def computed(self, power: Array, keep: bool = False) -> Array:
        """CAMB's logarithm for the table `power`; NaN if it fails there and nearby too.

        Where it fails, a fair forecast stands in, or else one from the nearest spectrum that works.
        """
        bands = _WINDOWS @ power
        for share in _TOWARDS_REFERENCE:
            near = power + share * (_REFERENCE - power)
            if not np.isnan((values := self.halofit(near, keep))[0]):
                return values + self(bands) - self(_WINDOWS @ near) if share else values
            if self._variance(_point(bands)) <= _GOOD_ENOUGH**2:
                return self(bands)
        return values

    def refined(self, tables: Array) -> "HalofitSurrogate":
        """With a run for each of `tables`, in turn, at which it does not yet hold."""
        result = self
        for table in tables[~self.holds(tables @ _WINDOWS.T)]:
            if len(result.points) < _MOST_RUNS and not result.holds(bands := _WINDOWS @ table):
                result = result._with(bands, result.computed(table, keep=True))
        return result

    @cached_property
    def _fit(self) -> tuple[Array, float]:
        """The weight of each run, and by how much their errors have exceeded those forecast."""
        whitened = self.inverse @ self.values
        excess = (10 + np.sum(whitened**2, axis=0).max()) / (10 + len(whitened))
        return self.inverse.T @ whitened, excess

    def _covariance(self, point: Array) -> Array:
        """With each known point: a linear trend, and a Matern function of order 5/2."""
        offsets = self.points - point[..., None, :]
        r = np.sqrt(np.vecdot(offsets, offsets) * (5 / _LENGTH**2))
        return _SIZE**2 * (1 + r * (1 + r / 3)) * np.exp(-r) + _SLOPE**2 * (point @ self.points.T)

    def _variance(self, point: Array) -> Array:
        known = self._covariance(point) @ self.inverse.T
        return _SIZE**2 + _SLOPE**2 * np.vecdot(point, point) - np.vecdot(known, known)

    def _with(self, bands: Array, values: Array) -> "HalofitSurrogate":
        if np.isnan(values[0]):
            return self
        known = self.inverse @ self._covariance(point := _point(bands))
        row = np.append(-known @ self.inverse, 1)
        row /= np.sqrt(self._variance(point) + _noise(point) ** 2)
        inverse = np.vstack([np.pad(self.inverse, ((0, 0), (0, 1))), row])
        points, values = np.vstack([self.points, point]), np.vstack([self.values, values])
        return replace(self, points=points, values=values, inverse=inverse)
