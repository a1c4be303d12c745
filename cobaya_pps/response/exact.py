"""The response from one run of CAMB for each cosmology."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cobaya_pps.arrays import MAX_MULTIPOLE, Array
from cobaya_pps.response import sampling
from cobaya_pps.response.kernel import CosmologyError, Kernel, MultipoleGrid
from cobaya_pps.response.transfers import Transfers
from cobaya_pps.spectrum.basis import Basis

LEAST_LMAX = 50
"""The least `lmax` that CAMB is run to, however few multipoles the data need."""
# Steps for differences: far above CAMB's numerical noise, and short enough to be linear.
_STEPS = {"thetastar": 1e-5, "cosmomc_theta": 1e-5, "tau": 4e-3, "H0": 0.7, "mnu": 0.02}


class ExactResponse:
    """Unlensed TT, TE and EE up to `lmax` for any spectrum in `basis`.

    Parameters
    ----------
    args
        Fixed keyword arguments of ``camb.set_params``. ``lSampleBoost`` follows from the basis'
        resolution unless it is given, and a given one that is too coarse is refused.
    names
        The arguments that vary: a cosmology is an array of their values.
    n_spectra
        1 leaves out TE and EE.
    """

    def __init__(
        self,
        basis: Basis,
        lmax: int,
        args: Mapping[str, Any],
        names: Sequence[str] = (),
        n_spectra: int = 3,
    ) -> None:
        if lmax > MAX_MULTIPOLE:
            raise ValueError(f"Spectra are wanted to l = {lmax}; the limit is {MAX_MULTIPOLE}.")
        self.basis, self.names = basis, tuple(names)
        # CAMB's default sampling leaves an error of 0.1 in WMAP's chi-squared; twice it is free.
        needed = sampling.l_boost(basis.resolution, lmax, least=2)
        self.args = {"lens_potential_accuracy": 0, "lSampleBoost": needed, **args}
        self.args["lmax"] = max(lmax, self.args.get("lmax", 0))
        boost = sampling.given_l_boost(self.args)
        if not sampling.resolves(boost, basis.resolution, lmax):
            raise ValueError(
                f"`lSampleBoost: {boost:g}` samples too few multipoles for this spectrum. "
                f"Leave it out, or set it to {needed}."
            )
        # CAMB's sum over k is noisy from one l to the next, by 3e-4, and interpolation would spread
        # each error over its neighbours; twice the points cure that. Detail finer than the grid is
        # integrated against the interpolated kernel, which at CAMB's own spacing errs by 1 or 2 in
        # the chi-squared of a rough spectrum; three times the points cure that.
        for_detail = min(sampling.k_boost(basis.resolution, lmax), 3)
        if (k_boost := max(for_detail, 2 if boost < sampling.EVERY_L else 1)) > 1:
            self.args.setdefault(sampling.K_BOOST, k_boost)
        self.grid = MultipoleGrid(sampling.multipoles(boost, lmax), n_spectra)
        self._last: tuple[bytes, Kernel] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": None}

    def camb_args(self, cosmology: Array) -> dict[str, Any]:
        """All the keyword arguments of ``camb.set_params`` at one cosmology."""
        return {**self.args, **dict(zip(self.names, map(float, cosmology), strict=True))}

    def at(self, cosmology: Array) -> Kernel:
        key = np.asarray(cosmology, dtype=float).tobytes()
        if self._last is None or self._last[0] != key:
            self._last = key, self.compute(self.camb_args(cosmology))
        return self._last[1]

    def compute(self, args: Mapping[str, Any]) -> Kernel:
        """Run CAMB with `args` and project its transfer functions on the basis."""
        return Transfers(args, self.grid).kernel(self.basis)

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        result = np.empty((len(self.names), *self.grid.shape))
        for i, (name, value) in enumerate(zip(self.names, cosmology, strict=True)):
            step = _STEPS.get(name, 0.015 * abs(value) or 0.01)
            ends = [self._shifted(cosmology, i, shift) for shift in (-step, step)]
            (low, below), (high, above) = ends
            if low == high:
                raise CosmologyError(f"CAMB fails on both sides of {name} = {value:g}.")
            result[i] = (above.spectra(nodes) - below.spectra(nodes)) / (high - low)
        return result

    def noise(self, cosmology: Array) -> float:
        return 0.02 if self.names else 0.0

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
