"""Linear bases in ln k: the only form in which a response sees a spectrum."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.spectrum.resolution import Resolution

CMB_RANGE = np.log([5e-6, 3.0])
"""The range of ln k outside which P(k) leaves no mark on the unlensed CMB."""

TYPICAL_TILT = 0.965

_WIDEST_ELEMENT = 1.5


class Piecewise(Protocol):
    """Functions of ln k that are smooth between `edges` and constant beyond the outer two."""

    @property
    def edges(self) -> Array: ...

    @property
    def size(self) -> int: ...

    def matrix(self, ln_k: Array) -> Matrix:
        """The value of each function at each of `ln_k`, of shape ``(len(ln_k), size)``."""


@dataclass(frozen=True)
class Elements:
    """Polynomials of one degree between `edges`, set by their values at Chebyshev points.

    Degree 0 is top hats and degree 1 is linear interpolation. Higher degrees stand in for a
    spectrum that is not linear in its parameters: between its own joints such a spectrum is
    analytic, so the error falls exponentially with the degree.
    """

    edges: Array
    degree: int

    @classmethod
    def covering(cls, edges: Array, degree: int, resolution: Resolution) -> "Elements":
        """Split the intervals between `edges` until each is short enough for `resolution`."""
        inset = 1e-9 * np.diff(edges)
        widths = resolution.narrowest(edges[:-1] + inset, edges[1:] - inset)
        counts = np.ceil(np.diff(edges) / np.minimum(widths, _WIDEST_ELEMENT)).astype(int)
        pieces = [
            np.linspace(low, high, count + 1)[:-1]
            for low, high, count in zip(edges[:-1], edges[1:], counts, strict=True)
        ]
        return cls(np.concatenate([*pieces, edges[-1:]]), degree)

    @property
    def size(self) -> int:
        count = len(self.edges) - 1
        return count * self.degree + 1 if self.degree else count

    @property
    def points(self) -> Array:
        """The ln k at which each function is 1 and all the others are 0."""
        inner = self.edges[:-1, None] + np.diff(self.edges)[:, None] * self._local_points()
        return np.append(inner[:, :-1], self.edges[-1]) if self.degree else inner[:, 0]

    def matrix(self, ln_k: Array) -> Matrix:
        ln_k = np.clip(ln_k, self.edges[0], self.edges[-1])
        element = np.searchsorted(self.edges[1:-1], ln_k, side="right")
        position = (ln_k - self.edges[element]) / np.diff(self.edges)[element]
        vandermonde = np.polynomial.chebyshev.chebvander
        values = vandermonde(2 * position - 1, self.degree) @ np.linalg.inv(
            vandermonde(2 * self._local_points() - 1, self.degree)
        )
        columns = element[:, None] * max(self.degree, 1) + np.arange(self.degree + 1)
        starts = np.arange(len(ln_k) + 1) * (self.degree + 1)
        return sparse.csr_array(
            (values.ravel(), columns.ravel(), starts), shape=(len(ln_k), self.size)
        )

    def _local_points(self) -> Array:
        if self.degree == 0:
            return np.array([0.5])
        return (1 - np.cos(np.linspace(0, np.pi, self.degree + 1))) / 2


@dataclass(frozen=True)
class Basis:
    """P(k) = weight(k) * sum over j of coefficients[j] * functions[j](k).

    Attributes
    ----------
    continued
        Whether P goes on changing beyond the last edge, and so needs a `tail`.
    comoving
        Whether a response reads it at k times the distance to last scattering over a standard one.
    """

    functions: Piecewise
    resolution: Resolution
    weight: Callable[[Array], Array] | None = None
    continued: bool = False
    comoving: bool = False

    @property
    def size(self) -> int:
        return self.functions.size

    def matrix(self, ln_k: Array) -> Matrix:
        """The matrix that turns the coefficients into P at `ln_k`."""
        matrix, (held, factor) = self.functions.matrix(ln_k), self.tail(ln_k)
        if self.weight is None and not self.continued:
            return matrix
        return sparse.diags_array(factor * (self.weight(held) if self.weight else 1)) @ matrix

    def tail(self, ln_k: Array) -> tuple[Array, Array]:
        """Where to read P for each of `ln_k`, and a factor for it.

        Above `CMB_RANGE`, and above every node, a continued spectrum takes the `TYPICAL_TILT`. Only
        the non-linear models read it there, and they fail on a P that keeps rising.
        """
        held = np.minimum(ln_k, max(CMB_RANGE[1], self.functions.edges[-1]))
        return held, np.exp((TYPICAL_TILT - 1) * self.continued * (ln_k - held))
