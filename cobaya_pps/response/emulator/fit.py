"""The kernel and the derived parameters, interpolated over cosmology."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.response.emulator.polynomials import Polynomials
from cobaya_pps.response.emulator.runs import Runs
from cobaya_pps.response.kernel import NONE, Kernel, LinearResponse, MultipoleGrid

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
        self._steps = 1e-7 * np.ptp(runs.cosmologies, axis=0) + 1e-10 * np.abs(runs.cosmologies[0])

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

    def position(self, cosmology: Array) -> tuple[Array, float]:
        """Its `Polynomials.position`, and its tau."""
        physical = self.coordinates.physical(cosmology)
        return self.polynomials.position(physical), physical["tau"]

    def at(self, cosmology: Array, where: tuple[Array, float] | None = None) -> Kernel:
        """The kernel. `where` is its `position`, if that is known."""
        return TableKernel(self, cosmology, *(where or self.position(cosmology)))

    def tangents(self, cosmology: Array) -> list[Kernel]:
        return TableKernel(self, cosmology, *self.position(cosmology)).tangents()

    def noise(self, cosmology: Array) -> float:
        return 3e-4

    def _matrix(self, amounts: Array, damping: float) -> Array:
        matrix = np.zeros(self._shape)
        matrix.ravel()[self._seen] = (amounts * damping).astype(np.float32).dot(self._components)
        if len(matrix) > self._damped:
            matrix[self._damped :] /= damping
        return matrix


class TableKernel(Kernel):
    """A kernel of `table`, which knows how it changes. Its `matrix` is only made if it is read."""

    def __init__(self, table: Table, cosmology: Array, position: Array, tau: float) -> None:
        self._table, self._cosmology, self._position, self._tau = table, cosmology, position, tau
        self._terms = terms = table.polynomials(position)
        values = table._derived_weights.dot(terms[: table.polynomials.n_smooth]) + table._mean
        self.derived = {
            name: math.exp(value) if logarithmic else value
            for name, value, logarithmic in zip(
                table.derived, values.tolist(), table._logarithmic, strict=True
            )
        }
        self.grid, self.extras, self._damping = table.grid, table._mean_extras, math.exp(-2 * tau)
        if self.extras.size:
            self.extras = self.extras + terms.dot(table._regression).dot(table._extras)

    @property
    def size(self) -> int:
        return int(self._table._shape[1])

    @cached_property
    def matrix(self) -> Array:  # type: ignore[override]
        return self._table._matrix(self._table._weights.dot(self._terms), self._damping)

    def tangents(self) -> list[Kernel]:
        """Its derivative by each parameter."""
        table, result = self._table, []
        for of_terms, of_tau in zip(*self._rates, strict=True):
            matrix = table._matrix(table._weights.dot(of_terms), self._damping)
            matrix[: table._damped] -= 2 * of_tau * self.matrix[: table._damped]
            extras = of_terms.dot(table._regression).dot(table._extras)
            result.append(Kernel(self.grid, matrix, {}, extras))
        return result

    def ln_rates(self, name: str) -> Array:
        """The derivatives of the logarithm of a positive derived parameter."""
        weights = self._table._derived_weights[self._table.derived.index(name)]
        return self._rates[0][:, : len(weights)].dot(weights)

    def back(self, nodes: Array, slope: Array, by_extras: Array = NONE) -> tuple[Array, Array]:
        table, (of_terms, of_tau) = self._table, self._rates
        damped, scaled = slice(table._damped), slope.astype(np.float32)
        scaled[damped] *= self._damping
        by_matrix = (scaled[:, None] * nodes.astype(np.float32)).ravel()[table._seen]
        by_terms = table._components.dot(by_matrix).dot(table._weights)
        if by_extras.size:
            by_terms += table._regression.dot(table._extras[:, -len(by_extras) :].dot(by_extras))
        by_nodes = slope[damped].dot(self.matrix[damped])
        by_cosmology = of_terms.dot(by_terms) - 2 * by_nodes.dot(nodes) * of_tau
        if len(slope) > table._damped:
            by_nodes += slope[table._damped :].dot(self.matrix[table._damped :])
        return by_nodes, by_cosmology

    @cached_property
    def _rates(self) -> tuple[Array, Array]:
        """For each parameter, the derivatives of the terms and of tau."""
        table, steps = self._table, self._table._steps
        positions, taus = zip(*map(table.position, self._cosmology + np.diag(steps)), strict=True)
        of_position = (np.array(positions) - self._position) / steps[:, None]
        of_terms = of_position @ table.polynomials.rates(self._position, self._terms)
        return of_terms, (np.array(taus) - self._tau) / steps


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
