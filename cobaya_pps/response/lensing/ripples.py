"""The lensing of ripples in l, which comes from angles beyond those that `Lensing` sums.

A ripple of period p in l is a peak of the correlation function at theta = 2 pi/p. There
l theta >> 1, so the Wigner functions are cosines, and with x = l(l+1) the correlation function
changes by

    sum over l of (2l+1)/4pi C_l [exp(-x (sigma^2 + C_gl,2)/2) - 1] d_0(theta).

That bracket changes slowly with theta, and is interpolated between a few angles. The sum over l and
the integral back over theta are then, for each of those, one filter of sqrt(l + 1/2) C_l times the
bracket, which a Fourier transform in l applies. It covers every angle up to pi.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, sparse
from scipy.interpolate import make_interp_spline

from cobaya_pps.arrays import Array, apply
from cobaya_pps.response.lensing.continuation import PotentialTail, spectrum_tail
from cobaya_pps.response.lensing.wigner import wigner_d
from cobaya_pps.response.multipoles import MultipoleGrid

_ANGLES = 5  # With these the bracket is good to 1% of itself.
_LAST_ANGLE = 0.8  # Beyond it the deflections of two points are all but independent.
_FADE = 1000  # The multipoles past the grid over which the spectra are taken smoothly to zero.


class Ripples:
    """The change in TT, TE and EE on `grid`, from the `share` of each angle that is left to it.

    It takes coefficients as `Lensing` does. `share` is zero below the angle `first`.
    """

    def __init__(self, grid: MultipoleGrid, first: float, share: Callable[[Array], Array]) -> None:
        ell, count = np.arange(grid.lmax + _FADE + 1.0), len(grid.ell)
        theta = np.geomspace(first, max(_LAST_ANGLE, 2 * first), _ANGLES).clip(max=3)
        theta, x = np.unique(theta), ell * (ell + 1)
        self._length = fft.next_fast_len(len(ell) + _FADE, real=True)
        frequencies = 2 * np.pi * fft.rfftfreq(self._length)
        cardinal = make_interp_spline(np.log(theta), np.eye(len(theta)), k=min(len(theta) - 1, 2))
        self._filters = cardinal(np.log(frequencies.clip(theta[0], theta[-1]))).T
        self._filters *= share(frequencies)

        # sigma^2 + C_gl,2 at each angle, from the potential on the grid and beyond it.
        values, inside = grid.expansion[: grid.lmax + 1, :count], np.arange(grid.lmax + 1)
        same, opposite = wigner_d([(1, 1), (1, -1)], inside, theta)
        measure = (inside + 0.5) / np.maximum(x[inside], 1)
        self._variance = (1 - same + opposite) * measure @ values
        self._tail = PotentialTail(grid)
        self._beyond = self._tail.deflection(theta).sum(axis=0)

        fade = np.sin(np.pi / 2 * np.clip((ell[-1] - ell) / _FADE, 0, 1)) ** 4
        weight = np.sqrt(ell + 0.5) / np.maximum(x, 1)
        self._decay, self._weight, self._values = -x / 2, weight * fade, values
        self._tails = [spectrum_tail(row, grid, len(ell) - 1) for row in range(3)]
        picked = (
            sparse.diags_array(1 / weight[grid.ell])
            @ sparse.eye_array(self._length, format="csr")[grid.ell]
        )
        self._to_grid = grid.interpolator() @ picked

    def __call__(self, spectra: Array) -> Array:
        return self._filtered(self._continued(spectra), self._bracket(spectra[3])[0])

    def jvp(self, spectra: Array, changes: Array) -> Array:
        """As `Lensing.jvp`."""
        bracket, by_variance, by_potential = self._jacobian(spectra)
        result = np.tensordot(changes[:, 3] @ by_potential.T, by_variance, 1)
        for first in range(0, len(changes), 16):  # A few at a time stay in the CPU's cache.
            part = slice(first, first + 16)
            result[part] += self._filtered(self._continued(changes[part]), bracket)
        return result

    def vjp(self, spectra: Array, slope: Array) -> Array:
        """As `Lensing.vjp`, for one spectrum."""
        bracket, by_variance, by_potential = self._jacobian(spectra)
        waves = fft.rfft(apply(self._to_grid.T, slope))[:, None] * self._filters
        by_terms, result = fft.irfft(waves, self._length), np.empty_like(spectra)
        by_whole = np.sum(by_terms[..., : len(self._decay)] * bracket, axis=1) * self._weight
        for row, (shapes, fit) in enumerate(self._tails):
            inside, beyond = np.split(by_whole[row], [self._values.shape[0]])
            result[row] = inside @ self._values + beyond @ shapes @ fit
        result[3] = np.tensordot(by_variance, slope, 2) @ by_potential
        return result

    def _jacobian(self, spectra: Array) -> tuple[Array, Array, Array]:
        """The bracket, the change's derivative by each variance, and theirs by the potential."""
        whole, (bracket, by_potential) = self._continued(spectra), self._bracket(spectra[3])
        rates = np.eye(len(bracket))[..., None] * (1 + bracket) * self._decay
        return bracket, np.array([self._filtered(whole, rate) for rate in rates]), by_potential

    def _bracket(self, potential: Array) -> tuple[Array, Array]:
        """Its value at each angle and l, and the derivative of the variance by `potential`."""
        ratios, by_fit, fit = self._tail.with_factors(potential)
        variance = self._variance @ potential + self._beyond @ ratios
        bracket = np.expm1(np.outer(variance, self._decay))
        return bracket, self._variance + self._beyond @ by_fit @ fit

    def _continued(self, spectra: Array) -> Array:
        """TT, TE and EE at every l, as sqrt(l + 1/2) C_l/2pi."""
        beyond = [
            spectra[..., i, :] @ fit.T @ shapes.T for i, (shapes, fit) in enumerate(self._tails)
        ]
        parts = [apply(self._values, spectra[..., :3, :]), np.stack(beyond, axis=-2)]
        return np.concatenate(parts, axis=-1) * self._weight

    def _filtered(self, whole: Array, bracket: Array) -> Array:
        waves = np.sum(
            fft.rfft(whole[..., None, :] * bracket, self._length) * self._filters, axis=-2
        )
        return apply(self._to_grid, fft.irfft(waves, self._length))
