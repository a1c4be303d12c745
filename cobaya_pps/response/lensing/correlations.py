"""The lensing of the CMB spectra, for any spectra and any potential, with its exact derivative.

This is the curved-sky correlation-function method of Challinor and Lewis (2005), with the range
of angles, the tapers and the high-l template that CAMB's ``lensing.f90`` gives it. With
x = l(l+1), and sigma^2 and C_gl,2 from the potential, each correlation function changes by

    sum over l of (2l+1)/4pi C_l [exp(-x sigma^2/2) (d_0 + x C_gl,2 d_1 + (x C_gl,2)^2 d_2) - d_0],

where each d is a sum of Wigner functions. Only small angles count, at which the bracket is smooth
in l, so it is evaluated at a few hundred multipoles. No part of this depends on the cosmology.
"""

import copy
from collections.abc import Callable

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.response.kernel import MultipoleGrid
from cobaya_pps.response.lensing.continuation import PotentialTail, spectrum_tail
from cobaya_pps.response.lensing.ripples import Ripples
from cobaya_pps.response.lensing.wigner import wigner_d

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
        self._back = np.array([grid.coefficients(grid.ell, one.T).T for one in outputs])
        self._ripples = None
        if all_angles and widest < np.pi:
            self._ripples = Ripples(grid, widest - taper, lambda x: 1 - _taper(x, widest, taper))

    def quick(self) -> "Lensing":
        """The same in single precision, which halves what each call must read."""
        other = copy.copy(self)
        for name in ("_decay", "_terms", "_sums", "_deflection", "_back"):
            values = getattr(self, name)
            setattr(other, name, (values * (np.abs(values) > 1e-20)).astype(np.float32))
        return other

    def with_adjoint(self, spectra: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The change, and the map from a derivative by that to the one by `spectra`."""
        change, back = self._small_angles(spectra)
        if self._ripples is None:
            return change, back
        added, through_ripples = self._ripples.with_adjoint(spectra)
        change[:3] += added
        return change, lambda slope: back(slope) + through_ripples(slope[:3])

    def _small_angles(self, spectra: Array) -> tuple[Array, Callable[[Array], Array]]:
        spectra = spectra.astype(kind := self._terms.dtype, copy=False)
        ratios, by_fit, fit = self._tail.with_factors(spectra[3])
        variance, shear = self._deflection @ spectra[3] + (self._beyond @ ratios).astype(kind)
        weighted, loss = self._weighted(spectra), np.expm1(np.outer(variance, self._decay))
        # The undamped zeroth order cancels, and is far too large to subtract in single precision.
        plain = self._terms.reshape(4, -1, loss.shape[1]) @ weighted[..., None]
        zeroth, first, second = self._orders(weighted, loss)
        first, second = (
            one + plain.reshape(4, -1, 3)[..., n] for n, one in ((1, first), (2, second))
        )

        def back(slope: Array) -> Array:
            by_sums = (self._back @ (_TO_SPECTRA.T @ slope).astype(kind)[..., None])[..., 0]
            by_orders = by_sums[..., None, None] * (
                shear[:, None, None] ** np.arange(3, dtype=kind)
            )
            by_damped = (by_orders @ self._terms)[:, :, 0]
            by_orders[..., 0] = 0
            by_plain = by_orders.reshape(4, 1, -1) @ self._terms.reshape(4, -1, loss.shape[1])
            by_weighted = np.einsum("stl,tl->sl", by_damped, loss) + by_plain[:, 0]
            by_damped *= 1 + loss
            by_variance = (by_damped @ (weighted * self._decay)[..., None]).sum(axis=0)[:, 0]
            by_shear = np.sum(by_sums * (first + 2 * shear * second), axis=0)
            tt, te, ee = by_weighted[0], by_weighted[1], by_weighted[2] + by_weighted[3]
            result = np.empty_like(spectra)
            result[:3] = (np.array([tt, te, ee])[:, None] @ self._sums[:3])[:, 0]
            result[3] = by_variance @ self._deflection[0] + by_shear @ self._deflection[1]
            result[3] += (by_variance @ self._beyond[0] + by_shear @ self._beyond[1]) @ by_fit @ fit
            return result

        return self._spectra(zeroth + shear * (first + shear * second)), back

    def __call__(self, spectra: Array) -> Array:
        return self.with_adjoint(spectra)[0]

    def derivative(self, spectra: Array) -> Callable[[Array], Array]:
        """The linear map, at `spectra`, for a batch of changes to them."""
        ratios, by_fit, fit = self._tail.with_factors(spectra[3])
        variance, shear = self._deflection @ spectra[3] + self._beyond @ ratios
        deflection = self._deflection + self._beyond @ by_fit @ fit
        weighted, damping = self._weighted(spectra), np.exp(np.outer(variance, self._decay))
        powers = shear ** np.arange(3)[:, None]
        by_weighted = np.einsum("stnl,nt->stl", self._terms, powers) * damping
        by_weighted -= self._terms[:, :, 0]
        by_variance = np.sum(self._orders(weighted * self._decay, damping) * powers[:, None], 0)
        _, first, second = self._orders(weighted, damping)
        by_potential = np.einsum(
            "dst,dtl->stl", [by_variance, first + 2 * shear * second], deflection
        )

        of_ripples = self._ripples and self._ripples.derivative(spectra)

        def push(changes: Array) -> Array:
            moved = by_weighted @ np.moveaxis(self._weighted(changes), 0, -1)
            result = self._spectra(np.moveaxis(moved + by_potential @ changes[:, 3].T, -1, 0))
            if of_ripples:
                result[:, :3] += of_ripples(changes)
            return result

        return push

    def _weighted(self, spectra: Array) -> Array:
        """For each correlation function, the weight of each sample of its bracket."""
        parts = [spectra[..., i, :] @ self._sums[i].T for i in range(3)]
        return np.stack([parts[i] for i in _SOURCES], axis=-2)

    def _orders(self, weighted: Array, damping: Array) -> Array:
        """The sums over l of each power of C_gl,2, for each correlation function and angle."""
        sums = self._terms @ (damping * weighted[:, None, :])[..., None]
        return np.moveaxis(sums[..., 0], -1, 0)

    def _spectra(self, correlations: Array) -> Array:
        parts = [correlations[..., i, :] @ back for i, back in enumerate(self._back)]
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
    cardinal = samples.coefficients(samples.ell, np.eye(len(samples.ell))).T
    inside, beyond = slice(grid.lmax + 1), slice(grid.lmax + 1, None)
    expansion, design = grid.expansion[inside, :count], samples.expansion.T.tocsc()
    sums = np.array([(design[:, inside] * one[inside] @ expansion).toarray() for one in measures])
    for row in range(3):
        shapes, fit = spectrum_tail(row, grid, samples.lmax)
        sums[row] += design[:, beyond] * measure[beyond] @ shapes @ fit
    return cardinal @ sums
