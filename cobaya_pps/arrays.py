"""Array types and the layout of CMB spectra, shared by every layer.

CMB spectra travel as ``dl``, of shape ``(..., 3, lmax + 1)``: D_l = l(l+1)C_l/2pi in uK^2, with
rows in the order of `SPECTRA` and the last axis indexed by l from 0. Leading axes are a batch.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional NumPy array or SciPy sparse array."""

SPECTRA = ("tt", "te", "ee")
TT, TE, EE = range(3)
MAX_MULTIPOLE = 5000


def dense(matrix: Matrix) -> Array:
    """Return `matrix` as a NumPy array."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def apply(matrix: Matrix, vectors: Array) -> Array:
    """Multiply the last axis of `vectors` by `matrix`, whatever the batch axes."""
    if vectors.ndim == 1:
        return matrix.dot(vectors) if isinstance(matrix, np.ndarray) else matrix @ vectors
    flat = vectors.reshape(-1, vectors.shape[-1])
    return (matrix @ flat.T).T.reshape(*vectors.shape[:-1], matrix.shape[0])


def least(values: Array) -> float:
    """``values.min()``, NaN included, in a third of the time for the short arrays of one step."""
    return values.item(values.argmin())


def cell_edges(k: Array) -> Array:
    """The ends of the ascending `k`, and the points halfway in ln k between neighbours."""
    return np.concatenate([k[:1], np.sqrt(k[1:] * k[:-1]), k[-1:]])


def stretches(k: Array, marked: Array) -> list[list[float]]:
    """``[k_low, k_high]`` of each run of `marked` points among the ascending `k`."""
    changes = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return cell_edges(k)[changes].reshape(-1, 2).tolist()
