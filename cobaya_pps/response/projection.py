"""A basis as seen from CAMB's grid of wavenumbers."""

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.spectrum.basis import Basis


def basis_on_grid(basis: Basis, q: Array) -> Matrix:
    """The matrix that turns node values into the P by which to multiply each point of `q`.

    Where the grid resolves the spectrum that is P at the point, as in CAMB. Elsewhere a point
    sample could miss whole bins, so the kernel is interpolated linearly between the points and
    integrated against the basis, which averages P under a triangle about each point.
    """
    ln_q = np.log(q)
    left, right = np.append(ln_q[0], ln_q[:-1]), np.append(ln_q[1:], ln_q[-1])
    unresolved = basis.resolution.narrowest(left, right) < 0.7 * (right - left) / 2
    sampled = basis.matrix(ln_q)
    if not unresolved.any():
        return sampled
    keep, average = (sparse.diags_array(mask.astype(float)) for mask in (~unresolved, unresolved))
    return keep @ sampled + average @ _averaged(basis, q)


def joints(basis: Basis) -> Array:
    """The ln k at which to cut an integral: the joints of `basis`, and across any narrow weight."""
    resolution = basis.resolution
    stretches = zip(resolution.start, resolution.end, resolution.width, strict=True)
    narrow = [np.arange(*one) for one in stretches if one[1] - one[0] > 10 * one[2] > 0]
    return np.concatenate([basis.functions.edges, *narrow])


def quadrature(cuts: Array, order: int) -> tuple[Array, Array]:
    """Gauss-Legendre points and weights, with `order` of them between each two `cuts`."""
    (points, weights), lengths = np.polynomial.legendre.leggauss(order), np.diff(cuts)[:, None]
    return (cuts[:-1, None] + lengths * (points + 1) / 2).ravel(), (lengths * weights / 2).ravel()


def _averaged(basis: Basis, q: Array) -> Matrix:
    k, dk = quadrature(np.union1d(q, np.clip(np.exp(joints(basis)), q[0], q[-1])), 5)
    cell = np.searchsorted(q[1:-1], k)
    rise = (k - q[cell]) / np.diff(q)[cell]
    triangles = sparse.csr_array(
        (
            np.append(dk * (1 - rise), dk * rise),
            (np.append(cell, cell + 1), np.tile(np.arange(len(k)), 2)),
        ),
        shape=(len(q), len(k)),
    )
    return sparse.diags_array(1 / triangles.sum(axis=1)) @ triangles @ basis.matrix(np.log(k))


def fingerprint(basis: Basis) -> Array:
    """Numbers that tell `basis` from any other."""
    coefficients = np.random.default_rng(0).random(basis.size)
    shape = basis_on_grid(basis, np.geomspace(5e-6, 3, 4096)) @ coefficients
    return np.concatenate(
        [basis.functions.edges, shape, basis.matrix(np.log([10, 100])) @ coefficients]
    )
