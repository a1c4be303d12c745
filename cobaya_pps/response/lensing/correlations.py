"""The lensing of the CMB spectra, for any spectra and any potential, with its exact derivative.

This is the curved-sky correlation-function method of Challinor and Lewis (2005), with the range
of angles, the tapers and the high-l template that CAMB's ``lensing.f90`` gives it. With
x = l(l+1), and sigma^2 and C_gl,2 from the potential, each correlation function changes by

    sum over l of (2l+1)/4pi C_l [exp(-x sigma^2/2) (d_0 + x C_gl,2 d_1 + (x C_gl,2)^2 d_2) - d_0],

where each d is a sum of Wigner functions. Only small angles count, at which the bracket is smooth
in l, so it is evaluated at a few hundred multipoles. No part of this depends on the cosmology.
"""

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.response.lensing.continuation import PotentialTail, spectrum_tail
from cobaya_pps.response.lensing.ripples import Ripples
from cobaya_pps.response.lensing.wigner import wigner_d
from cobaya_pps.response.multipoles import MultipoleGrid

# For TT, TE, Q+iU times its conjugate, and times itself: d_0, d_1 and d_2, as {(m, n): factor}.
_TERMS: tuple[tuple[dict[tuple[int, int], float], ...], ...] = (
    ({(0, 0): 1}, {(1, -1): 1 / 2}, {(0, 0): 1 / 16, (2, -2): 1 / 16}),
    ({(2, 0): 1}, {(1, 1): 1 / 4, (3, -1): 1 / 4}, {(2, 0): 3 / 32, (4, -2): 1 / 32}),
    ({(2, 2): 1}, {(3, 1): 1 / 2}, {(2, 2): 1 / 16, (4, 0): 1 / 16}),
    (
        {(2, -2): 1},
        {(1, -1): 1 / 4, (3, -3): 1 / 4},
        {(2, -2): 1 / 16, (0, 0): 1 / 32, (4, -4): 1 / 32},
    ),
)
_SOURCES = [0, 1, 2, 2]  # The spectrum behind each of those.
_TO_SPECTRA = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0.5, 0.5], [0, 0, 0.5, -0.5]])
_RANGE = np.pi / 32
# With these the result is within 1e-4 of CAMB's own.
_L_STEP, _CROWDED = 24, 10
_NEAREST, _FURTHEST = 3000, 10_000  # Where the sums over the unlensed spectra end.


class Lensing:
    """For spectra on `grid`, of which those up to `lmax` are wanted.

    It maps the coefficients of TT, TE, EE and the potential, of shape ``(4, len(grid.ell))``, to
    those of the change in TT, TE, EE and BB. `boost` widens the range of angles, as CAMB's does.
    With `all_angles`, `Ripples` adds those beyond it.
    """

    def __init__(
        self, grid: MultipoleGrid, lmax: int, boost: float = 1.0, all_angles: bool = False
    ) -> None:
        extent = max(lmax + 50 + max(750, int(np.ceil((0.45 * lmax + 400) * boost))), _NEAREST)
        widest = min(_RANGE * boost, np.pi)
        taper, extent = min(widest / 4, 48 * np.pi / extent), max(min(extent, _FURTHEST), grid.lmax)
        samples = MultipoleGrid(_samples(extent, max(int(_L_STEP / boost), 1)), 1)
        theta, weights = _angles(widest, taper, lmax + min(1.4 * extent, 12_000))
        pairs = sorted({pair for orders in _TERMS for term in orders for pair in term})
        both = np.union1d(samples.ell, grid.ell)
        d = dict(zip(pairs, wigner_d(pairs, both, theta), strict=True))
        here, there = (np.searchsorted(both, one.ell) for one in (samples, grid))

        x = samples.ell * (samples.ell + 1.0)
        self._decay = -x / 2
        self._terms = (
            np.array(
                [
                    [
                        sum(f * d[pair][:, here] for pair, f in term.items()) * x**n
                        for n, term in orders
                    ]
                    for orders in map(enumerate, _TERMS)
                ]
            )
            .transpose(0, 2, 1, 3)
            .copy()
        )
        self._sums = _sums(grid, samples)
        self._deflection = np.array([1 - d[1, 1][:, here], d[1, -1][:, here]]) @ self._sums[3]
        self._tail = PotentialTail(grid)
        self._beyond = self._tail.deflection(theta)
        outputs = np.array([d[next(iter(orders[0]))][:, there] for orders in _TERMS])
        outputs *= weights[:, None] * (grid.ell * (grid.ell + 1.0))
        self._transforms = np.array([grid.splines(grid.ell, one.T).T for one in outputs])
        self._ripples = None
        if all_angles and widest < np.pi:
            self._ripples = Ripples(grid, widest - taper, lambda x: 1 - _taper(x, widest, taper))

    def __call__(self, spectra: Array) -> Array:
        """The change, for a batch. One spectrum's sums fill the CPU's cache, so they go in turn."""
        if spectra.ndim > 2:
            return np.array([self(one) for one in spectra])
        (variance, shear), weighted = self._deflections(spectra)[0], self._weighted(spectra)
        zeroth, first, second = self._orders(weighted, np.exp(np.outer(variance, self._decay)))
        zeroth = zeroth - np.matvec(self._terms[:, :, 0], weighted)
        change = self._spectra(zeroth + shear * (first + shear * second))
        if self._ripples:
            change[:3] += self._ripples(spectra)
        return change

    def jvp(self, spectra: Array, changes: Array) -> Array:
        """The Jacobian at `spectra`, times each of a batch of `changes` to them."""
        by_weighted, by_deflection, deflection = self._jacobian(spectra)
        moved = np.moveaxis(by_weighted @ np.moveaxis(self._weighted(changes), 0, -1), -1, 0)
        moved += np.einsum("dst,dtc->cst", by_deflection, deflection @ changes[:, 3].T)
        result = self._spectra(moved)
        if self._ripples:
            result[:, :3] += self._ripples.jvp(spectra, changes)
        return result

    def vjp(self, spectra: Array, slope: Array) -> Array:
        """For a batch, a derivative by the change as one by `spectra`."""
        if spectra.ndim > 2:
            return np.array([self.vjp(*row) for row in zip(spectra, slope, strict=True)])
        by_weighted, by_deflection, deflection = self._jacobian(spectra)
        by_sums, result = np.matvec(self._transforms, _TO_SPECTRA.T @ slope), np.zeros_like(spectra)
        np.add.at(
            result, _SOURCES, np.vecmat(np.vecmat(by_sums, by_weighted), self._sums[_SOURCES])
        )
        result[3] = np.tensordot(np.sum(by_deflection * by_sums, axis=1), deflection, 2)
        return result + self._ripples.vjp(spectra, slope[:3]) if self._ripples else result

    def _deflections(self, spectra: Array) -> tuple[Array, Array, Array]:
        """sigma^2 and C_gl,2 at each angle, and the last two of `PotentialTail.with_factors`."""
        ratios, by_fit, fit = self._tail.with_factors(spectra[3])
        return self._deflection @ spectra[3] + self._beyond @ ratios, by_fit, fit

    def _jacobian(self, spectra: Array) -> tuple[Array, Array, Array]:
        """The derivatives by `_weighted` and `_deflections`, and the latter's by the potential."""
        (variance, shear), by_fit, fit = self._deflections(spectra)
        weighted, damping = self._weighted(spectra), np.exp(np.outer(variance, self._decay))
        bracket = np.vecmat(shear[:, None] ** np.arange(3), self._terms) * damping
        _, first, second = self._orders(weighted, damping)
        by_deflection = [np.matvec(bracket, weighted * self._decay), first + 2 * shear * second]
        by_potential = self._deflection + self._beyond @ by_fit @ fit
        return bracket - self._terms[:, :, 0], np.array(by_deflection), by_potential

    def _weighted(self, spectra: Array) -> Array:
        """For each correlation function, the weight of each sample of its bracket."""
        parts = [spectra[..., i, :] @ self._sums[i].T for i in range(3)]
        return np.stack([parts[i] for i in _SOURCES], axis=-2)

    def _orders(self, weighted: Array, damping: Array) -> Array:
        """The sums over l of each power of C_gl,2, for each correlation function and angle."""
        sums = self._terms @ (damping * weighted[:, None, :])[..., None]
        return np.moveaxis(sums[..., 0], -1, 0)

    def _spectra(self, correlations: Array) -> Array:
        parts = [correlations[..., i, :] @ matrix for i, matrix in enumerate(self._transforms)]
        return _TO_SPECTRA @ np.stack(parts, axis=-2)


def _samples(last: int, step: int) -> Array:
    """Steps that grow gently to `step`, as the sums are large and rough at low l."""
    ell = [2]
    while ell[-1] < last - step * 1.5:
        ell.append(ell[-1] + min(max(ell[-1] // 5, 1), step))
    return np.array([*ell, last])


def _angles(widest: float, taper: float, frequency: float) -> tuple[Array, Array]:
    """A trapezoid rule that crowds towards zero, with the sine and the taper in its weights."""
    step = 2 * np.pi / frequency
    t = np.arange(1.0, widest / step + _CROWDED + 1)
    bend = np.tanh(t / _CROWDED)
    theta, slope = step * (t - _CROWDED * bend), step * bend**2
    weights = slope * np.sin(theta) * _taper(theta, widest, taper)
    return theta[theta < widest], weights[theta < widest]


def _taper(theta: Array, widest: float, width: float) -> Array:
    """From 1 to 0 over the last `width` of the angles up to `widest`."""
    edge = np.clip((widest - theta) / width, 0, 1)
    return edge**3 * (10 + edge * (6 * edge - 15))


def _sums(grid: MultipoleGrid, samples: MultipoleGrid) -> Array:
    """From coefficients on `grid` to the weights of `samples` in a sum over every l.

    For the potential that sum ends with the grid.
    """
    ell, count = np.arange(samples.lmax + 1.0), len(grid.ell)
    measure = (ell + 0.5) / np.maximum(ell * (ell + 1), 1)
    rise = np.clip((ell - 2) / 18, 0, 1)
    measures = [measure, measure, measure * rise**2 * (3 - 2 * rise), measure]
    cardinal = samples.splines(samples.ell, np.eye(len(samples.ell))).T
    inside, beyond = slice(grid.lmax + 1), slice(grid.lmax + 1, None)
    expansion, design = grid.expansion[inside, :count], samples.expansion.T.tocsc()
    sums = np.array([(design[:, inside] * one[inside] @ expansion).toarray() for one in measures])
    for row in range(3):
        shapes, fit = spectrum_tail(row, grid, samples.lmax)
        sums[row] += design[:, beyond] * measure[beyond] @ shapes @ fit
    return cardinal @ sums
