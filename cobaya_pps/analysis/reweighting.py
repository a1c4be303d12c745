"""Moving a chain from one strength to another, by the weights exp((old - new) F)."""

import numpy as np
from scipy.optimize import brentq

from cobaya_pps.arrays import Array
from cobaya_pps.inference.chains import quantiles

LEAST_SAMPLES = 100


def factors(roughness: Array, change: float) -> Array:
    """What each weight is multiplied by, at most 1, when the strength grows by `change`."""
    exponents = -change * roughness
    return np.exp(exponents - exponents.max())


def efficiency(roughness: Array, weights: Array, change: float) -> float:
    """The share of the effective samples that is left: Kish's (sum of w)^2 / (n sum of w^2)."""
    new = factors(roughness, change)
    return float((weights @ new) ** 2 / (weights @ new**2) / weights.sum())


def supported(roughness: Array, weights: Array, strength: float, ess: float) -> tuple[float, float]:
    """The strengths to which a chain with `ess` effective samples can be moved.

    The new weights must leave `LEAST_SAMPLES` of them, or half if it has few. And they must have a
    finite variance, which a chain cannot show directly: below some strength they grow faster than
    the tail of F dies away, and what matters lies where the chain never went.
    """
    needed = min(LEAST_SAMPLES / ess, 0.5)

    def spare(change: float) -> float:
        return efficiency(roughness, weights, change) - needed

    (threshold,) = quantiles(roughness, weights, [0.95])
    tail = roughness >= threshold
    if (decay := np.average(roughness[tail] - threshold, weights=weights[tail])) == 0:
        return strength, strength
    down, up = max(-0.5 / decay, -strength), 1 / decay
    if spare(down) < 0:
        down = brentq(spare, down, 0, rtol=1e-4, xtol=1e-300)
    while spare(up) > 0 and up * decay < 1e12:
        up *= 2
    if spare(up) < 0:
        up = brentq(spare, 0, up, rtol=1e-4, xtol=1e-300)
    return strength + down, strength + up
