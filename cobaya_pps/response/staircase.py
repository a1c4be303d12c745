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
        self._shape = matrix.shape
        starts = (matrix != 0).argmax(axis=1)
        levels = starts * _STEPS // (starts.max() + 1)
        self._blocks = []
        for level in np.unique(levels):
            rows = np.flatnonzero(levels == level)
            first = int(starts[rows].min())
            self._blocks.append((rows, first, matrix[rows, first:]))

    def times(self, vectors: Array) -> Array:
        """``vectors @ matrix.T``."""
        result = np.empty((*vectors.shape[:-1], self._shape[0]))
        for rows, first, block in self._blocks:
            result[..., rows] = vectors[..., first:] @ block.T
        return result

    def transposed_times(self, vectors: Array) -> Array:
        """``vectors @ matrix``."""
        result = np.zeros((*vectors.shape[:-1], self._shape[1]))
        for rows, first, block in self._blocks:
            result[..., first:] += vectors[..., rows] @ block
        return result
