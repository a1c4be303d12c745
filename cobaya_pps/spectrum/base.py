"""What every model of the primordial spectrum offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import Array, Matrix, dense, every
from cobaya_pps.spectrum.basis import Basis
from cobaya_pps.spectrum.resolution import Resolution

TYPICAL_POWER = 2.3e-9
"""A value of P that fits the CMB roughly; fits and chains start near it."""

LARGEST_POWER = 1e100
"""Anything above counts as not finite, since a likelihood must be able to square it."""

MAX_NODES = 20_000


class Spectrum(ABC):
    """A model of the dimensionless curvature spectrum P(k), with k in 1/Mpc.

    Parameters come as an array of shape ``(..., n_params)``; leading axes are a batch.

    Attributes
    ----------
    basis
        The linear basis through which a response sees this spectrum.
    spread
        For each parameter, a change that alters P by some tens of percent.
    scanned
        The indices of parameters in which the likelihood has many peaks.
    linear
        Whether the coefficients are proportional to the parameters.
    has_corners
        Whether P or its slope jumps between those edges.
    """

    basis: Basis
    spread: Array
    scanned: tuple[int, ...] = ()
    linear = False
    has_corners = False

    @abstractmethod
    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        """A function from parameters to P at `ln_k`, with the work that depends on k done once."""

    @abstractmethod
    def coefficients(self, params: Array) -> Array:
        """The coefficients of `basis`, of shape ``(..., basis.size)``."""

    @abstractmethod
    def is_physical(self, params: Array, coefficients: Array) -> Array:
        """For each spectrum, given with its `coefficients`, whether it is nowhere negative."""

    def physical_coefficients(self, params: Array) -> Array:
        """`coefficients`, with NaN for each spectrum that is negative or not finite at any k."""
        with np.errstate(all="ignore"):
            values = self.coefficients(params)
            valid = (np.vecdot(values, values) < LARGEST_POWER**2) & self.is_physical(
                params, values
            )
        return values if every(valid) else np.where(valid[..., None], values, np.nan)

    def resolution_to(self, last: float) -> Resolution:
        """The detail of P up to ln k = `last`, which may lie beyond what the CMB sees."""
        return self.basis.resolution

    def power(self, params: Array, k: Array) -> Array:
        """P at `k`, of shape ``(..., len(k))``."""
        return self.at(np.log(np.atleast_1d(k)))(np.asarray(params, dtype=float))

    def jacobian(self, params: Array) -> Matrix:
        """The derivatives of the coefficients, of shape ``(basis.size, n_params)``."""
        return self._complex_steps(params).T

    def vjp(self, params: Array, slope: Array, coefficients: Array) -> Array:
        """A batch of derivatives by the `coefficients` of `params`, as ones by `params`."""
        return np.vecdot(self._complex_steps(params), slope[..., None, :])

    def positivity(self) -> Matrix:
        """Sparse rows G such that ``G @ params > 0`` keeps P positive; often there are none."""
        return sparse.csr_array((0, len(self.spread)))

    def _complex_steps(self, params: Array) -> Array:
        step = 1e-30
        return (
            self.coefficients(params[..., None, :] + 1j * step * np.eye(len(self.spread))).imag
            / step
        )


class Restricted(Spectrum):
    """A spectrum in which only the parameters numbered `free` vary; the rest keep `values`."""

    def __init__(self, inner: Spectrum, values: Array, free: Array) -> None:
        self.inner, self.basis, self.spread = inner, inner.basis, inner.spread[free]
        self.scanned = tuple(np.flatnonzero(np.isin(free, inner.scanned)).tolist())
        self._values, self._free = values, free

    def complete(self, params: Array) -> Array:
        """All the parameters of the inner spectrum."""
        result = np.tile(self._values, (*params.shape[:-1], 1)).astype(params.dtype)
        result[..., self._free] = params
        return result

    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        inner = self.inner.at(ln_k)
        return lambda params: inner(self.complete(params))

    def coefficients(self, params: Array) -> Array:
        return self.inner.coefficients(self.complete(params))

    def is_physical(self, params: Array, coefficients: Array) -> Array:
        return self.inner.is_physical(self.complete(params), coefficients)


class TauScaled(Spectrum):
    """A spectrum whose parameters describe exp(-2 tau) P. The last parameter is tau."""

    def __init__(self, inner: Spectrum) -> None:
        self.inner = inner
        self.basis = inner.basis
        self.spread = np.append(inner.spread, 0.1)
        self.scanned = inner.scanned
        self.has_corners = inner.has_corners

    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        inner = self.inner.at(ln_k)
        return lambda params: np.exp(2 * params[..., -1:]) * inner(params[..., :-1])

    def resolution_to(self, last: float) -> Resolution:
        return self.inner.resolution_to(last)

    def coefficients(self, params: Array) -> Array:
        return np.exp(2 * params[..., -1:]) * self.inner.coefficients(params[..., :-1])

    def is_physical(self, params: Array, coefficients: Array) -> Array:
        return self.inner.is_physical(params[..., :-1], coefficients)

    def jacobian(self, params: Array) -> Matrix:
        inner = np.exp(2 * params[-1]) * dense(self.inner.jacobian(params[:-1]))
        return np.column_stack([inner, 2 * self.coefficients(params)])

    def vjp(self, params: Array, slope: Array, coefficients: Array) -> Array:
        gain = np.exp(2 * params[..., -1:])
        inner = self.inner.vjp(params[..., :-1], gain * slope, coefficients / gain)
        return np.concatenate([inner, 2 * np.vecdot(slope, coefficients)[..., None]], axis=-1)

    def positivity(self) -> Matrix:
        count = len(self.spread)
        return self.inner.positivity() @ sparse.eye_array(count - 1, count)
