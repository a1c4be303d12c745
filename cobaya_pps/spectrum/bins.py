"""Values in many narrow bins (Tocchini-Valentini, Hoffman and Silk 2006)."""

import numpy as np
from scipy import sparse

from cobaya_pps import checks
from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.spectrum.basis import Elements
from cobaya_pps.spectrum.penalty import Penalty
from cobaya_pps.spectrum.resolution import Resolution

MAX_BINS = 5000


def k_range(k_min: float, k_max: float) -> tuple[float, float]:
    """Check the options of these names."""
    low, high = checks.number("k_min", k_min, above=0), checks.number("k_max", k_max, above=0)
    if low >= high:
        raise ValueError(f"`k_min` ({low:g}) must be below `k_max` ({high:g}).")
    return low, high


class Bins:
    """`n_bins` values between `k_min` and `k_max`, held constant beyond them.

    Parameters
    ----------
    spacing
        ``log`` or ``linear``: equal steps in ln k or in k.
    interpolation
        ``linear`` joins nodes by straight lines in ln k, the outer ones at `k_min` and `k_max`.
        ``top_hat`` fills the range with flat bins, whose nodes are their centres.
    """

    has_corners = True

    def __init__(
        self,
        n_bins: int,
        k_min: float,
        k_max: float,
        spacing: str = "log",
        interpolation: str = "linear",
    ) -> None:
        self.size = checks.integer("n_bins", n_bins, 2, MAX_BINS)
        low, high = k_range(k_min, k_max)
        logarithmic = checks.choice("spacing", spacing, ("log", "linear")) == "log"
        spaced = np.geomspace if logarithmic else np.linspace
        if checks.choice("interpolation", interpolation, ("linear", "top_hat")) == "linear":
            self.k = spaced(low, high, self.size)
            self._elements = Elements(np.log(self.k), degree=1)
        else:
            edges_and_centres = spaced(low, high, 2 * self.size + 1)
            self.k = edges_and_centres[1::2]
            self._elements = Elements(np.log(edges_and_centres[::2]), degree=0)
        self.edges = self._elements.edges
        # A corner is far harder to sample than its neighbours' spacing suggests.
        self.resolution = Resolution.between(self.edges, self._elements.degree / 6)

    def matrix(self, ln_k: Array) -> Matrix:
        return self._elements.matrix(ln_k)

    def end_slopes(self) -> Array:
        """The rows that give dy/dln k between the first two nodes and between the last two."""
        return _divided_difference(np.log(self.k))[[0, self.size - 2]].toarray()

    def degree_for_exp(self) -> int:
        """The degree of polynomial that follows exp(y) between neighbouring edges."""
        if self._elements.degree == 0:
            return 0
        return 6 if self.size <= 40 else 4 if self.size <= 150 else 2

    def penalty(self, order: int, variable: str) -> Penalty:
        """Squared divided differences of the nodes, times their spacing."""
        u = np.log(self.k) if variable == "lnk" else self.k
        operator = sparse.eye_array(self.size, format="csr")
        for _ in range(order):
            operator, du = _divided_difference(u) @ operator, np.diff(u)
            u = (u[1:] + u[:-1]) / 2
        return Penalty(sparse.csr_array(operator.multiply(np.sqrt(du)[:, None])))

    def is_positive(self, y: Array) -> Array:
        return y.min(axis=-1) > 0

    @property
    def guards(self) -> Matrix:
        """Rows G such that ``G @ y > 0`` makes the curve positive: the nodes themselves."""
        return sparse.eye_array(self.size)


def _divided_difference(u: Array) -> Matrix:
    rows, inverse = np.arange(len(u) - 1), 1 / np.diff(u)
    return sparse.csr_array(
        (np.append(-inverse, inverse), (np.tile(rows, 2), np.append(rows, rows + 1))),
        shape=(len(u) - 1, len(u)),
    )
