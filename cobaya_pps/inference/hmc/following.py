"""The density that trajectories follow: an expansion that is improved until it holds.

Chains do not go where an expansion is far too low, so their refusals cannot tell of such a region,
and it would be missing from any run of finite length. So it is also tried beyond their extremes.
"""

import logging

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.sampler import Density
from cobaya_pps.posteriors.expansion import Expansion, is_affordable
from cobaya_pps.posteriors.posterior import Posterior

FULL = -1
"""In place of a degree: no expansion."""

_HIGHEST_DEGREE = 5
# The shares of refused moves above which the expansion is improved, and is given up.
_MOST_REFUSED, _HOPELESS = 0.2, 0.6
_EXTREMES, _SHIFTS = 3, (0.5, 1, 2)  # Samples at each end of a variable, and moves in its spread.
# Errors in ln of the density. Chains still cross the first. The second is a wall, which hides more
# than is found at it, so the first counts for only this part as much.
_LOW, _TOO_LOW, _PART = 1.5, 4.0, 0.05
# The shares of the posterior with such an error above which it is improved, and is given up.
_MOST_MISSED, _FAR_TOO_MUCH = 0.001, 0.03
_NEGLIGIBLE = 1e-3  # The weight, against a sample's, of a point that need not be covered.
_MOST_ROUNDS, _MOST_POINTS = 8, 1500

_log = logging.getLogger("hmc")


class Followed:
    """For a `posterior` that needs no run of CAMB, its expansion over the points `region`."""

    def __init__(self, posterior: Posterior, region: Array, degree: int | None = None) -> None:
        self._posterior, self._degrees, self.region = posterior, _degrees(posterior), region
        self._rounds = 0
        self._build(self._degrees[0] if degree is None else degree)

    @property
    def density(self) -> Density:
        return (self._expansion or self._posterior).with_gradient

    def exact(self, x: Array) -> Array:
        """ln of the posterior itself."""
        return -self._posterior.objective(x) / 2

    def improved(self, points: Array, refused: float) -> Density | None:
        """A better density, if this share of the moves among `points` was too much to refuse."""
        degree = self._next()
        if degree is None or refused < (_HOPELESS if degree == FULL else _MOST_REFUSED):
            return None
        self._build(degree, points)
        return self.density

    def widened(self, points: Array, space: Whitening) -> Density | None:
        """A better density, if this one is too low in the tails beyond the samples `points`."""
        if not self._expansion or self._rounds > _MOST_ROUNDS:
            return None
        beyond, missed = self._probed(self._expansion, points, space)
        _log.debug("At degree %d, %.2g of the posterior is missed.", self.degree, missed)
        self._rounds += 1
        # A wider region comes first, and then a higher degree in turn with that.
        degree = self._next() if self._rounds % 3 == 0 else self.degree
        if degree == FULL and missed < _FAR_TOO_MUCH:
            degree = self.degree
        if degree is None or missed < _MOST_MISSED:
            return None
        self._build(degree, np.vstack([points, beyond]))
        return self.density

    def _probed(self, expansion: Expansion, points: Array, space: Whitening) -> tuple[Array, float]:
        """Points that matter beyond the extremes, and the posterior's share that it misses there.

        A shift keeps volume, so each stands for its sample's share times their ratio of densities.
        """
        q, z = space.coordinates(points), expansion.variables(points)
        z = np.hstack([z, -z])
        if not z.size:
            return points[:0], 0.0
        z = (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-300)
        ends = np.argsort(z, axis=0)[-_EXTREMES:]
        moved = q[ends] + np.multiply.outer(_SHIFTS, z.T @ q / len(q))[:, None]
        moved, parents = moved.reshape(-1, q.shape[1]), np.tile(ends.ravel(), len(_SHIFTS))
        with np.errstate(all="ignore"):
            beyond = space.point(moved)
            own, some = expansion.with_gradient(points)[0], slice(-4 * _EXTREMES, None)
            true = self.exact(beyond) - np.median(self.exact(points[some]) - own[some])
            errors = true - expansion.with_gradient(beyond)[0]
            volumes = space.ln_volume(moved, beyond) - space.ln_volume(q, points)[parents]
            weights = np.nan_to_num(np.exp(np.minimum(true - own[parents] + volumes, 0)))
        counted = np.select([errors > _TOO_LOW, errors > _LOW], [1, _PART])
        return beyond[weights > _NEGLIGIBLE], float(weights @ counted / len(points))

    def _next(self) -> int | None:
        later = [n for n in self._degrees if n > self.degree or n == FULL]
        if self.degree == 0 and len(self.region) < _MOST_POINTS // 10:
            return 0  # With no polynomial, the centre may still have to move.
        return None if self.degree == FULL else later[0]

    def _build(self, degree: int, points: Array | None = None) -> None:
        if points is not None:
            self.region = np.vstack([self.region, points])[-_MOST_POINTS:]
        self.degree = degree
        self._expansion = (
            None if degree == FULL else Expansion(self._posterior, self.region, degree)
        )


def _degrees(posterior: Posterior) -> list[int]:
    """Those to try in turn."""
    parameters, effects = posterior.parameters, posterior.response.effects
    if not (parameters.moving(parameters.start, "cosmology", "tensors").size or effects):
        return [0, FULL] if is_affordable(posterior, 0) else [FULL]
    degrees = [n for n in range(1, _HIGHEST_DEGREE + 1) if is_affordable(posterior, n)]
    # Data that need lensing leave the cosmology little room, and each term costs more.
    first = 2 if effects else 3
    return [*(degrees[first - 1 :] or degrees[-1:]), FULL]
