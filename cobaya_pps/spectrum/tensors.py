"""The primordial tensor spectrum, as CAMB defines it from r."""

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.basis import TYPICAL_TILT

PARAMETERS = ("r", "nt")
LN_PIVOT = np.log([0.05])


def tensor_shape(ln_k: Array, values: Array) -> Array:
    """The tensor spectrum over the scalar P at the pivot, for a batch of r, or of r and nt.

    By default its tilt is inflation's.
    """
    u, r, nt, running = ln_k - LN_PIVOT, values[..., :1], values[..., 1:], np.zeros(1)
    if not nt.size:
        # The scalar tilt enters at second order only, and a free spectrum has no one value of it.
        nt, running = -r / 8 * (2 - TYPICAL_TILT - r / 8), r / 8 * (r / 8 + TYPICAL_TILT - 1)
    return r * np.exp(u * (nt + running / 2 * u))
