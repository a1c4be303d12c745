"""The response from one run of CAMB for each cosmology."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps.arrays import MAX_MULTIPOLE, Array
from cobaya_pps.boltzmann import sampling
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.boltzmann.runs import make_params
from cobaya_pps.response.emulator.domain import ANGLES
from cobaya_pps.response.kernel import Kernel, Kernels, LocalKernels
from cobaya_pps.response.multipoles import MultipoleGrid
from cobaya_pps.response.products import Products
from cobaya_pps.response.transfers import Transfers
from cobaya_pps.spectrum.basis import Basis

LEAST_LMAX = 50
"""The least `lmax` that CAMB is run to, however few multipoles the data need."""
# Steps for differences: far above CAMB's numerical noise, and short enough to be linear.
_STEPS = {"thetastar": 1e-5, "cosmomc_theta": 1e-5, "tau": 4e-3, "H0": 0.7, "mnu": 0.02, "wa": 0.05}


class ExactKernels(Kernels):
    """Unlensed TT, TE and EE up to `lmax`, and any `products`, for any spectrum in `basis`.

    Parameters
    ----------
    args
        Fixed keyword arguments of ``camb.set_params``. ``lSampleBoost`` follows from the basis'
        resolution unless it is given, and a given one that is too coarse is refused.
    names
        The arguments that vary: a cosmology is an array of their values.
    n_spectra
        1 leaves out TE and EE.
    cache
        A folder in which to keep each kernel, for a run that may be repeated.

    Attributes
    ----------
    shape
        Of ``dl`` once it is lensed and has any tensors. For lensing, `grid` goes further in l.
    """

    def __init__(
        self,
        basis: Basis,
        lmax: int,
        args: Mapping[str, Any],
        names: Sequence[str] = (),
        n_spectra: int = 3,
        products: Products | None = None,
        cache: Path | None = None,
    ) -> None:
        if lmax > MAX_MULTIPOLE:
            raise ValueError(f"Spectra are wanted to l = {lmax}; the limit is {MAX_MULTIPOLE}.")
        self.basis, self.names, self.lmax, self.cache = basis, tuple(names), lmax, cache
        self.products = products = products or Products()
        self.shape = (max(n_spectra, 4 * products.tensors), lmax + 1)
        if products.lensed:
            lmax = self.lmax = max(lmax, args.get("lmax", 0))  # Lensing depends on where CAMB ends.
            n_spectra, self.shape = 4 + 2 * products.cross, (5 + 2 * products.cross, lmax + 1)
        elif products.tensors:
            n_spectra = 3
        # CAMB's default sampling leaves an error of 0.1 in WMAP's chi-squared; twice it is free.
        needed = sampling.l_boost(basis.resolution, lmax, least=2)
        # A lensed run at fine sampling would take gigabytes, so a second one gives the detail.
        is_split = products.lensed and not {"lSampleBoost", "Accuracy.lSampleBoost"} & set(args)
        self.args = {
            "lens_potential_accuracy": 0,
            "lSampleBoost": 2 if is_split else needed,
            **args,
        }
        self.args["lmax"] = max(lmax, self.args.get("lmax", 0))
        boost = sampling.given_l_boost(self.args)
        if not is_split and not sampling.resolves(boost, basis.resolution, lmax):
            raise ValueError(
                f"`lSampleBoost: {boost:g}` samples too few multipoles for this spectrum. "
                f"Leave it out, or set it to {needed}."
            )
        # CAMB's sum over k is noisy from one l to the next, by 3e-4, and interpolation would spread
        # each error over its neighbours; twice the points cure that. Detail finer than the grid is
        # integrated against the interpolated kernel, which at CAMB's own spacing errs by 1 or 2 in
        # the chi-squared of a rough spectrum; four times the points cure that.
        for_detail = min(sampling.k_boost(basis.resolution, lmax), 4)
        if (k_boost := max(for_detail, 2 if boost < sampling.EVERY_L else 1)) > 1:
            self.args.setdefault(sampling.K_BOOST, k_boost)
        if products.lensed:
            params = self._lensing_params()
            lmax, accuracy = params.max_l, params.Accuracy
            self.lensing_boost = accuracy.AccuracyBoost * accuracy.LensingBoost
        ell = sampling.multipoles(boost, lmax)
        self.detail = sampling.Detail.needed(boost, basis.resolution, lmax) if is_split else None
        self.grid = MultipoleGrid(self.detail.multipoles(ell) if self.detail else ell, n_spectra)
        self._last: tuple[bytes, Kernel] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": None}

    def on(self, basis: Basis, grid: MultipoleGrid) -> "ExactKernels":
        """The same runs of CAMB, for another `basis` and some of the multipoles."""
        other = copy.copy(self)
        other.basis, other.grid, other.cache, other._last = basis, grid, None, None
        return other

    def camb_args(self, cosmology: Array) -> dict[str, Any]:
        """All the keyword arguments of ``camb.set_params`` at one cosmology."""
        return {**self.args, **dict(zip(self.names, map(float, cosmology), strict=True))}

    def at(self, cosmology: Array) -> Kernel:
        key = np.asarray(cosmology, dtype=float).tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, self.compute(self.camb_args(np.ravel(cosmology)))
        return self._last[1]

    def compute(self, args: Mapping[str, Any]) -> Kernel:
        """Run CAMB with `args` and project its transfer functions on the basis."""
        return self.transfers(args).kernel(self.basis)

    def transfers(self, args: Mapping[str, Any]) -> Transfers:
        """The run of CAMB with `args`."""
        return Transfers(args, self.grid, self.products, self.cache, self.detail)

    def covers(self, cosmology: Array) -> Array:
        return np.full(cosmology.shape[:-1], not self.names)

    def near(self, cosmology: Array) -> Kernels:
        if not self.names:
            return self
        return LocalKernels(self.at(cosmology), self.names, cosmology, self._tangents(cosmology))

    def cached(self, folder: Path | None) -> "ExactKernels":
        """The same, keeping each kernel in `folder`."""
        other = copy.copy(self)
        other.cache = folder
        return other

    def _tangents(self, cosmology: Array) -> list[Kernel]:
        result = []
        for i, (name, value) in enumerate(zip(self.names, cosmology, strict=True)):
            step = _step(name, value)
            (low, below), (high, above) = (self._shifted(cosmology, i, x) for x in (-step, step))
            if low == high:
                raise CosmologyError(f"CAMB fails on both sides of {name} = {value:g}.")
            result.append(above.plus(below, -1, high - low))
        return result

    def noise(self, cosmology: Array) -> float:
        return 0.02 if self.names else 0.0

    def _lensing_params(self) -> Any:
        """CAMB's settings, if they are those of a lensing that `Lensing` reproduces."""
        given = {k: v for k, v in self.args.items() if k not in ANGLES and k != "theta_H0_range"}
        params = make_params({"H0": 68.0} | given)
        if not params.DoLensing:
            raise ValueError("A likelihood needs lensed spectra. Remove `DoLensing: false`.")
        if params.Accuracy.AccurateBB:
            raise ValueError(
                "`AccurateBB` is not supported. Remove it, which moves lensed BB by under 1% and "
                "nothing else, or use `camb` with `external_primordial_pk: true`."
            )
        return params

    def _shifted(self, cosmology: Array, index: int, shift: float) -> tuple[float, Kernel]:
        """The kernel a step away, or here if the step leaves what CAMB can compute."""
        moved = np.array(cosmology, dtype=float)
        moved[index] += shift
        if moved[index] > 0 or cosmology[index] < 0 or shift > 0:
            try:
                return shift, self.compute(self.camb_args(moved))
            except CosmologyError:
                pass
        return 0.0, self.at(cosmology)


def on_lattice(names: Sequence[str], cosmology: Array) -> Array:
    """A cosmology nearby, so that fits which pass close to each other share runs of CAMB."""
    steps = np.array([_step(*pair) for pair in zip(names, cosmology, strict=True)])
    return np.round(cosmology / steps) * steps


def _step(name: str, value: float) -> float:
    return _STEPS.get(name) or 2.0 ** round(np.log2(0.015 * abs(value) or 0.01))
