"""The quadratic through a function's values about a point."""

import itertools
from collections.abc import Callable

import numpy as np

from cobaya_pps.arrays import Array


def quadratic(function: Callable[[Array], float], count: int) -> tuple[Array, Array]:
    """The gradient and the Hessian at zero, by unit steps in each of `count` variables.

    Beside a hard wall there is no derivative, and the result is 0.
    """
    axes, middle = np.eye(count), function(np.zeros(count))
    up, down = (np.array([function(sign * axis) for axis in axes]) for sign in (1, -1))
    with np.errstate(invalid="ignore"):
        slope, bend = (up - down) / 2, up + down - 2 * middle
        hessian = np.diag(bend)
        for i, j in itertools.combinations(range(count), 2):
            both = function(axes[i] + axes[j]) + function(-axes[i] - axes[j]) - 2 * middle
            hessian[i, j] = hessian[j, i] = (both - bend[i] - bend[j]) / 2
    return np.nan_to_num(slope, posinf=0, neginf=0), np.nan_to_num(hessian, posinf=0, neginf=0)
