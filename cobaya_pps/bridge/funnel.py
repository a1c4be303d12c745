"""The Metropolis move that a sampled strength needs.

The smaller the prior's wiggle, the closer the nodes must keep to a smooth curve, so the posterior
is a funnel that steps of one size cannot enter. This move scales the wiggle and the nodes'
roughness together, which leaves their prior as it was.
"""

from typing import Self

import numpy as np
from cobaya.model import Model

from cobaya_pps.arrays import Array, dense
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.smoothness import WIGGLE, SmoothnessComponent
from cobaya_pps.bridge.bases.spectrum import spectrum_theory


class Funnel:
    """`operator` gives the penalised derivatives of a point, whose entry `wiggle` is the scale."""

    def __init__(self, operator: Array, wiggle: int) -> None:
        self._operator, self._wiggle = operator, wiggle
        self._covariance, self._directions = np.empty(0), np.empty(0)

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """For `model`, if it samples the strength and each node itself."""
        names = list(model.parameterization.sampled_params())
        for smoothness in find_all(model, SmoothnessComponent):
            nodes = spectrum_theory(model).own_inputs
            if smoothness.sampled and {WIGGLE, *nodes} <= set(names):
                rows = dense(smoothness.penalty(model).operator)
                places = np.eye(len(names))[[names.index(name) for name in nodes]]
                return cls(rows @ places, names.index(WIGGLE))
        return None

    def move(self, x: Array, covariance: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """A trial point, and the logarithm of the move's Jacobian."""
        if not np.array_equal(covariance, self._covariance):
            # The other parameters follow the roughness as they do in the posterior.
            across = self._operator @ covariance
            self._directions = np.linalg.solve(across @ self._operator.T, across).T
            self._covariance = covariance
        step = rng.standard_normal() * 10 ** rng.uniform(-1, 0.3)
        trial = x + np.expm1(step) * self._directions @ (self._operator @ x)
        trial[self._wiggle] = x[self._wiggle] * np.exp(step)
        return trial, (len(self._operator) + 1) * step
