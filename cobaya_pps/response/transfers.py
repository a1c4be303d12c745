"""One run of CAMB, from which follows the kernel of any basis."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import spherical_jn

from cobaya_pps.arrays import Array, Matrix
from cobaya_pps.boltzmann import cache, runs
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.boltzmann.runs import FIRAS_MICROKELVIN, derived_names, reference_power
from cobaya_pps.boltzmann.sampling import DISTANCE, Detail, grid_weights
from cobaya_pps.response import distances
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.response.multipoles import MultipoleGrid, interpolate
from cobaya_pps.response.products import Products
from cobaya_pps.response.projection import basis_on_grid, fingerprint
from cobaya_pps.spectrum.basis import Basis, Elements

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
        self._products, self._runs = products or Products(), dict[bool, Run]()

    def kernel(self, basis: Basis) -> Kernel:
        """Their projection on `basis`, which the grid must resolve."""
        path = None
        if self._folder:
            settings = [self._args, self._products, self._detail, self._grid.shape, basis.comoving]
            name = cache.digest(settings, fingerprint(basis), self._grid.ell)
            path = self._folder / f"kernel-{name}.npz"
        arrays = cache.kept(path, {"matrix", "extras", "derived"}, lambda: self._project(basis))
        derived = dict(zip(derived_names(), arrays["derived"].tolist(), strict=True))
        kernel = Kernel(self._grid, arrays["matrix"], derived, arrays["extras"])
        kernel.is_reused = True
        return kernel

    def on(self, grid: MultipoleGrid) -> "Transfers":
        """The same run of CAMB, for some of its multipoles."""
        other = Transfers(self._args, grid, self._products, None, self._detail)
        other._runs = self._runs
        return other

    def with_own_spectra(self, lmax: int) -> "Run":
        """Make the main run now, and keep CAMB's own spectra up to `lmax` with it."""
        self._runs[False] = Run(self._args, self._products, lmax)
        return self._runs[False]

    def _run(self, fine: bool) -> "Run":
        if fine not in self._runs:
            args = self._detail.args(self._args) if fine and self._detail else self._args
            self._runs[fine] = Run(args, Products() if fine else self._products)
        return self._runs[fine]

    def _project(self, basis: Basis) -> dict[str, Array]:
        run, grid = self._run(False), self._grid
        blocks, ell = run.blocks(basis, grid.shape[0]), run.ell
        if self._detail:
            blocks, ell = [interpolate(ell, block, grid.ell) for block in blocks], grid.ell
            fine, share = self._run(True), self._detail.share(grid.ell)
            own, coarse = grid.ell[share > 0], run.ell[run.ell <= fine.ell[-1]]
            for block, values in zip(blocks, fine.blocks(basis, 3), strict=False):
                smooth = interpolate(coarse, interpolate(fine.ell, values, coarse), own)
                block[: len(own)] += share[share > 0, None] * (
                    interpolate(fine.ell, values, own) - smooth
                )
        matrix = np.concatenate([grid.splines(ell, block) for block in blocks])
        if not np.isfinite(matrix).all():
            raise CosmologyError("CAMB's transfer functions are not finite.")
        variance = run.variance[1] @ run.on_grid(basis, run.variance[0]) if run.variance else []
        waves = np.nan_to_num(run.tensors(grid.ell)) if run.tensors else ()
        tensors = [grid.splines(grid.ell, block).ravel() for block in waves]
        extras = np.concatenate([run.levels, run.distances, variance, *tensors])
        return {"matrix": matrix, "extras": extras, "derived": run.derived}


class Run:
    """What kernels need of a run of CAMB, whose own copy is then freed.

    Given `lmax`, it also keeps the result of `runs.own_spectra` as `own`, with any ``sigma8``.
    """

    def __init__(self, args: Mapping[str, Any], products: Products, lmax: int = 0) -> None:
        results, derived = runs.transfers(
            args,
            nonlinear=products.is_nonlinear(args),
            sigma8=products.sigma8,
            tensors=products.tensors,
        )
        data = results.get_cmb_transfer_data()
        self.ell, self.q, self.sources = np.array(data.L), np.array(data.q), data.delta_p_l_k
        self.measure = 2 * grid_weights(self.q) / self.q
        self.derived = np.array(list(derived.values()))
        self._stretch = 1e3 * derived["DAstar"] / DISTANCE
        norm, scale = self.ell * (self.ell + 1.0), FIRAS_MICROKELVIN
        spins = [scale**2, scale**2 * norm * (norm - 2), norm * results.Params.Alens]
        self.factors = [np.sqrt(norm * spin) for spin in spins]
        self.levels = self.distances = np.empty(0)
        if products.lensed:
            potential = norm**2 * (self.sources[2] ** 2 @ (self.measure * reference_power(self.q)))
            self.levels = np.interp(_LEVELS_AT, self.ell, np.log(potential))
        if products.distances:
            self.distances = distances.tabulate(results)
        self.variance = _variance(results) if products.sigma8 else None
        self.tensors = None
        if products.tensors:
            self.tensors = _tensors(results.get_cmb_transfer_data("tensor"), products.tensor_basis)
        self.own = runs.own_spectra(results, lmax, products.lensed) if lmax else {}
        if lmax and products.sigma8:
            self.own["sigma8"] = results.get_sigma8_0()

    def on_grid(self, basis: Basis, k: Array) -> Matrix:
        """`basis_on_grid`, at the distance of this run."""
        return basis_on_grid(basis, k * self._stretch if basis.comoving else k)

    def blocks(self, basis: Basis, count: int) -> list[Array]:
        """The first `count` spectra for each node of `basis`, with a row for each of `ell`."""
        power = self.on_grid(basis, self.q) * self.measure[:, None]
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


def _tensors(data: Any, basis: Elements) -> CubicSpline:
    """TT, TE, EE and BB for each function of `basis`. Like CAMB's, they end at its limit in l."""
    norm, (t, e, b) = data.L * (data.L + 1.0), data.delta_p_l_k
    t = t * np.sqrt(norm * (norm - 2))[:, None]
    measure = FIRAS_MICROKELVIN**2 / 8 * grid_weights(data.q) / data.q
    power = basis.matrix(np.log(data.q)) * measure[:, None]
    blocks = norm[:, None] * np.array([square @ power for square in (t * t, t * e, e * e, b * b)])
    return CubicSpline(data.L, blocks, axis=1, extrapolate=False)
