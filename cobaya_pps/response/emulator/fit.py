"""The kernel and the derived parameters, interpolated over cosmology."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import Runs
from cobaya_pps.response.kernel import Kernel, Kernels
from cobaya_pps.response.multipoles import MultipoleGrid

# What the polynomials cannot follow, relative to the values: mostly CAMB's own numerical noise.
# Lensed runs reach further in k, and are emulated over a narrow domain, which leaves much less.
_KERNEL_NOISE, _LENSED_NOISE = 2.5e-4, 3e-5
_DERIVED_NOISE = 2e-5
_NIL = 1e-8


class Emulator(Kernels):
    """A fit to `runs`, valid inside the domain of `polynomials`.

    It interpolates exp(2 tau) W, which barely depends on tau above l = 40, and the logarithm of
    each derived parameter that keeps its sign. The lensing potential's rows take no such factor.
    """

    def __init__(
        self, polynomials: Polynomials, grid: MultipoleGrid, runs: Runs, derived: Sequence[str]
    ) -> None:
        self.polynomials, self.grid, self.derived = polynomials, grid, tuple(derived)
        self.coordinates = polynomials.domain.coordinates
        self.names = self.coordinates.names
        positions = polynomials.position(runs.cosmologies)
        regression = polynomials.regression(
            positions, _LENSED_NOISE if grid.shape[0] > 3 else _KERNEL_NOISE
        )
        self._shape, self._damped = runs.matrices.shape[1:], 3 * len(grid.ell)
        matrices = runs.matrices.copy()
        matrices[:, : self._damped] /= self._damping(runs.cosmologies)
        components = _principal_axes(grid, matrices)
        # Reading the components is most of the cost of a step, and with many nodes most of a
        # kernel is nil, as a multipole sees a narrow range of k.
        sizes = np.abs(matrices).max(axis=0)
        seen = (sizes > _NIL * sizes.sum(axis=1, keepdims=True)).ravel()
        self._seen = np.flatnonzero(seen) if seen.mean() < 0.7 else slice(None)
        flat = matrices.reshape(len(runs), -1)[:, self._seen]
        self._components = components @ flat
        self._weights = components @ regression.T
        self._mean_extras, self._regression = runs.extras.mean(axis=0), regression
        self._extras = runs.extras - self._mean_extras

        values = runs.derived[:, [derived_names().index(name) for name in derived]]
        self._logarithmic = values.min(axis=0) > 0
        values[:, self._logarithmic] = np.log(values[:, self._logarithmic])
        self._mean = values.mean(axis=0)
        smooth = polynomials.regression(positions, _DERIVED_NOISE, polynomials.n_smooth)
        self._derived_weights = smooth @ (values - self._mean)

    @property
    def rank(self) -> int:
        return len(self._components)

    def truncated(self, rank: int) -> Self:
        """With only its `rank` leading components: smaller, and so faster."""
        other = copy.copy(self)
        other._components, other._weights = self._components[:rank].copy(), self._weights[:rank]
        return other

    def at(self, cosmology: Array) -> Kernel:
        return _Interpolated(self, cosmology)

    def noise(self, cosmology: Array) -> float:
        return 3e-4

    def _damping(self, cosmology: Array) -> Array:
        return np.exp(-2 * np.asarray(self.coordinates.physical(cosmology)["tau"]))[..., None, None]


class _Interpolated(Kernel):
    """A kernel of `emulator`. Its `matrix` is only made if it is read."""

    def __init__(self, emulator: Emulator, cosmology: Array) -> None:
        self._emulator, self._cosmology, polynomials = emulator, cosmology, emulator.polynomials
        self.position = polynomials.position(cosmology)
        self._terms = terms = polynomials(self.position)
        values = terms[..., : polynomials.n_smooth] @ emulator._derived_weights + emulator._mean
        np.exp(values, out=values, where=emulator._logarithmic)
        self.grid, self.derived = emulator.grid, dict(zip(emulator.derived, values.T, strict=True))
        self.extras = emulator._mean_extras
        if self.extras.size:
            self.extras = self.extras + terms @ emulator._regression @ emulator._extras

    @property
    def size(self) -> int:
        return int(self._emulator._shape[1])

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        emulator, batch = self._emulator, self._terms.shape[:-1]
        flat = seen = self._terms @ emulator._weights.T @ emulator._components
        if not isinstance(emulator._seen, slice):
            flat = np.zeros((*batch, math.prod(emulator._shape)))
            flat[..., emulator._seen] = seen
        matrix = flat.reshape(*batch, *emulator._shape)
        matrix[..., : emulator._damped, :] *= emulator._damping(self._cosmology)
        return matrix


def _principal_axes(grid: MultipoleGrid, matrices: Array) -> Array:
    """Orthonormal combinations of the runs, by falling size in units of cosmic variance."""
    tt, _, ee, *potential = np.abs(matrices.sum(axis=(0, 2))).reshape(-1, len(grid.ell))
    ee = ee + 1e-3 * tt  # No experiment measures E modes that much fainter than T.
    errors = np.array([tt, np.sqrt(tt * ee), ee, *potential])
    errors[3:4] *= 10
    errors[4:] = np.inf  # The cross-correlations follow the rest.
    errors[:3] += 1e-3 * errors[:3].max(axis=1, keepdims=True) * (grid.ell > 2500)
    modes = np.gradient(grid.ell) * grid.ell if len(grid.ell) > 1 else 1
    scaled = (matrices * (np.sqrt(modes) / errors).reshape(-1, 1)).reshape(len(matrices), -1)
    return np.linalg.eigh(scaled @ scaled.T)[1].T[::-1]
