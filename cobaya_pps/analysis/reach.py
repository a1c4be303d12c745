"""The range of k of which the data say anything."""

from collections.abc import Callable

import numpy as np

from cobaya_pps.analysis.null import Null
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.resolution import Resolution

_STEP = 0.05


def reach(kernel_of: Callable[[Basis], Kernel], power_law: Null) -> tuple[float, float]:
    """The k below which, and the k above which, doubling P would change chi-squared by under 1."""
    edges = np.arange(CMB_RANGE[0], CMB_RANGE[1], _STEP)
    shape = power_law.template.at
    basis = Basis(
        Elements(edges, degree=0),
        Resolution.between(edges, 0),
        lambda ln_k: shape(ln_k)(power_law.params),
    )
    slices = kernel_of(basis).jvp(np.eye(basis.size))
    below = np.cumsum(power_law.likelihood.whiten(power_law.dl, slices), axis=0)
    seen = (np.linalg.norm(below, axis=1) > 1) & (np.linalg.norm(below[-1] - below, axis=1) > 1)
    if seen.sum() < 2:
        raise ValueError("These data are too noisy to measure P at any k.")
    low, high = np.exp(edges[1:][seen][[0, -1]])
    return float(low), float(high)
