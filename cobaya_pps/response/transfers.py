"""One run of CAMB, from which follows the kernel of any basis."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.response import boltzmann
from cobaya_pps.response.kernel import CosmologyError, Kernel, MultipoleGrid
from cobaya_pps.response.projection import basis_on_grid, grid_weights
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.basis import Basis


class Transfers:
    """The transfer functions for the keyword arguments `args` of ``camb.set_params``."""

    def __init__(self, args: Mapping[str, Any], grid: MultipoleGrid) -> None:
        self._grid = grid
        self._data, self._derived = boltzmann.transfers(args)

    def kernel(self, basis: Basis) -> Kernel:
        """Their projection on `basis`, which the grid must resolve."""
        data, grid = self._data, self._grid
        ell, (t, e) = data.L.astype(float), data.delta_p_l_k[:2]
        measure = 2 * boltzmann.FIRAS_MICROKELVIN**2 * grid_weights(data.q) / data.q
        power = basis_on_grid(basis, data.q) * measure[:, None]
        norm = (ell * (ell + 1))[:, None]
        spin = np.sqrt((ell - 1) * ell * (ell + 1) * (ell + 2))[:, None]
        blocks = [
            grid.coefficients(data.L, norm * factor * ((first * second) @ power))
            for factor, first, second in ((1, t, t), (spin, t, e), (spin**2, e, e))[: grid.shape[0]]
        ]
        matrix = np.concatenate(blocks)
        if not np.isfinite(matrix).all():
            raise CosmologyError("CAMB's transfer functions are not finite.")
        return Kernel(grid, matrix, self._derived)

    def spectra(self, spectrum: Spectrum, params: Array) -> Array:
        """``dl`` of one spectrum."""
        return self.kernel(spectrum.basis).spectra(spectrum.nodes(params))
