"""The minimum of a quadratic under linear inequalities: one Newton step."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls

from cobaya_pps.arrays import Array, Matrix, dense


def constrained_step(gradient: Array, curvature: Array, rows: Matrix, limits: Array) -> Array:
    """The d that minimises ``gradient @ d + d @ curvature @ d`` with ``rows @ d >= limits``.

    `curvature` must be positive definite, and d = 0 must be allowed. In whitened coordinates the
    answer is the allowed point nearest to the free minimum, which non-negative least squares finds
    (Lawson and Hanson, Solving Least Squares Problems, chapter 23). A constraint joins only once
    it is broken, so thousands of idle bounds cost nothing.
    """
    root = cholesky(curvature)
    free = -solve_triangular(root, solve_triangular(root, gradient / 2, trans="T"))
    step, active = free, np.zeros(len(limits), dtype=bool)
    while (broken := (rows @ step < limits) & ~active).any():
        active |= broken
        normals = solve_triangular(root, dense(rows[active]).T, trans="T")
        lengths = np.linalg.norm(normals, axis=0)
        distances = (limits[active] - rows[active] @ free) / lengths
        scale = distances.max()
        system = np.vstack([normals / lengths, distances / scale])
        target = np.append(np.zeros(len(free)), 1)
        residual = system @ nnls(system, target, maxiter=30 * len(distances))[0] - target
        step = free - scale * solve_triangular(root, residual[:-1] / residual[-1])
    return step
