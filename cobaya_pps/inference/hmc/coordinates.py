"""Coordinates in which a posterior is close to a unit Gaussian, with mirrors at its bounds.

At a given cosmology and strength the spectrum is nearly Gaussian. Its penalty and the rest of its
curvature are diagonal in one set of modes, and a coordinate is a mode's departure from its mean, in
units of its width. So a sampled strength has no funnel, whether the data or the prior hold a mode.
The mean is quadratic in the cosmology, which straightens the curved degeneracy between the two.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh

from cobaya_pps.arrays import Array, dense
from cobaya_pps.inference.hmc.constraints import Constraints
from cobaya_pps.inference.hmc.softplus import IDENTITY, Softplus
from cobaya_pps.inference.newton import Optimum
from cobaya_pps.posteriors.posterior import Posterior

_MOST_BOUNCES = 100


@dataclass(frozen=True)
class Whitening:
    """The map from coordinates q to parameters x, each with a row for every chain.

    The first of q are for the `outer` parameters: the cosmology and the nuisance parameters. Then
    come the modes of the others, the least penalised first, and last any sampled wiggle.

    Attributes
    ----------
    modes, inverse
        The change in x from `centre` for each outer coordinate and each mode; its left inverse.
    shares, offsets
        For each mode, the penalty's part of its precision and of its gradient at `centre`.
    means
        For each mode, its precision times its mean: a quadratic form in (1, outer coordinates).
    wiggle
        Its index in x. The last of q is its logarithm over `stretch`.
    widths, mixing
        A factor for each of the others of q, then a matrix for the first few.
    softplus
        The last step to x, in whose variables are `centre`, `modes` and `constraints`.
    """

    centre: Array
    modes: Array
    inverse: Array
    shares: Array
    offsets: Array
    means: Array
    constraints: Constraints
    wiggle: int | None
    widths: Array
    mixing: Array
    stretch: float = 1.0
    softplus: Softplus = IDENTITY

    @classmethod
    def about(
        cls, posterior: Posterior, best: Optimum, guards: Array, wiggle: int | None, loose: Array
    ) -> Self:
        """For `posterior` at its peak. P is negative unless ``guards @ x >= 0``.

        The parameters numbered `loose` are nodes of ln P with no penalty.
        """
        parameters, count = posterior.parameters, len(best.x)
        is_outer = np.isin(np.arange(count), parameters.moving(best.x))
        order = [i for i in np.argsort(~is_outer, kind="stable") if i != wiggle]
        # Each scale is the error of P at a node when all the others are held.
        power, rates, spread = np.exp(best.x[loose]), np.ones(count), parameters.spread.copy()
        error = power / np.sqrt(np.diag(best.curvature.matrix)[loose] + 1e-300)
        softplus = Softplus(loose, np.fmin(error, np.exp(parameters.upper[loose])))
        rates[loose], spread[loose] = softplus.scales / power, 1
        lower, centre, upper = softplus.inverse(
            np.array([parameters.lower, best.x, parameters.upper])
        )
        spread, split = spread[order], int(is_outer.sum())
        outer, inner = slice(split), slice(split, None)
        matrix, penalty = (
            dense(one)[np.ix_(order, order)]
            * np.outer(spread * rates[order], spread * rates[order])
            for one in (best.curvature.matrix, best.curvature.penalty)
        )
        # A flat prior counts as a Gaussian of its variance, but once for nodes that move together.
        box = 12 * (spread / (upper - lower)[order]) ** 2 + 1e-6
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
        inverse = np.zeros(modes.T.shape)
        inverse[:, order] = np.linalg.inv(modes[order])
        constraints = Constraints(lower, upper, guards)
        of_modes = modes, inverse, shares.clip(0, 1), offsets, means
        return cls(
            centre, *of_modes, constraints, wiggle, np.ones(len(order)), np.eye(0), 1.0, softplus
        )

    @property
    def outer(self) -> int:
        """How many outer parameters there are."""
        return int(self.means.shape[1] - 1)

    def point(self, q: Array) -> Array:
        """x."""
        return self.softplus(self._point(q))

    def holds(self, x: Array) -> Array:
        """Whether each is within the constraints."""
        return self.constraints.hold(self.softplus.inverse(x))

    def _point(self, q: Array) -> Array:
        v, (excess, precision) = self._mixed(q), self._given(q)
        v[:, self.outer :] /= np.sqrt(precision)
        v[:, self.outer :] += (self._mean(v)[0] - excess * self.offsets) / precision
        x = self.centre + v @ self.modes.T
        if self.wiggle is not None:
            x[:, self.wiggle] *= np.exp(self.stretch * q[:, -1])
        return x

    def coordinates(self, x: Array) -> Array:
        """The inverse of `point`."""
        q, own, head = self._plain(x), slice(len(self.widths)), slice(len(self.mixing))
        q[:, head] = np.linalg.solve(self.mixing, q[:, head].T).T
        q[:, own] /= self.widths
        return q

    def force(self, q: Array, x: Array, slope: Array) -> Array:
        """From the gradient of ln of a density in x, that of ln of the density in q."""
        by_v = (self.softplus.slope(x, slope).astype(np.float32) @ self._single).astype(float)
        v, (excess, precision) = self._mixed(q), self._given(q)
        mean, rates = self._mean(v)
        if self.wiggle is None:
            return self._unmixed(by_v, rates, precision)
        # How the modes move with ln of the wiggle, which lowers the precision.
        fall = self.shares * (excess + 1) / precision
        pull = fall * (mean - excess * self.offsets) + (excess + 1) * self.offsets
        moves = fall * v[:, self.outer :] / np.sqrt(precision) + 2 * pull / precision
        by_ln = np.vecdot(by_v[:, self.outer :], moves) + (slope * x)[:, self.wiggle]
        by_ln += 1 + fall.sum(axis=1)
        return np.column_stack([self._unmixed(by_v, rates, precision), self.stretch * by_ln])

    def ln_volume(self, q: Array, x: Array) -> Array:
        """ln of the determinant of the derivative of `point`, up to a constant."""
        if self.wiggle is None:
            return self.softplus.ln_volume(x)
        return self.stretch * q[:, -1] - np.log(self._given(q)[1]).sum(axis=1) / 2

    def drift(self, q: Array, p: Array, x: Array, time: Array) -> tuple[Array, Array, Array]:
        """q, the momentum p and x after moving freely for a column of times, with reflections.

        It is reversible and keeps volume. The path in x is a parabola only at a fixed wiggle, so
        that moves on its own, before and after the rest, and turns back rather than cross an edge.
        """
        q, p, x = q.copy(), p.copy(), self.softplus.inverse(x)
        self._wiggled(q, p, x, time / 2)
        self._bounced(q, p, x, time)
        self._wiggled(q, p, x, time / 2)
        return q, p, self.softplus(x)

    def with_means(self, points: Array, slopes: Array) -> Self:
        """With `means` fitted to draws from the posterior, and the gradients of ln of it there.

        A Newton step from each draw finds its mean with far less noise than the draw itself.
        """
        q = self._plain(points)
        first, second = np.triu_indices(self.outer + 1)
        terms = np.column_stack([np.ones(len(q)), q[:, : self.outer]])
        # With too few draws for the quadratic terms, the fit is linear.
        used = (first == 0) | (len(q) >= 3 * len(first))
        first, second = first[used], second[used]
        design = terms[:, first] * terms[:, second]
        roots = np.sqrt(self._given(q)[1])
        misses = (
            q[:, self.outer : len(self.widths)] * roots
            + self.softplus.slope(points, slopes) @ self.modes[:, self.outer :]
        )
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

    @cached_property
    def _single(self) -> Array:
        """`modes` for the force, in which an error only costs acceptance."""
        return self.modes.astype(np.float32)

    def _plain(self, x: Array) -> Array:
        """`coordinates`, before `widths` and `mixing`."""
        q, inner = np.zeros(x.shape), slice(self.outer, len(self.widths))
        q[:, : len(self.widths)] = (self.softplus.inverse(x) - self.centre) @ self.inverse.T
        if self.wiggle is not None:
            q[:, -1] = np.log(x[:, self.wiggle] / self.centre[self.wiggle]) / self.stretch
        excess, precision = self._given(q)
        q[:, inner] -= (self._mean(q)[0] - excess * self.offsets) / precision
        q[:, inner] *= np.sqrt(precision)
        return q

    def _given(self, q: Array) -> tuple[Any, Any]:
        """The strength over that at the centre, less 1, and the precision of each mode."""
        if self.wiggle is None:
            return 0.0, 1.0
        ratio = np.exp(-2 * self.stretch * q[:, -1:])
        return ratio - 1, 1 - self.shares + ratio * self.shares

    def _mean(self, v: Array, constant: float = 1.0) -> tuple[Array, Array]:
        """`means` at the outer coordinates that start `v`, and its derivatives by them."""
        terms = np.empty((len(v), self.outer + 1))
        terms[:, 0], terms[:, 1:] = constant, v[:, : self.outer]
        half = terms @ self.means.reshape(-1, self.outer + 1).T
        half = half.reshape(len(v), -1, self.outer + 1)
        return np.matvec(half, terms), 2 * half[..., 1:]

    def _mixed(self, q: Array) -> Array:
        v, head = q[:, : len(self.widths)] * self.widths, slice(len(self.mixing))
        v[:, head] = v[:, head] @ self.mixing.T
        return v

    def _unmixed(self, slope: Array, rates: Array, precision: Any) -> Array:
        """A derivative by the amounts of `modes`, as one by q."""
        inner, head = slope[:, self.outer :], slice(len(self.mixing))
        slope[:, : self.outer] += np.vecmat(inner / precision, rates)
        inner /= np.sqrt(precision)
        slope[:, head] = slope[:, head] @ self.mixing
        return slope * self.widths

    def _wiggled(self, q: Array, p: Array, x: Array, time: Array) -> None:
        if self.wiggle is not None:
            ahead = q.copy()
            ahead[:, -1:] += time * p[:, -1:]
            inside = self.constraints.hold(moved := self._point(ahead))
            q[inside], x[inside] = ahead[inside], moved[inside]
            p[~inside, -1] *= -1

    def _bounced(self, q: Array, p: Array, x: Array, time: Array) -> None:
        own, everyone = slice(len(self.widths)), np.arange(len(q))
        rows: Any = slice(None)
        for _ in range(_MOST_BOUNCES):
            velocity, bend = self._path(q[rows], p[rows])
            met, when, normals = self.constraints.first_met(x[rows], velocity, bend, time)
            taken = time.copy()
            taken[met] = when
            q[rows, own] += taken * p[rows, own]
            x[rows] += taken * (velocity if bend is None else velocity + taken * bend)
            if not met.size:
                return
            rows, time = everyone[rows][met], time[met] - when
            rates = self._mean(self._mixed(q[rows]))[1]
            normals = self._unmixed(normals @ self.modes, rates, self._given(q[rows])[1])
            along = np.vecdot(normals, p[rows, own]) / np.vecdot(normals, normals)
            p[rows, own] -= 2 * along[:, None] * normals
        x[rows] = np.nan

    def _path(self, q: Array, p: Array) -> tuple[Array, Array | None]:
        """The terms in t and in t^2 of x, as q moves by t p."""
        speeds, inner, precision = self._mixed(p), slice(self.outer, None), self._given(q)[1]
        speeds[:, inner] /= np.sqrt(precision)
        if not self.outer:
            return speeds @ self.modes.T, None
        rates, curved = self._mean(self._mixed(q))[1], self._mean(speeds, 0)[0]
        speeds[:, inner] += np.matvec(rates, speeds[:, : self.outer]) / precision
        return speeds @ self.modes.T, curved / precision @ self.modes[:, inner].T
