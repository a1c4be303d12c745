"""The kernel and the derived parameters, interpolated over cosmology."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.response.boltzmann import derived_names
from cobaya_pps.response.kernel import Kernel, MultipoleGrid
from cobaya_pps.response.polynomials import Polynomials
from cobaya_pps.response.runs import Runs

# What the polynomials cannot follow, relative to the values: mostly CAMB's own numerical noise.
_KERNEL_NOISE = 2.5e-4
_DERIVED_NOISE = 2e-5


class Table:
    """A fit to `runs`, valid inside the domain of `polynomials`.

    It interpolates exp(2 tau) W, which barely depends on tau above l = 40, and the logarithm of
    each derived parameter that keeps its sign.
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
        regression = polynomials.regression(positions, _KERNEL_NOISE)
        components = _principal_axes(grid, runs.matrices, undamp)
        self._shape = runs.matrices.shape[1:]
        # Reading the components is most of the cost of a step, and single precision halves it.
        flat = runs.matrices.reshape(len(runs), -1)
        self._components = ((components * undamp) @ flat).astype(np.float32)
        self._weights = components @ regression.T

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
        return self._kernel(self._amounts(physical, terms), derived)

    def at(self, cosmology: Array) -> Kernel:
        physical = self.coordinates.physical(cosmology)
        return self.evaluate(physical, self.polynomials.position(physical))

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        """Differences of the polynomials, with a step that stays inside the box."""
        # One input can move two coordinates, so step inwards along each of the box's own axes.
        position = self.polynomials.position(self.coordinates.physical(cosmology))[:-1]
        inwards = np.diag(np.where(position > 0, -1e-6, 1e-6))
        points = self.polynomials.domain.cosmologies(
            np.clip(position, -1, 1) + np.vstack([np.zeros(len(position)), inwards])
        )
        centre, *moved = (
            self._amounts(physical, self.polynomials(self.polynomials.position(physical)))
            for physical in map(self.coordinates.physical, points)
        )
        slopes = np.linalg.solve(points[1:] - points[0], np.array(moved) - centre)
        return np.array([self._kernel(slope, {}).spectra(nodes) for slope in slopes])

    def noise(self, cosmology: Array) -> float:
        return 3e-4

    def _amounts(self, physical: Mapping[str, float], terms: Array) -> Array:
        return self._weights.dot(terms) * math.exp(-2 * physical["tau"])

    def _kernel(self, amounts: Array, derived: dict[str, float]) -> Kernel:
        matrix = amounts.astype(np.float32).dot(self._components).astype(float)
        return Kernel(self.grid, matrix.reshape(self._shape), derived)


def _principal_axes(grid: MultipoleGrid, matrices: Array, undamp: Array) -> Array:
    """Orthonormal combinations of the runs, by falling size in units of cosmic variance."""
    tt, _, ee = np.abs(np.einsum("r,rln->l", undamp, matrices)).reshape(3, -1)
    ee = ee + 1e-3 * tt  # No experiment measures E modes that much fainter than T.
    modes = np.gradient(grid.ell) * grid.ell if len(grid.ell) > 1 else 1
    weights = (np.sqrt(modes) / np.array([tt, np.sqrt(tt * ee), ee])).reshape(-1, 1)
    scaled = (matrices * weights).reshape(len(matrices), -1)
    return np.linalg.eigh(np.outer(undamp, undamp) * (scaled @ scaled.T))[1].T[::-1]
