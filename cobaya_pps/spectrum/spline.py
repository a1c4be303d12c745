"""A cubic spline through values at fixed knots (Sealfon, Verde and Jimenez 2005, section II)."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.interpolate import CubicSpline

from cobaya_pps import checks
from cobaya_pps.arrays import Array, Matrix, apply, least
from cobaya_pps.spectrum.penalty import Penalty
from cobaya_pps.spectrum.resolution import Resolution

MAX_KNOTS = 1000

# Power-series coefficients of a cubic on [0, 1], highest first, to its Bernstein coefficients.
_TO_BERNSTEIN = np.array([[0, 0, 0, 1], [0, 0, 1 / 3, 1], [0, 1 / 3, 2 / 3, 1], [1, 1, 1, 1]])


class Spline:
    """The cardinal cubic splines of a set of knots, held constant beyond the outer two.

    Parameters
    ----------
    k_knots
        Ascending wavenumbers in 1/Mpc. One knot gives a constant and two a straight line.
    boundary
        ``not-a-knot`` or ``natural``.
    variable
        ``lnk`` or ``k``: what the pieces are cubic in.
    """

    has_corners = False

    def __init__(self, k_knots: Array, boundary: str = "not-a-knot", variable: str = "lnk") -> None:
        checks.choice("boundary", boundary, ("not-a-knot", "natural"))
        self._in_k = checks.choice("variable", variable, ("lnk", "k")) == "k"
        self.k = np.array([checks.number("k_knots", k, above=0) for k in k_knots])
        self.size = checks.integer("n_knots", len(self.k), 1, MAX_KNOTS)
        if (unsorted := np.flatnonzero(np.diff(self.k) <= 0)).size:
            first, second = self.k[unsorted[0] : unsorted[0] + 2]
            raise ValueError(f"`k_knots` must ascend, but {first:g} is followed by {second:g}.")
        if self.size == 1:
            self.edges, values = np.log(self.k[0]) + np.array([0.0, 1.0]), np.ones((2, 1))
            self.resolution = Resolution.featureless()
        else:
            self.edges, values = np.log(self.k), np.eye(self.size)
            self.resolution = Resolution.between(self.edges, 0.5)
        self._spline = CubicSpline(self._abscissa(self.edges), values, bc_type=boundary)
        lengths = np.diff(self._spline.x)[None, :, None] ** np.arange(3, -1, -1)[:, None, None]
        self._cubics = self._spline.c * lengths
        self._hull = np.tensordot(_TO_BERNSTEIN, self._cubics, 1).reshape(-1, self.size)

    def matrix(self, ln_k: Array) -> Matrix:
        values = self._spline(self._abscissa(np.clip(ln_k, self.edges[0], self.edges[-1])))
        # A knot's influence dies away within some 25 of its neighbours.
        return values if self.size < 300 else sparse.csr_array(values * (np.abs(values) > 1e-15))

    def end_slopes(self) -> Array:
        """The rows that give dy/dln k at the first and last knots."""
        return self._derivative(self.edges[[0, -1]], 1, "lnk")

    def degree_for_exp(self) -> int:
        """The degree of polynomial that follows exp(y) between neighbouring knots."""
        return 7 if self.size <= 40 else 5 if self.size <= 150 else 3

    def penalty(self, order: int, variable: str) -> Penalty:
        """The integral of the squared derivative between the outer knots."""
        # Gauss-Legendre in ln k. Three points are exact for polynomials; with a change of
        # variable the integrand also holds powers of k, and needs more on a long interval.
        widths = np.diff(self.edges)[:, None]
        polynomial = variable == "lnk" and not self._in_k
        points, weights = np.polynomial.legendre.leggauss(
            3 if polynomial else 8 + int(5 * widths.max())
        )
        ln_k = (self.edges[:-1, None] + widths * (points + 1) / 2).ravel()
        du = (widths * weights / 2).ravel() * (np.exp(ln_k) if variable == "k" else 1)
        rows = np.sqrt(du)[:, None] * self._derivative(ln_k, order, variable)
        return Penalty.from_rows(rows)

    def is_positive(self, y: Array) -> Array:
        """For each row of `y`, whether the spline through it is above zero everywhere, exactly."""
        # A cubic lies within the range of its Bernstein coefficients.
        if least(apply(self._hull, y)) > 0:
            return np.ones(y.shape[:-1], dtype=bool)
        a, b, c, d = (apply(powers, y) for powers in self._cubics)
        with np.errstate(invalid="ignore", divide="ignore"):
            root = np.sqrt(b * b - 3 * a * c)
            t = np.where(b > 0, -c / (b + root), (root - b) / (3 * a))  # Each piece's minimum.
            dips = (t > 0) & (t < 1) & (((a * t + b) * t + c) * t + d <= 0)
        return (y.min(axis=-1) > 0) & ~dips.any(axis=-1)

    @cached_property
    def guards(self) -> Matrix:
        """Rows G such that ``G @ y > 0`` makes the spline positive, and nearly the converse.

        They give the Bernstein coefficients of short stretches, which lie close to the curve.
        Unlike the minima they are linear in y, so a step that obeys them can never cross zero.
        """
        x = self._spline.x
        cuts = np.linspace(x[:-1], x[1:], 17 if self.size <= 150 else 3).T
        starts, ends = cuts[:, :-1].ravel(), cuts[:, 1:].ravel()
        thirds = (ends - starts)[:, None] / 3
        rows = [
            self._spline(np.append(starts, x[-1])),
            self._spline(starts) + thirds * self._spline(starts, 1),
            self._spline(ends) - thirds * self._spline(ends, 1),
        ]
        # A knot's influence dies away within a few of its neighbours.
        return sparse.vstack([sparse.csr_array(part * (np.abs(part) > 1e-12)) for part in rows])

    def _abscissa(self, ln_k: Array) -> Array:
        return np.exp(ln_k) if self._in_k else ln_k

    def _derivative(self, ln_k: Array, order: int, variable: str) -> Array:
        x, k = self._abscissa(ln_k), np.exp(ln_k)[:, None]
        first, second = self._spline(x, 1), self._spline(x, 2)
        if self._in_k and variable == "lnk":
            first, second = k * first, k * k * second + k * first
        elif not self._in_k and variable == "k":
            first, second = first / k, (second - first) / (k * k)
        return first if order == 1 else second
