"""The functions of cosmology in which a table is expanded, and the fit of their coefficients."""

import itertools
import math
from collections.abc import Mapping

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
        phases = [_reionisation_phase(coordinates.physical(corner)) for corner in corners]
        highest = min(int(2 + _WIGGLES_PER_PHASE * (max(phases) - min(phases))), _MAX_DEGREE)
        for degree in range(3, highest + 1):
            terms.append(((*[0] * count, degree), _WIGGLE_SIZE))
            terms += [((*row, degree), _WIGGLE_SIZE / 3) for row in np.eye(count, dtype=int)]
        low, high = np.append(domain.low, min(phases)), np.append(domain.high, max(phases) + 1e-9)
        self._centre, self._radius = (high + low) / 2, (high - low) / 2

        degrees = np.array([degrees for degrees, _ in terms])
        self._orders = np.arange(degrees.max() + 1.0)
        self._gather = np.ascontiguousarray((degrees + len(self._orders) * np.arange(count + 1)).T)
        self.sizes = np.array([size for _, size in terms])

    def position(self, physical: Mapping[str, float]) -> Array:
        """Where a cosmology lies: -1 to 1 inside the box, and last the phase of reionisation."""
        point = np.array([*self.domain.coordinates.of(physical), _reionisation_phase(physical)])
        return (point - self._centre) / self._radius

    def __call__(self, position: Array) -> Array:
        """The value of each term. A position outside the box counts as on its face."""
        angles = np.arccos(np.minimum(np.maximum(position, -1), 1))
        return np.cos(angles[:, None] * self._orders).take(self._gather).prod(axis=0)

    def rates(self, position: Array, terms: Array) -> Array:
        """The derivatives of the `terms` at `position`, with a row for each of its coordinates."""
        angles = np.arccos(np.minimum(np.maximum(position, 1e-12 - 1), 1 - 1e-12))
        scale = (np.abs(position) <= 1) / np.sin(angles)
        ratios = np.tan(angles[:, None] * self._orders) * (scale[:, None] * self._orders)
        return ratios.take(self._gather) * terms

    def regression(self, positions: Array, noise: float, terms: int | None = None) -> Array:
        """The matrix from values at `positions` to the coefficients of the first `terms`.

        This is least squares with a Gaussian prior of the expected size on each coefficient. It
        allows more terms than runs, and needs about half the runs of a plain truncated fit.
        """
        sizes = self.sizes[:terms]
        design = np.array([self(position)[:terms] for position in positions]) * sizes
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


def _reionisation_phase(physical: Mapping[str, float]) -> float:
    """The logarithm of the horizon at reionisation over today's, roughly and up to a constant."""
    baryons, matter = max(physical["ombh2"], 1e-4), max(physical["omch2"], 1e-4)
    if "zrei" in physical:
        growth = (1 + abs(physical["zrei"])) ** 1.5
    else:
        growth = 1.5 + abs(physical["tau"]) * math.sqrt(matter) / (0.0404 * baryons)
    return -math.log(growth) / 3 - math.log(matter) / 10
