"""The kernel and the derived parameters, interpolated over cosmology."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.response.boltzmann import derived_names
from cobaya_pps.response.kernel import Kernel, LinearResponse, MultipoleGrid
from cobaya_pps.response.polynomials import Polynomials
from cobaya_pps.response.runs import Runs

# What the polynomials cannot follow, relative to the values: mostly CAMB's own numerical noise.
# Lensed runs reach further in k, and are emulated over a narrow domain, which leaves much less.
_KERNEL_NOISE, _LENSED_NOISE = 2.5e-4, 3e-5
_DERIVED_NOISE = 2e-5
_NIL = 1e-8


class Table(LinearResponse):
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
        physical = [self.coordinates.physical(cosmology) for cosmology in runs.cosmologies]
        positions = np.array([polynomials.position(point) for point in physical])

        undamp = np.exp([2 * point["tau"] for point in physical])
        regression = polynomials.regression(
            positions, _LENSED_NOISE if grid.shape[0] > 3 else _KERNEL_NOISE
        )
        self._shape, self._damped = runs.matrices.shape[1:], 3 * len(grid.ell)
        matrices = runs.matrices * undamp[:, None, None]
        matrices[:, self._damped :] = runs.matrices[:, self._damped :]
        components = _principal_axes(grid, matrices)
        # Reading the components is most of the cost of a step. Single precision halves it, and
        # with many nodes most of a kernel is nil, as a multipole sees a narrow range of k.
        sizes = np.abs(matrices).max(axis=0)
        seen = (sizes > _NIL * sizes.sum(axis=1, keepdims=True)).ravel()
        self._seen = np.flatnonzero(seen) if seen.mean() < 0.7 else slice(None)
        flat = matrices.reshape(len(runs), -1)[:, self._seen]
        self._components = (components @ flat).astype(np.float32)
        self._weights = components @ regression.T
        self._mean_extras, self._regression = runs.extras.mean(axis=0), regression
        self._extras = runs.extras - self._mean_extras

        values = runs.derived[:, [derived_names().index(name) for name in derived]]
        self._logarithmic = [bool(column.min() > 0) for column in values.T]
        values[:, self._logarithmic] = np.log(values[:, self._logarithmic])
        self._mean = values.mean(axis=0)
        smooth = polynomials.regression(positions, _DERIVED_NOISE, polynomials.n_smooth)
        self._derived_weights = (smooth @ (values - self._mean)).T

    @property
    def rank(self) -> int:
        return len(self._components)

    def truncated(self, rank: int) -> "Table":
        """The table with only its `rank` leading components: smaller, and so faster."""
        table = copy.copy(self)
        table._components, table._weights = self._components[:rank].copy(), self._weights[:rank]
        return table

    def evaluate(self, physical: Mapping[str, float], position: Array) -> Kernel:
        """The kernel for a result of `Coordinates.physical` and its position in the box."""
        terms = self.polynomials(position)
        values = self._derived_weights.dot(terms[: self.polynomials.n_smooth]) + self._mean
        derived = {
            name: math.exp(value) if logarithmic else value
            for name, value, logarithmic in zip(
                self.derived, values.tolist(), self._logarithmic, strict=True
            )
        }
        return self._kernel(terms, math.exp(-2 * physical["tau"]), derived)

    def at(self, cosmology: Array) -> Kernel:
        physical = self.coordinates.physical(cosmology)
        return self.evaluate(physical, self.polynomials.position(physical))

    def tangents(self, cosmology: Array) -> list[Kernel]:
        """Differences of the polynomials, with a step that stays inside the box."""
        # One input can move two coordinates, so step inwards along each of the box's own axes.
        position = self.polynomials.position(self.coordinates.physical(cosmology))[:-1]
        inwards = np.diag(np.where(position > 0, -1e-6, 1e-6))
        points = self.polynomials.domain.cosmologies(
            np.clip(position, -1, 1) + np.vstack([np.zeros(len(position)), inwards])
        )
        physical = [self.coordinates.physical(point) for point in points]
        values = np.array(
            [[one["tau"], *self.polynomials(self.polynomials.position(one))] for one in physical]
        )
        here, result = self.at(cosmology), []
        for slopes in np.linalg.solve(points[1:] - points[0], values[1:] - values[0]):
            tangent = self._kernel(slopes[1:], math.exp(-2 * values[0, 0]), {})
            tangent.matrix[: self._damped] -= 2 * slopes[0] * here.matrix[: self._damped]
            tangent.extras = tangent.extras - self._mean_extras
            result.append(tangent)
        return result

    def noise(self, cosmology: Array) -> float:
        return 3e-4

    def _kernel(self, terms: Array, damping: float, derived: dict[str, float]) -> Kernel:
        amounts = (self._weights.dot(terms) * damping).astype(np.float32)
        matrix = np.zeros(self._shape)
        matrix.ravel()[self._seen] = amounts.dot(self._components)
        if len(matrix) > self._damped:
            matrix[self._damped :] /= damping
        if not self._extras.size:
            return Kernel(self.grid, matrix, derived)
        extras = terms.dot(self._regression).dot(self._extras) + self._mean_extras
        return Kernel(self.grid, matrix, derived, extras)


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
