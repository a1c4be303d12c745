"""The response from one run of CAMB for each cosmology."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cobaya_pps.arrays import MAX_MULTIPOLE, Array
from cobaya_pps.response import boltzmann, sampling
from cobaya_pps.response.kernel import CosmologyError, Kernel, MultipoleGrid
from cobaya_pps.response.projection import basis_on_grid, grid_weights
from cobaya_pps.spectrum.basis import Basis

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
    """

    def __init__(
        self, basis: Basis, lmax: int, args: Mapping[str, Any], names: Sequence[str] = ()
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
        if boost < sampling.EVERY_L:
            # CAMB's sum over k is noisy from one l to the next, by 3e-4, and interpolation would
            # spread each error over its neighbours. This removes it for a tenth more time.
            self.args.setdefault(sampling.K_BOOST, 2)
        self.grid = MultipoleGrid(sampling.multipoles(boost, lmax))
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
        data, derived = boltzmann.transfers(args)
        ell, (t, e) = data.L.astype(float), data.delta_p_l_k[:2]
        measure = 2 * boltzmann.FIRAS_MICROKELVIN**2 * grid_weights(data.q) / data.q
        power = basis_on_grid(self.basis, data.q) * measure[:, None]
        norm = (ell * (ell + 1))[:, None]
        spin = np.sqrt((ell - 1) * ell * (ell + 1) * (ell + 2))[:, None]
        blocks = [
            self.grid.coefficients(data.L, norm * factor * ((first * second) @ power))
            for factor, first, second in ((1, t, t), (spin, t, e), (spin**2, e, e))
        ]
        matrix = np.concatenate(blocks)
        if not np.isfinite(matrix).all():
            raise CosmologyError("CAMB's transfer functions are not finite.")
        return Kernel(self.grid, matrix, derived)

    def slopes(self, cosmology: Array, nodes: Array) -> Array:
        result = np.empty((len(self.names), 3, self.grid.lmax + 1))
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
