"""A change of variable for nodes of ln P that no penalty holds together.

The data fix sums of P over neighbouring nodes, so each node can sink to its lower bound while the
others make up for it. In ln P that is a narrow valley with sharp bends. With P = s ln(1 + e^u) the
valley is straight where P is above s, and below s the prior, which is flat in ln P, is flat in u.
"""

from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array


@dataclass(frozen=True)
class Softplus:
    """The map from u to x, which differ only at the indices `nodes`, each with one of `scales`."""

    nodes: Array
    scales: Array

    def __call__(self, u: Array) -> Array:
        x = u.copy() if self.nodes.size else u
        x[..., self.nodes] = np.log(self.scales * np.logaddexp(0, u[..., self.nodes]))
        return x

    def inverse(self, x: Array) -> Array:
        u, ratio = x.copy(), self._ratio(x)
        u[..., self.nodes] = ratio + np.log(-np.expm1(-ratio))
        return u

    def ln_volume(self, x: Array) -> Array:
        """ln of the determinant of dx/du."""
        ratio = self._ratio(x)
        return np.log(-np.expm1(-ratio) / ratio).sum(axis=-1)

    def slope(self, x: Array, slope: Array) -> Array:
        """From the gradient of ln of a density in x, that of ln of the density in u."""
        if not self.nodes.size:
            return slope
        ratio, result = self._ratio(x), slope.copy()
        rise = -np.expm1(-ratio)
        result[..., self.nodes] = (slope[..., self.nodes] - 1) * rise / ratio + 1 - rise
        return result

    def _ratio(self, x: Array) -> Array:
        return np.exp(x[..., self.nodes]) / self.scales


IDENTITY = Softplus(np.empty(0, dtype=int), np.empty(0))
