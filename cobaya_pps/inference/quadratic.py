"""The minimum of a quadratic under linear inequalities: one Newton step."""

import numpy as np
from scipy.optimize import nnls

from cobaya_pps.arrays import Array, Matrix, dense
from cobaya_pps.posteriors.curvature import Root


def constrained_step(gradient: Array, root: Root, rows: Matrix, limits: Array) -> Array:
    """The d that minimises ``gradient @ d + d @ curvature @ d`` with ``rows @ d >= limits``.

    The curvature comes as its `root`, and d = 0 must be allowed. In whitened coordinates the
    answer is the allowed point nearest to the free minimum, which non-negative least squares finds
    (Lawson and Hanson, Solving Least Squares Problems, chapter 23). A constraint joins only once
    it is broken, so thousands of idle bounds cost nothing.
    """
    free = -root.times(root.transpose_times(gradient / 2))
    step, active = free, np.zeros(len(limits), dtype=bool)
    while (broken := (rows @ step < limits) & ~active).any():
        active |= broken
        normals = root.transpose_times(dense(rows[active]).T)
        lengths = np.linalg.norm(normals, axis=0)
        distances = (limits[active] - rows[active] @ free) / lengths
        scale = distances.max()
        system = np.vstack([normals / lengths, distances / scale])
        target = np.append(np.zeros(len(free)), 1)
        residual = system @ nnls(system, target, maxiter=30 * len(distances))[0] - target
        step = free - scale * root.times(residual[:-1] / residual[-1])
    return step
