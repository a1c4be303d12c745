"""Products with a kernel that skip its zeros.

No k below l over the distance to last scattering reaches the multipole l. So for fine bins, equally
spaced in ln k, most of each row is a leading run of zeros.
"""

import numpy as np

from cobaya_pps.arrays import Array

_STEPS = 8


class Staircase:
    """`matrix` as a few dense blocks, each of rows that begin at about the same column."""

    def __init__(self, matrix: Array) -> None:
        self._shape, self._dtype = matrix.shape, matrix.dtype
        starts = (matrix != 0).argmax(axis=1)
        levels = starts * _STEPS // (starts.max() + 1)
        self._blocks = []
        for level in np.unique(levels):
            rows = np.flatnonzero(levels == level)
            first = int(starts[rows].min())
            self._blocks.append((rows, first, matrix[rows, first:]))

    def times(self, nodes: Array) -> Array:
        """``matrix @ nodes``."""
        result = np.empty(self._shape[0], self._dtype)
        for rows, first, block in self._blocks:
            result[rows] = block.dot(nodes[first:])
        return result

    def transposed_times(self, slope: Array) -> Array:
        """``slope @ matrix``."""
        result = np.zeros(self._shape[1], self._dtype)
        for rows, first, block in self._blocks:
            result[first:] += slope[rows].dot(block)
        return result
