"""The modes in which the data's curvature and the penalty are both diagonal.

With A the whitened Jacobian, L the penalty's operator and y = T z, the curvature of a fit is

    H = A'A + 2 strength L'L,    T'HT = diag(information + 2 strength penalised).

One decomposition therefore gives the errors, the resolution and the Newton step at every strength.
It is the generalised singular value decomposition, found by solving for Ly in place of y. That
keeps its accuracy when thousands of bins make L'L too ill-conditioned to add to anything.
"""

from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy.optimize import brentq

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.spectrum.penalty import Penalty

Nodes: TypeAlias = Array | slice
ALL = slice(None)
_MOST_PROBES = 1000


class Modes:
    """The modes of `jacobian`, which is A, and `penalty`; unpenalised and best measured first.

    Attributes
    ----------
    vectors, images
        For each mode, a column of T, and the unit vector along which A takes it.
    information, penalised
        The diagonals of T'A'AT and T'L'LT. The second is 0 or 1.
    """

    def __init__(self, jacobian: Array, penalty: Penalty) -> None:
        self.jacobian, self.penalty = jacobian, penalty
        null = np.linalg.qr(penalty.null_space)[0]
        free_images, sizes, turn = np.linalg.svd(jacobian @ null, full_matrices=False)
        self.n_free = null.shape[1]
        if np.sum(sizes > 1e-9 * sizes.max(initial=0)) < self.n_free:
            raise ValueError(
                "The data cannot fix even the smoothest spectrum. Check that the range of k "
                "overlaps the multipoles, which lie near l = 14,000 k."
            )
        free = null @ turn.T / sizes
        rough = penalty.integrate_rows(jacobian)
        self._overlap = free_images.T @ rough
        rough = (rough - free_images @ self._overlap).T  # LAPACK is quicker this way round.
        self._turn, sizes, images = (part.T for part in np.linalg.svd(rough, full_matrices=False))
        # The data must see no part of a penalised mode as an unpenalised one.
        lifted = penalty.integrate(self._turn.T) - free @ (self._overlap @ self._turn.T)
        self.vectors = np.hstack([free, lifted])
        self.images = np.hstack([free_images, images])
        self.information = np.append(np.ones(self.n_free), sizes**2)
        self.penalised = (np.arange(len(self.information)) >= self.n_free).astype(float)
        self.rank = self.n_free + int(np.sum(sizes > 1e-10 * sizes[0]))

    @cached_property
    def hidden(self) -> Array:
        """With more nodes than data, further columns of T that span what the data do not see."""
        if len(self._turn) == self._turn.shape[1]:
            return np.empty((self.penalty.size, 0))
        seen = (np.vstack([self._overlap, self._turn]).T @ self.vectors.T).T  # In Z's own order.
        return np.subtract(self.penalty.right_inverse, seen, out=seen)

    def coordinates(self, y: Array, complete: bool) -> Array:
        """z for a batch of `y`, along `vectors`, and if `complete` along `hidden` too."""
        rough = apply(self.penalty.operator, y)
        parts = [y @ (self.jacobian.T @ self.images[:, : self.n_free]), rough @ self._turn.T]
        if complete and len(self._turn) < rough.shape[-1]:
            parts.append(rough - parts[1] @ self._turn)
        return np.concatenate(parts, axis=-1)

    def curvature(self, strength: float) -> Array:
        """The diagonal of T'HT."""
        return self.information + 2 * strength * self.penalised

    def gain(self, strength: float) -> Array:
        """The change in each mode for a unit change in the whitened data along its image."""
        return np.sqrt(self.information) / self.curvature(strength)

    def dof(self, strength: float) -> float:
        """The effective degrees of freedom: the trace of H^-1 A'A."""
        return float(np.sum(self.information / self.curvature(strength)))

    def strength_for(self, dof: float) -> float:
        """The strength that leaves `dof`, which must lie between `n_free` and `rank`."""
        low, high = np.log(self.information[[self.rank - 1, self.n_free]]) + np.array([-20, 20])
        return float(np.exp(brentq(lambda t: self.dof(np.exp(t)) - dof, low, high)))

    def sigmas(self, strength: float, rows: Matrix = None) -> tuple[Array, Array]:
        """The errors of type I and II, of each node or of the sums of nodes in `rows`."""
        seen, hidden = (x if rows is None else rows @ x for x in (self.vectors, self.hidden))
        squares = seen**2
        first = squares @ (1 / self.curvature(strength))
        if hidden.size:
            first += np.einsum("ij,ij->i", hidden, hidden) / (2 * strength)
        return np.sqrt(first), np.sqrt(squares @ self.gain(strength) ** 2)

    def covariance_I(self, strength: float, nodes: Nodes = ALL) -> Array:
        """H^-1 among `nodes`: equation 25 of the paper."""
        root = self.vectors[nodes] / np.sqrt(self.curvature(strength))
        if self.hidden.size:
            root = np.hstack([root, self.hidden[nodes] / np.sqrt(2 * strength)])
        return root @ root.T

    def covariance_II(self, strength: float, nodes: Nodes = ALL) -> Array:
        """H^-1 A'A H^-1 among `nodes`: equation 29."""
        root = self.vectors[nodes] * self.gain(strength)
        return root @ root.T

    def resolution(self, strength: float, nodes: Nodes = ALL) -> Array:
        """H^-1 A'A: for each of `nodes`, how its estimate responds to the truth at every node."""
        return (self.vectors[nodes] * self.gain(strength)) @ self.duals

    def widths(self, strength: float, ln_k: Array) -> Array:
        """The width in ln k of each node's `resolution`; for a Gaussian, at half its height.

        It is the stretch that the kernel's square fills, which side lobes cannot make jump.
        """
        probes = spread_out(ln_k, _MOST_PROBES)
        # The outer nodes stand for all that lies beyond them, and so have no density.
        cells, squares = np.gradient(ln_k)[1:-1], self.resolution(strength, probes)[:, 1:-1] ** 2
        filled = (squares @ (1 / cells)) ** 2 / (squares**2 @ cells**-3)
        return 2 * np.sqrt(np.log(2) / np.pi) * np.interp(ln_k, ln_k[probes], filled)

    @cached_property
    def duals(self) -> Array:
        """The response of the whitened data to each node, along each of `images`."""
        free, rest = np.split(self.images, [self.n_free], axis=1)
        along = free.T @ self.jacobian
        # The image of a mode that the data do not see is arbitrary, and may repeat a free one.
        return np.vstack([along, rest.T @ (self.jacobian - free @ along)])


def spread_out(ln_k: Array, most: int) -> Array:
    """The indices of up to `most` nodes, about evenly spaced in ln k."""
    if len(ln_k) <= most:
        return np.arange(len(ln_k))
    return np.unique(np.searchsorted(ln_k, np.linspace(ln_k[0], ln_k[-1], most)))
