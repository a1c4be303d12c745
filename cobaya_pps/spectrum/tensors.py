"""The primordial tensor spectrum, as CAMB defines it from r."""

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.basis import TYPICAL_TILT

PARAMETERS = ("r", "nt")
LN_PIVOT = np.log([0.05])


def tensor_shape(ln_k: Array, r: float, nt: float | None = None) -> Array:
    """The tensor spectrum over the scalar P at the pivot. By default its tilt is inflation's."""
    u, running = ln_k - LN_PIVOT, 0.0
    if nt is None:
        # The scalar tilt enters at second order only, and a free spectrum has no one value of it.
        nt, running = -r / 8 * (2 - TYPICAL_TILT - r / 8), r / 8 * (r / 8 + TYPICAL_TILT - 1)
    return r * np.exp(u * (nt + running / 2 * u))
