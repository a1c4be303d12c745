"""H(z) and the distances of a flat universe, as a few numbers that an emulator can interpolate."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from cobaya_pps.arrays import Array

MAX_REDSHIFT = 10.0
N_POINTS = 24

_POSITIONS = chebyshev.chebpts1(N_POINTS)
_Z = np.expm1((_POSITIONS + 1) / 2 * np.log1p(MAX_REDSHIFT))


def tabulate(results: Any) -> Array:
    """ln H, then ln of the comoving distance over z, from CAMB's `results`."""
    return np.log([results.h_of_z(_Z), results.comoving_radial_distance(_Z, tol=1e-7) / _Z]).ravel()


class Distances:
    """Those methods of CAMB's results, from a result of `tabulate`.

    Outside the redshifts of that, `exact` is called for CAMB's own.
    """

    def __init__(self, table: Array, exact: Callable[[], Any]) -> None:
        self._rate, self._distance, self._exact = table[:N_POINTS], table[N_POINTS:], exact

    def h_of_z(self, z: Array) -> Array:
        if (matrix := _interpolation(z.tobytes())) is None:
            return self._exact().h_of_z(z)
        return np.exp(matrix.dot(self._rate))

    def comoving_radial_distance(self, z: Array) -> Array:
        if (matrix := _interpolation(z.tobytes())) is None:
            return self._exact().comoving_radial_distance(z)
        return z * np.exp(matrix.dot(self._distance))

    def get_Omega(self, name: str, z: Array) -> Array:
        return self._exact().get_Omega(name, z)

    def angular_diameter_distance(self, z: Array) -> Array:
        return self.comoving_radial_distance(z) / (1 + z)

    def angular_diameter_distance2(self, near: Array, far: Array) -> Array:
        return (self.comoving_radial_distance(far) - self.comoving_radial_distance(near)) / (
            1 + far
        )


@lru_cache(maxsize=256)
def _interpolation(redshifts: bytes) -> Array | None:
    """A likelihood asks for the same redshifts at every step."""
    positions = 2 * np.log1p(np.frombuffer(redshifts)) / np.log1p(MAX_REDSHIFT) - 1
    if np.abs(positions).max(initial=0) > 1:
        return None
    wanted, known = (chebyshev.chebvander(x, N_POINTS - 1) for x in (positions, _POSITIONS))
    return wanted @ np.linalg.inv(known)
