"""Array types and the layout of CMB spectra, shared by every layer.

CMB spectra travel as ``dl``, of shape ``(..., 3, lmax + 1)``: D_l = l(l+1)C_l/2pi in uK^2, with
rows in the order of `SPECTRA` and the last axis indexed by l from 0. Leading axes are a batch.

Lensing and tensors add further rows of `ALL_SPECTRA`, with the potential as [l(l+1)]^2 C_l/2pi.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtbtrs

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""A two-dimensional NumPy array or SciPy sparse array."""

ALL_SPECTRA = ("tt", "te", "ee", "bb", "pp", "pt", "pe")
TT, TE, EE, BB, PP = range(5)
MAX_MULTIPOLE = 12_000


def dense(matrix: Matrix) -> Array:
    """Return `matrix` as a NumPy array."""
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def apply(matrix: Matrix, vectors: Array) -> Array:
    """Multiply the last axis of `vectors` by `matrix`, whatever the batch axes."""
    if vectors.ndim == 1:
        return matrix.dot(vectors) if isinstance(matrix, np.ndarray) else matrix @ vectors
    flat = vectors.reshape(-1, vectors.shape[-1])
    product = flat @ matrix.T if isinstance(matrix, np.ndarray) else (matrix @ flat.T).T
    return product.reshape(*vectors.shape[:-1], matrix.shape[0])


def least(values: Array) -> float:
    """``values.min()``, NaN included, in a third of the time for the short arrays of one step."""
    return values.item(values.argmin())


def every(marks: Array) -> bool:
    """``marks.all()``, as much quicker."""
    return np.count_nonzero(marks) == marks.size


def cell_edges(k: Array) -> Array:
    """The ends of the ascending `k`, and the points halfway in ln k between neighbours."""
    return np.concatenate([k[:1], np.sqrt(k[1:] * k[:-1]), k[-1:]])


def stretches(k: Array, marked: Array) -> list[list[float]]:
    """``[k_low, k_high]`` of each run of `marked` points among the ascending `k`."""
    changes = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return cell_edges(k)[changes].reshape(-1, 2).tolist()


def spectrum_levels(dl: Array, rows: Iterable[int]) -> Array:
    """The size of `rows` of one ``dl``, and 0 elsewhere; for a cross-spectrum, of its fields."""
    levels = np.zeros_like(dl)
    for row in rows:
        first, second = {TE: (TT, EE), PP + 1: (PP, TT), PP + 2: (PP, EE)}.get(row, (row, row))
        levels[row] = np.sqrt(np.abs(dl[first] * dl[second]))
    return levels


def solve_bands(bands: Array, columns: Array, trans: str = "N") -> Array:
    """Solve with an upper triangle, stored by `bands` as LAPACK does, or its transpose ("T")."""
    if not columns.size:  # SciPy's dtbtrs would corrupt the heap.
        return columns
    return dtbtrs(bands, columns.reshape(len(columns), -1), trans=trans)[0].reshape(columns.shape)
