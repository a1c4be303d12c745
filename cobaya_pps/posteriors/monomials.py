"""Products of powers of a few variables, and the points at which to interpolate them."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr

from cobaya_pps.arrays import Array


class Monomials:
    """All those of `count` variables up to a total `degree`.

    Each of `further` gives the indices of a few, whose own products go on to a higher degree.
    """

    def __init__(
        self, count: int, degree: int, further: Sequence[tuple[Sequence[int], int]] = ()
    ) -> None:
        found = {
            tuple(chosen.count(i) for i in range(count))
            for variables, highest in [(range(count), degree), *further]
            for total in range(highest + 1)
            for chosen in itertools.combinations_with_replacement(variables, total)
        }
        rows = sorted(found)
        self.size, self._degree = len(rows), max(map(sum, rows))
        self._powers = np.array(rows, dtype=int).reshape(len(rows), count).T
        self._places = self._powers + (self._degree + 1) * np.arange(count)[:, None]
        # The derivative of each is its power times a monomial of one degree less.
        lower = [
            [(*row[:i], max(row[i] - 1, 0), *row[i + 1 :]) for row in rows] for i in range(count)
        ]
        index = {row: i for i, row in enumerate(rows)}
        self._lower = np.array([[index[row] for row in own] for own in lower], dtype=int).reshape(
            count, len(rows)
        )

    def __call__(self, z: Array) -> Array:
        """Their values, for each row of `z`."""
        powers = np.ones((*z.shape, self._degree + 1))
        powers[..., 1:] = z[..., None]
        return powers.cumprod(axis=-1).reshape(len(z), -1)[:, self._places].prod(axis=1)

    def vjp(self, values: Array, slope: Array) -> Array:
        """A derivative by their `values`, as one by the variables."""
        return np.matvec(values[:, self._lower] * self._powers, slope)

    def nodes(self, candidates: Array) -> Array:
        """The indices of `size` rows at which to interpolate, for variables of unit variance.

        They are approximate Fekete points (Sommariva and Vianello 2009), weighted to the centre.
        """
        weights = np.exp(-np.vecdot(candidates, candidates) / 8)
        return qr(self(candidates).T * weights, mode="r", pivoting=True)[1][: self.size]
