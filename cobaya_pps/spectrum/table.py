"""A spectrum as the evenly spaced table that CAMB takes."""

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.base import Spectrum

_FIRST_K, _LAST_K = 1e-6, 100.0
_WIDEST_STEP = 0.02
_MAX_POINTS = 2**18


class PowerTable:
    """P at equal steps in ln k from `k_min` to `k_max`.

    CAMB joins the points with a cubic spline of P and holds the end values beyond them. So the
    table reaches further than CAMB reads, which for a matter spectrum is up to `k_matter`.
    """

    def __init__(self, spectrum: Spectrum, k_matter: float = 0.0) -> None:
        edges, resolution = spectrum.basis.functions.edges, spectrum.basis.resolution
        if k_matter:
            resolution |= spectrum.resolution_to(np.log(1.1 * k_matter))
        (low, high), widths = edges[[0, -1]], resolution.width
        if spectrum.basis.continued:
            low, high = min(low, np.log(_FIRST_K)), max(high, np.log(max(_LAST_K, 2 * k_matter)))
        self._has_corners, self._is_continued = spectrum.has_corners, spectrum.basis.continued
        step = min(_WIDEST_STEP, widths[widths > 0].min(initial=np.inf) / 8)
        if self._has_corners:
            step = min(step, _WIDEST_STEP / 16, np.diff(edges).min() / 16)
        count = min(int(np.ceil((high - low) / step)) + 4, _MAX_POINTS)
        self.k_min, self.k_max = float(np.exp(low)), float(np.exp(high))
        self._power = spectrum.at(np.linspace(low, high, count))

    def __call__(self, params: Array) -> Array:
        power = self._power(params)
        # A spectrum that falls to almost nothing at its last node has a corner there too.
        has_cliff = self._is_continued and (power[1:] < power[:-1] / 2).any()
        return without_ringing(power) if self._has_corners or has_cliff else power


def without_ringing(power: Array) -> Array:
    """A table through which CAMB draws the B-spline that has `power` as its coefficients.

    Its spline through `power` itself would ring at a corner. HMcode fails if that goes below zero.
    """
    return np.concatenate([power[:1], (power[:-2] + 4 * power[1:-1] + power[2:]) / 6, power[-1:]])
