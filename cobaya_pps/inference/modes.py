"""The modes in which the data's curvature and the penalty are both diagonal.

With A the whitened Jacobian, L the penalty's operator and y = T z, the curvature of a fit is

    H = A'A + 2 strength L'L,    T'HT = diag(information + 2 strength penalised).

One decomposition therefore gives the errors, the resolution and the Newton step at every strength.
It is the generalised singular value decomposition, found by solving for Ly in place of y. That
keeps its accuracy when thousands of bins make L'L too ill-conditioned to add to anything.
"""

from functools import cached_property

import numpy as np
from scipy.optimize import brentq

from cobaya_pps.arrays import Array, Matrix, apply
from cobaya_pps.spectrum.penalty import Penalty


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
        self.jacobian, self._penalty = jacobian, penalty
        null = np.linalg.qr(penalty.null_space)[0]
        free_images, sizes, turn = np.linalg.svd(jacobian @ null, full_matrices=False)
        self.n_free = null.shape[1]
        if np.sum(sizes > 1e-9 * sizes.max(initial=0)) < self.n_free:
            raise ValueError(
                "The data cannot fix even the smoothest spectrum. Check that the range of k "
                "overlaps the multipoles, which lie near l = 14,000 k."
            )
        self._free = null @ turn.T / sizes
        rough = penalty.pull(jacobian)
        self._overlap = free_images.T @ rough
        images, sizes, self._turn = np.linalg.svd(
            rough - free_images @ self._overlap, full_matrices=False
        )
        self.vectors = np.hstack([self._free, self._lift(self._turn.T)])
        self.images = np.hstack([free_images, images])
        self.information = np.append(np.ones(self.n_free), sizes**2)
        self.penalised = (np.arange(len(self.information)) >= self.n_free).astype(float)
        self.rank = self.n_free + int(np.sum(sizes > 1e-10 * sizes[0]))

    @cached_property
    def hidden(self) -> Array:
        """With more nodes than data, further columns of T that span what the data do not see."""
        seen, total = self._turn.shape
        if seen == total:
            return np.empty((self._penalty.size, 0))
        projector = self._turn.T @ -self._turn
        projector[np.diag_indices(total)] += 1
        return self._lift(projector)

    def coordinates(self, y: Array, complete: bool) -> Array:
        """z for a batch of `y`, along `vectors`, and if `complete` along `hidden` too."""
        rough = apply(self._penalty.operator, y)
        parts = [y @ (self.jacobian.T @ self.images[:, : self.n_free]), rough @ self._turn.T]
        if complete and self.hidden.size:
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

    def covariances(self, strength: float) -> tuple[Array, Array]:
        """Type I, H^-1, and type II, H^-1 A'A H^-1: equations 25 and 29 of the paper."""
        roots = self.vectors / np.sqrt(self.curvature(strength)), self.vectors * self.gain(strength)
        first, second = (root @ root.T for root in roots)
        if self.hidden.size:
            rest = self._lift(self.hidden.T)  # `hidden` times its transpose, for far less work.
            rest /= 2 * strength
            first += rest.T
        return first, second

    def resolution(self, strength: float) -> Array:
        """H^-1 A'A. Row i is how the estimate at node i responds to the truth at each node."""
        return (self.vectors * self.gain(strength)) @ self.duals

    @cached_property
    def duals(self) -> Array:
        """The response of the whitened data to each node, along each of `images`."""
        return self.images.T @ self.jacobian

    def _lift(self, columns: Array) -> Array:
        """Node values with these Ly, of which the data see no part as an unpenalised mode."""
        lifted = self._penalty.integrate(columns)
        lifted -= ((self._overlap @ columns).T @ self._free.T).T
        return lifted


def kernel_widths(resolution: Array, ln_k: Array) -> Array:
    """The width in ln k of each row of `resolution`: for a Gaussian, its full width at half height.

    It is the stretch that the kernel's square fills, which ripples and side lobes cannot make jump.
    """
    # The outer nodes stand for all that lies beyond them, and so have no density.
    cells, squares = np.gradient(ln_k)[1:-1], resolution[:, 1:-1] ** 2
    filled = (squares @ (1 / cells)) ** 2 / np.einsum("ij,ij,j->i", squares, squares, cells**-3)
    return 2 * np.sqrt(np.log(2) / np.pi) * filled
