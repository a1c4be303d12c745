"""One run of CAMB, from which follows the kernel of any basis."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import spherical_jn

from cobaya_pps.arrays import Array
from cobaya_pps.response import boltzmann, cache, distances
from cobaya_pps.response.boltzmann import FIRAS_MICROKELVIN, derived_names, reference_power
from cobaya_pps.response.kernel import CosmologyError, Kernel, MultipoleGrid, interpolate
from cobaya_pps.response.products import TENSOR_ELEMENTS, Products
from cobaya_pps.response.projection import basis_on_grid, grid_weights
from cobaya_pps.response.sampling import Detail
from cobaya_pps.spectrum.basis import Basis

# The two of CAMB's sources (T, E, potential) in each row of a kernel.
_PAIRS = ((0, 0), (0, 1), (1, 1), (2, 2), (2, 0), (2, 1))
_LEVELS_AT = (300, 1500)


class Transfers:
    """The transfer functions for the keyword arguments `args` of ``camb.set_params``.

    With a `folder`, each kernel is kept there, and CAMB runs only for one that is not.
    """

    def __init__(
        self,
        args: Mapping[str, Any],
        grid: MultipoleGrid,
        products: Products | None = None,
        folder: Path | None = None,
        detail: Detail | None = None,
    ) -> None:
        self._args, self._grid, self._folder, self._detail = args, grid, folder, detail
        self._products = products or Products()

    def kernel(self, basis: Basis) -> Kernel:
        """Their projection on `basis`, which the grid must resolve."""
        if self._folder is None:
            arrays = self._project(basis)
        else:
            settings = [
                self._args,
                self._products,
                self._detail,
                self._grid.shape,
                cache.camb_build(),
            ]
            path = self._folder / f"kernel-{cache.digest(settings, basis, self._grid.ell)}.npz"
            arrays = cache.kept(path, lambda: self._project(basis))
        derived = dict(zip(derived_names(), arrays["derived"].tolist(), strict=True))
        return Kernel(self._grid, arrays["matrix"], derived, arrays["extras"])

    @cached_property
    def _run(self) -> "_Run":
        return _Run(self._args, self._products, self._grid)

    @cached_property
    def _fine_run(self) -> "_Run":
        assert self._detail is not None
        return _Run(self._detail.args(self._args), Products(), self._grid)

    def _project(self, basis: Basis) -> dict[str, Array]:
        run, grid = self._run, self._grid
        blocks, ell = run.blocks(basis, grid.shape[0]), run.ell
        if self._detail:
            blocks, ell = [interpolate(ell, block, grid.ell) for block in blocks], grid.ell
            fine, share = self._fine_run, self._detail.share(grid.ell)
            own, coarse = grid.ell[share > 0], run.ell[run.ell <= fine.ell[-1]]
            for block, values in zip(blocks, fine.blocks(basis, 3), strict=False):
                smooth = interpolate(coarse, interpolate(fine.ell, values, coarse), own)
                block[: len(own)] += share[share > 0, None] * (
                    interpolate(fine.ell, values, own) - smooth
                )
        matrix = np.concatenate([grid.coefficients(ell, block) for block in blocks])
        if not np.isfinite(matrix).all():
            raise CosmologyError("CAMB's transfer functions are not finite.")
        variance = run.variance[1] @ basis_on_grid(basis, run.variance[0]) if run.variance else []
        extras = np.concatenate([run.levels, run.distances, variance, run.tensors])
        return {"matrix": matrix, "extras": extras, "derived": run.derived}


class _Run:
    """What kernels need of a run of CAMB, whose own copy is then freed."""

    def __init__(self, args: Mapping[str, Any], products: Products, grid: MultipoleGrid) -> None:
        results, derived = boltzmann.transfers(args, products)
        data = results.get_cmb_transfer_data()
        self.ell, self.q, self.sources = np.array(data.L), np.array(data.q), data.delta_p_l_k
        self.measure = 2 * grid_weights(self.q) / self.q
        self.derived = np.array(list(derived.values()))
        norm, scale = self.ell * (self.ell + 1.0), FIRAS_MICROKELVIN
        spins = [scale**2, scale**2 * norm * (norm - 2), norm * results.Params.Alens]
        self.factors = [np.sqrt(norm * spin) for spin in spins]
        self.levels = self.distances = self.tensors = np.empty(0)
        if products.lensed:
            potential = norm**2 * (self.sources[2] ** 2 @ (self.measure * reference_power(self.q)))
            self.levels = np.interp(_LEVELS_AT, self.ell, np.log(potential))
        if products.distances:
            self.distances = distances.tabulate(results)
        self.variance = _variance(results) if products.sigma8 else None
        if products.tensors:
            self.tensors = _tensors(results.get_cmb_transfer_data("tensor"), grid).ravel()

    def blocks(self, basis: Basis, count: int) -> list[Array]:
        """The first `count` spectra for each node of `basis`, with a row for each of `ell`."""
        power = basis_on_grid(basis, self.q) * self.measure[:, None]
        return [
            (self.factors[i] * self.factors[j])[:, None]
            * ((self.sources[i] * self.sources[j]) @ power)
            for i, j in _PAIRS[:count]
        ]


def _variance(results: Any) -> tuple[Array, Array]:
    """Wavenumbers, and the weight of P at each in sigma8 squared."""
    matter = results.get_matter_transfer_data()
    coarse, h = np.log(matter.q), results.Params.H0 / 100
    ln_k, step = np.linspace(coarse[0], coarse[-1], 3000, retstep=True)
    k, transfer = np.exp(ln_k), CubicSpline(coarse, matter.transfer_z("delta_tot", -1))(ln_k)
    window = 3 * spherical_jn(1, 8 * k / h) / (8 * k / h)
    return k, step * (window * k * k * transfer) ** 2


def _tensors(data: Any, grid: MultipoleGrid) -> Array:
    """TT, TE, EE and BB for each of `TENSOR_ELEMENTS`. Like CAMB's, they end at its limit in l."""
    norm, (t, e, b) = data.L * (data.L + 1.0), data.delta_p_l_k
    t = t * np.sqrt(norm * (norm - 2))[:, None]
    measure = FIRAS_MICROKELVIN**2 / 8 * grid_weights(data.q) / data.q
    power = TENSOR_ELEMENTS.matrix(np.log(data.q)) * measure[:, None]
    blocks = norm[:, None] * np.array([square @ power for square in (t * t, t * e, e * e, b * b)])
    values = np.nan_to_num(CubicSpline(data.L, blocks, axis=1, extrapolate=False)(grid.ell))
    return np.array([grid.coefficients(grid.ell, block) for block in values])
