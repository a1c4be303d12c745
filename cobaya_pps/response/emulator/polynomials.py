"""The functions of cosmology in which an emulator is expanded, and their coefficients."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.linalg import solve

from cobaya_pps.arrays import Array
from cobaya_pps.response.emulator.domain import ANGLES, Domain

_DECAY = 0.2  # Each further degree is this much smaller, on an axis that spans its limits.
_SMALLEST = 5e-6
_MAX_TERMS = 1000
_MAX_DEGREE = 16
_WIGGLES_PER_PHASE, _WIGGLE_SIZE = 10, 3e-4


class Polynomials:
    """Products of Chebyshev polynomials over `domain`, each with the size expected of it.

    Reionisation adds small wiggles at l < 100 whose phase moves quickly across the box, but along
    one direction only. They get terms of high degree in that direction, as one more coordinate.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, coordinates = domain, domain.coordinates
        count = len(domain.low)
        natural = np.diff(coordinates.limits)[:, 0]
        share = np.where(np.isfinite(natural), (domain.high - domain.low) / natural, 0.75)
        # Reionisation makes all of the polarisation at low l, where others only adjust it.
        share[np.isin(coordinates.names, ("tau", "zrei"))] *= 2
        # At a fixed H0 the peaks move with the densities, which takes a higher degree.
        stiffness = 1 if set(ANGLES) & set(coordinates.names) else 1.5
        terms = _leading_terms(np.clip(stiffness * _DECAY * share, 0.02, 0.5))
        terms = [((*degrees, 0), size) for degrees, size in terms]
        self.n_smooth = len(terms)

        corners = domain.cosmologies(np.array(list(itertools.product((-1, 1), repeat=count))))
        phases = np.atleast_1d(_reionisation_phase(coordinates.physical(corners)))
        highest = min(int(2 + _WIGGLES_PER_PHASE * (max(phases) - min(phases))), _MAX_DEGREE)
        for degree in range(3, highest + 1):
            terms.append(((*[0] * count, degree), _WIGGLE_SIZE))
            terms += [((*row, degree), _WIGGLE_SIZE / 3) for row in np.eye(count, dtype=int)]
        low, high = np.append(domain.low, min(phases)), np.append(domain.high, max(phases) + 1e-9)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2

        degrees = np.array([degrees for degrees, _ in terms])
        self._orders = np.arange(degrees.max() + 1)
        series = [np.polynomial.chebyshev.cheb2poly(row) for row in np.eye(len(self._orders))]
        self._to_chebyshev = np.array([np.pad(x, (0, len(series) - len(x))) for x in series]).T
        self._gather = np.ascontiguousarray((degrees + len(self._orders) * np.arange(count + 1)).T)
        self.sizes = np.array([size for _, size in terms])

    def position(self, cosmology: Array) -> Array:
        """Where each cosmology lies: -1 to 1 inside the box, and last the phase of reionisation."""
        coordinates = self.domain.coordinates
        physical = coordinates.physical(cosmology)
        own = coordinates.forward(physical)
        point = np.array([*own, _reionisation_phase(physical) + 0 * own[0]]).T
        return (point - self._centre) / self._radius

    def __call__(self, position: Array) -> Array:
        """The value of each term. They go on just past the box, for differences on its faces."""
        powers = np.minimum(np.maximum(position, -1.01), 1.01)[..., None] ** self._orders
        values = (powers @ self._to_chebyshev).reshape(*position.shape[:-1], -1)
        return values.take(self._gather, axis=-1).prod(axis=-2)

    def regression(self, positions: Array, noise: float, terms: int | None = None) -> Array:
        """The matrix from values at `positions` to the coefficients of the first `terms`.

        This is least squares with a Gaussian prior of the expected size on each coefficient. It
        allows more terms than runs, and needs about half the runs of a plain truncated fit.
        """
        sizes = self.sizes[:terms]
        design = self(positions)[:, :terms] * sizes
        gram = design @ design.T + noise**2 * np.eye(len(design))
        return sizes[:, None] * solve(gram, design, assume_a="pos").T


def _leading_terms(decays: Array) -> list[tuple[tuple[int, ...], float]]:
    terms: list[tuple[tuple[int, ...], float]] = [((), 1.0)]
    for decay in decays:
        terms = [
            ((*degrees, degree), size * decay**degree)
            for degrees, size in terms
            for degree in range(_MAX_DEGREE + 1)
            if size * decay**degree >= _SMALLEST
        ]
        terms = sorted(terms, key=lambda term: -term[1])[:_MAX_TERMS]
    return terms


def _reionisation_phase(physical: Mapping[str, Any]) -> Array:
    """The logarithm of the horizon at reionisation over today's, roughly and up to a constant."""
    baryons, matter = np.maximum(physical["ombh2"], 1e-4), np.maximum(physical["omch2"], 1e-4)
    if "zrei" in physical:
        growth = (1 + abs(physical["zrei"])) ** 1.5
    else:
        growth = 1.5 + abs(physical["tau"]) * np.sqrt(matter) / (0.0404 * baryons)
    return -np.log(growth) / 3 - np.log(matter) / 10
