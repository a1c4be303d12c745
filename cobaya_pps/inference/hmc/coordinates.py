"""Coordinates in which a posterior is close to a unit Gaussian, with mirrors at its bounds.

At a given cosmology and strength the spectrum is nearly Gaussian. Its penalty and the rest of its
curvature are diagonal in one set of modes, and a coordinate is a mode's departure from its mean, in
units of its width. So a sampled strength has no funnel, whether the data or the prior hold a mode.
The mean is quadratic in the cosmology, which straightens the curved degeneracy between the two.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import eigh

from cobaya_pps.arrays import Array, dense
from cobaya_pps.inference.hmc.constraints import Constraints
from cobaya_pps.inference.newton import Optimum
from cobaya_pps.posteriors.posterior import Posterior

_MOST_BOUNCES = 100


@dataclass(frozen=True)
class Whitening:
    """The map from coordinates q to parameters x.

    The first of q are for the `outer` parameters: the cosmology and the nuisance parameters. Then
    come the modes of the others, the least penalised first, and last any sampled wiggle.

    Attributes
    ----------
    modes
        The change in x for each outer coordinate and each mode, from `centre`.
    shares, offsets
        For each mode, the penalty's part of its precision and of its gradient at `centre`.
    means
        For each mode, its precision times its mean: a quadratic form in (1, outer coordinates).
    wiggle
        Its index in x. The last of q is its logarithm over `stretch`.
    widths, mixing
        A factor for each of the others of q, then a matrix for the first few.
    """

    centre: Array
    modes: Array
    shares: Array
    offsets: Array
    means: Array
    walls: Constraints
    wiggle: int | None
    widths: Array
    mixing: Array
    stretch: float = 1.0

    @classmethod
    def about(cls, posterior: Posterior, best: Optimum, guards: Array, wiggle: int | None) -> Self:
        """For `posterior` at its peak. P is negative unless ``guards @ x >= 0``."""
        parameters, count = posterior.parameters, len(best.x)
        is_outer = dense(parameters.split_jacobian(best.x)[1]).any(axis=0)
        order = [i for i in np.argsort(~is_outer, kind="stable") if i != wiggle]
        spread, split = parameters.spread[order], int(is_outer.sum())
        outer, inner = slice(split), slice(split, None)
        matrix, penalty = (
            dense(one)[np.ix_(order, order)] * np.outer(spread, spread)
            for one in (best.curvature.matrix, best.curvature.penalty)
        )
        # A flat prior counts as a Gaussian of its variance, but once for nodes that move together.
        box = 12 * (spread / (parameters.upper - parameters.lower)[order]) ** 2 + 1e-6
        covariance = np.linalg.inv(matrix + np.diag(box + 1e-13 * np.diag(matrix)))
        company = (covariance**2 / np.diag(covariance)).sum(axis=1) / np.diag(covariance)
        matrix += np.diag(box / company + 1e-14 * np.diag(matrix))
        shares, vectors = eigh(penalty[inner, inner], matrix[inner, inner])
        across = vectors.T @ matrix[inner, outer]
        root = np.linalg.cholesky(np.linalg.inv(matrix[outer, outer] - across.T @ across))
        modes, means = np.zeros((count, len(order))), np.zeros((len(shares), split + 1, split + 1))
        modes[order[outer], outer] = root * spread[outer, None]
        modes[order[inner], inner] = vectors * spread[inner, None]
        means[:, 0, 1:] = means[:, 1:, 0] = -across @ root / 2
        offsets = posterior.penalty_derivatives(best.x)[0] @ modes[:, inner]
        free = slice(max(len(shares) - (posterior.penalty.rank if posterior.penalty else 0), 0))
        shares[free] = offsets[free] = 0
        walls, start = Constraints(parameters.lower, parameters.upper, guards), np.ones(len(order))
        return cls(
            best.x, modes, shares.clip(0, 1), offsets, means, walls, wiggle, start, np.eye(0)
        )

    @property
    def outer(self) -> int:
        """How many outer parameters there are."""
        return int(self.means.shape[1] - 1)

    def point(self, q: Array) -> Array:
        """x."""
        v, (excess, precision) = self._mixed(q), self._given(q)
        v[self.outer :] /= np.sqrt(precision)
        v[self.outer :] += (self._mean(v)[0] - excess * self.offsets) / precision
        x = self.centre + self.modes.dot(v)
        if self.wiggle is not None:
            x[self.wiggle] *= np.exp(self.stretch * q[-1])
        return x

    def coordinates(self, points: Array) -> Array:
        """The inverse of `point`, for each row of `points`."""
        own, count = self.modes.any(axis=1), len(self.widths)
        q = np.zeros(points.shape)
        q[:, :count] = np.linalg.solve(self.modes[own], (points - self.centre)[:, own].T).T
        if self.wiggle is not None:
            q[:, -1] = np.log(points[:, self.wiggle] / self.centre[self.wiggle]) / self.stretch
        for row in q:
            (excess, precision), modes = self._given(row), row[self.outer : count]
            modes -= (self._mean(row)[0] - excess * self.offsets) / precision
            modes *= np.sqrt(precision)
        head = slice(len(self.mixing))
        q[:, head] = np.linalg.solve(self.mixing, q[:, head].T).T
        q[:, :count] /= self.widths
        return q

    def pulled(self, q: Array, x: Array, slope: Array) -> Array:
        """From the gradient of -ln of a density in x, that of -ln of the density in q."""
        v, by_v, (excess, precision) = self._mixed(q), slope.dot(self.modes), self._given(q)
        mean, rates = self._mean(v)
        if self.wiggle is None:
            return self._unmixed(by_v, rates, precision)
        # How the modes move with ln of the wiggle, which lowers the precision.
        fall = self.shares * (excess + 1) / precision
        pull = fall * (mean - excess * self.offsets) + (excess + 1) * self.offsets
        moves = fall * v[self.outer :] / np.sqrt(precision) + 2 * pull / precision
        by_ln = by_v[self.outer :].dot(moves) + slope[self.wiggle] * x[self.wiggle] - 1 - fall.sum()
        return np.append(self._unmixed(by_v, rates, precision), self.stretch * by_ln)

    def ln_volume(self, q: Array) -> float:
        """ln of the determinant of the derivative of `point`, up to a constant."""
        if self.wiggle is None:
            return 0.0
        return float(self.stretch * q[-1] - np.log(self._given(q)[1]).sum() / 2)

    def drift(self, q: Array, p: Array, x: Array, time: float) -> tuple[Array, Array, Array]:
        """q, the momentum p and x after moving freely for `time` and reflecting off the walls.

        It is reversible and keeps volume. The path in x is a parabola only at a fixed wiggle, so
        that moves on its own, before and after the rest, and turns back rather than cross a wall.
        """
        sign, state = np.sign(time), (q.copy(), np.sign(time) * p, x)
        if self.wiggle is None:
            q, p, x = self._bounced(*state, abs(time))
        else:
            half = abs(time) / 2
            q, p, x = self._wiggled(*self._bounced(*self._wiggled(*state, half), 2 * half), half)
        return q, sign * p, x

    def with_means(self, points: Array, slopes: Array) -> Self:
        """With `means` fitted to draws from the posterior, and the gradients of -ln of it there.

        A Newton step from each draw finds its mean with far less noise than the draw itself.
        """
        q = replace(self, widths=1 + 0 * self.widths, mixing=np.eye(0)).coordinates(points)
        first, second = np.triu_indices(self.outer + 1)
        terms = np.column_stack([np.ones(len(q)), q[:, : self.outer]])
        # With too few draws for the quadratic terms, the fit is linear.
        used = (first == 0) | (len(q) >= 3 * len(first))
        first, second = first[used], second[used]
        design = terms[:, first] * terms[:, second]
        roots = np.sqrt([self._given(row)[1] * np.ones(len(self.shares)) for row in q])
        misses = q[:, self.outer : len(self.widths)] * roots - slopes @ self.modes[:, self.outer :]
        changes = np.linalg.lstsq(design, misses)[0]
        # Each mode's fit is shrunk by the part of it that noise would give.
        explained = np.sum((design @ changes) ** 2, axis=0)
        noise = np.sum((misses - design @ changes) ** 2, axis=0) / max(len(q) - len(first), 1)
        changes *= np.maximum(1 - 3 * len(first) * noise / (explained + 1e-300), 0)
        added = np.zeros_like(self.means)
        added[:, first, second] = changes.T
        return replace(self, means=self.means + (added + added.mT) / 2)

    def scaled(self, factors: Array, matrix: Array) -> Self:
        """For coordinates that give these when multiplied by `matrix`, and then by `factors`.

        The matrix acts on the first few, no fewer than `mixing` does.
        """
        head, widths = len(matrix), self.widths * factors[: len(self.widths)]
        mixing = np.eye(head)
        mixing[: len(self.mixing), : len(self.mixing)] = self.mixing
        mixing, widths[:head] = mixing * widths[:head] @ matrix, 1
        stretch = self.stretch * factors[len(widths) :].prod()
        return replace(self, widths=widths, mixing=mixing, stretch=stretch)

    def _given(self, q: Array) -> tuple[float, Array | float]:
        """The strength over that at the centre, less 1, and the precision of each mode."""
        if self.wiggle is None:
            return 0.0, 1.0
        ratio = np.exp(-2 * self.stretch * q[-1])
        return ratio - 1, 1 - self.shares + ratio * self.shares

    def _mean(self, v: Array, constant: float = 1.0) -> tuple[Array, Array]:
        """`means` at the outer coordinates that start `v`, and its derivatives by them."""
        terms = np.empty(self.outer + 1)
        terms[0], terms[1:] = constant, v[: self.outer]
        half = self.means.reshape(-1, len(terms)).dot(terms).reshape(-1, len(terms))
        return half.dot(terms), 2 * half[:, 1:]

    def _mixed(self, q: Array) -> Array:
        v = q[: len(self.widths)] * self.widths
        v[: len(self.mixing)] = self.mixing.dot(v[: len(self.mixing)])
        return v

    def _unmixed(self, slope: Array, rates: Array, precision: Array | float) -> Array:
        """A derivative by the amounts of `modes`, as one by q."""
        slope[: self.outer] += (slope[self.outer :] / precision).dot(rates)
        slope[self.outer :] /= np.sqrt(precision)
        slope[: len(self.mixing)] = slope[: len(self.mixing)].dot(self.mixing)
        return slope * self.widths

    def _wiggled(self, q: Array, p: Array, x: Array, time: float) -> tuple[Array, Array, Array]:
        before, q[-1] = q[-1], q[-1] + time * p[-1]
        if self.walls.hold(moved := self.point(q)):
            return q, p, moved
        q[-1], p[-1] = before, -p[-1]
        return q, p, x

    def _bounced(self, q: Array, p: Array, x: Array, time: float) -> tuple[Array, Array, Array]:
        own, inner, precision = slice(len(self.widths)), slice(self.outer, None), self._given(q)[1]
        rates, bend = self._mean(self._mixed(q))[1], np.zeros(len(x))
        for _ in range(_MOST_BOUNCES):
            speeds = self._mixed(p)
            speeds[inner] /= np.sqrt(precision)
            if self.outer:
                curved, changes = self._mean(speeds, 0)
                speeds[inner] += rates.dot(speeds[: self.outer]) / precision
                bend = self.modes[:, inner].dot(curved / precision)
            velocity = self.modes.dot(speeds)
            taken, normal = self.walls.first_met(x, velocity, bend, time) or (time, None)
            q[own] += taken * p[own]
            x, time = x + taken * (velocity + taken * bend), time - taken
            if normal is None:
                return q, p, x
            rates = rates + taken * changes if self.outer else rates
            normal = self._unmixed(normal.dot(self.modes), rates, precision)
            p[own] -= 2 * normal.dot(p[own]) / normal.dot(normal) * normal
        return q, p, x * np.nan
