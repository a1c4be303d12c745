"""Wigner's small d-functions."""

from collections.abc import Sequence
from math import comb

import numpy as np

from cobaya_pps.arrays import Array


def wigner_d(pairs: Sequence[tuple[int, int]], ell: Array, theta: Array) -> Array:
    """d^l_mn(theta) for each ``(m, n)`` of `pairs`, with m - n even, at the ascending `ell`.

    The result has the shape ``(len(pairs), len(theta), len(ell))``. It comes from the recurrence
    in l, which is stable upwards.
    """
    m, n = np.array(pairs, dtype=float).T[..., None]
    lowest, cosine = np.maximum(abs(m), abs(n))[:, 0], np.cos(theta)
    first = np.array([_lowest(*pair, theta) for pair in pairs])
    every = np.arange(ell[-1] + 2.0)[:, None, None]
    roots = np.sqrt(np.maximum((every**2 - m * m) * (every**2 - n * n), 0))
    below, ahead = every[:-1], every[1:]
    divisor = np.where(roots[1:] > 0, np.maximum(below, 1e-300) * roots[1:], np.inf)
    rise, shift = (2 * below + 1) * below * ahead / divisor, (2 * below + 1) * m * n / divisor
    fall = ahead * roots[:-1] / divisor
    rise[0] = 1  # The limit for d_00, which alone starts at l = 0.

    result, places = np.empty((len(ell), *first.shape)), {x: i for i, x in enumerate(ell.tolist())}
    previous, current = np.zeros((2, *first.shape))
    for degree in range(ell[-1] + 1):
        if degree <= lowest.max():
            current[lowest == degree] = first[lowest == degree]
        if degree in places:
            result[places[degree]] = current
        following = (rise[degree] * cosine - shift[degree]) * current - fall[degree] * previous
        previous, current = current, following
    return np.moveaxis(result, 0, -1)


def _lowest(m: int, n: int, theta: Array) -> Array:
    """At l = max(|m|, |n|)."""
    a, b = abs(m - n), abs(m + n)
    return comb(a + b, a) ** 0.5 * np.sin(theta / 2) ** a * np.cos(theta / 2) ** b
