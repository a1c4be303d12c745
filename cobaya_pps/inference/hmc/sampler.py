"""One chain of the No-U-Turn sampler (Hoffman and Gelman 2014), from the library mici.

Trajectories follow a quick potential. The point that one picks is then accepted with the ratio of
the true posterior to that potential's, there and at the start. A step of the sampler is reversible,
so the chain follows the true posterior exactly (delayed acceptance).
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from mici.errors import IntegratorError
from mici.integrators import Integrator
from mici.states import ChainState
from mici.transitions import MultinomialDynamicIntegrationTransition

from cobaya_pps.arrays import Array
from cobaya_pps.inference.hmc.coordinates import Whitening

MAX_DEPTH = 9
RARE = 0.002
"""The share of trajectories that may diverge."""
SHORTER = 0.8
"""The factor on the step if more do."""

logging.getLogger("mici").setLevel(logging.WARNING)  # It would announce each divergence.


@dataclass
class Tally:
    """Counts of trajectories, and of the gradients that they took.

    Attributes
    ----------
    cut_short, refused
        Those that reached `MAX_DEPTH`; those whose end the true posterior did not accept.
    """

    trajectories: int = 0
    gradients: int = 0
    divergent: int = 0
    cut_short: int = 0
    refused: int = 0


class _Dynamics(Integrator):
    """Unit masses in a potential with mirrors: both the system and the integrator of mici.

    A state holds q as ``pos``, its ``x``, and there the potential's ``value`` and ``slope``.
    """

    def __init__(self, potential: Callable[[Array], tuple[float, Array]], space: Whitening) -> None:
        super().__init__(self, 0.1)
        self._potential, self.space, self.jitter = potential, space, 1.0

    def launched(self, q: Array, momentum: Array) -> ChainState:
        state = ChainState(
            pos=q, mom=momentum, dir=1, x=self.space.point(q), value=0, force=0, slope=0
        )
        self._evaluate(state)
        return state

    def h(self, state: ChainState) -> float:
        return state.value - self.space.ln_volume(state.pos) + state.mom.dot(state.mom) / 2

    def turns(self, first: ChainState, last: ChainState, momentum: Array) -> bool:
        return bool(first.mom.dot(momentum) < 0 or last.mom.dot(momentum) < 0)

    def _step(self, state: ChainState, time_step: float) -> None:
        time_step *= self.jitter
        kicked = state.mom + time_step / 2 * state.force
        state.pos, momentum, state.x = self.space.drift(state.pos, kicked, state.x, time_step)
        self._evaluate(state)
        if state.value == np.inf:  # No shorter step would avoid it, so it is no divergence.
            raise IntegratorError("A hard edge ends the trajectory.")
        state.mom = momentum + time_step / 2 * state.force

    def _evaluate(self, state: ChainState) -> None:
        if np.isfinite((x := state.x).sum()):
            state.value, state.slope = self._potential(x)
            state.force = -self.space.pulled(state.pos, x, state.slope)
        else:
            state.value = np.nan


class Nuts:
    """A chain that starts at `x`.

    Parameters
    ----------
    potential
        Near -ln of the posterior, with its gradient. It may improve as `posterior` is called.
    posterior
        Gives an object whose ``logpost`` is the true logarithm.

    Attributes
    ----------
    x, found, slope
        The current point, the result of `posterior` there, and the gradient of `potential`.
    transition
        mici's, with the step size in its ``integrator``.
    """

    def __init__(
        self,
        potential: Callable[[Array], tuple[float, Array]],
        posterior: Callable[[Array], Any],
        space: Whitening,
        x: Array,
        rng: np.random.Generator,
    ) -> None:
        self._posterior, self.rng, self._dynamics = posterior, rng, _Dynamics(potential, space)
        self.x, self.found, self.slope, self.tally = x, posterior(x), potential(x)[1], Tally()
        self.transition = MultinomialDynamicIntegrationTransition(
            self._dynamics,
            self._dynamics,
            max_tree_depth=MAX_DEPTH,
            termination_criterion=_Dynamics.turns,
        )
        self._before, self._cuts_left = (0, 0), 4
        self.use(space)

    @property
    def space(self) -> Whitening:
        return self._dynamics.space

    def use(self, space: Whitening) -> None:
        """Go on in other coordinates."""
        self._dynamics.space, self._q = space, space.coordinates(self.x[None])[0]

    def steady(self) -> None:
        """Shorten the step, a few times at most, if trajectories diverged since the last call."""
        count, divergent = np.subtract(
            (self.tally.trajectories, self.tally.divergent), self._before
        )
        self._before = self.tally.trajectories, self.tally.divergent
        if divergent > 1 + RARE * count and self._cuts_left:
            self._dynamics.step_size *= SHORTER
            self._cuts_left -= 1

    def launched(self) -> ChainState:
        """The current point, with a new momentum."""
        return self._dynamics.launched(self._q, self.rng.standard_normal(len(self._q)))

    def step(self) -> dict[str, Any]:
        """Move by one trajectory, and return mici's statistics of it."""
        # An occasional short step frees the chain from a corner that the usual one cannot leave.
        self._dynamics.jitter = self.rng.uniform(0.65, 1.3)
        with np.errstate(all="ignore"):  # A step too far gives a NaN, which ends the trajectory.
            end, statistics = self.transition.sample(start := self.launched(), self.rng)
        tally = self.tally
        tally.trajectories += 1
        tally.gradients += statistics["n_step"] + 1
        tally.divergent += statistics["diverging"]
        tally.cut_short += statistics["n_step"] == 2**MAX_DEPTH - 1
        if end is not start:
            found = self._posterior(end.x)
            gain = (found.logpost + end.value) - (self.found.logpost + start.value)
            if gain > -self.rng.exponential():
                self._q, self.x, self.found, self.slope = end.pos, end.x, found, end.slope
            else:
                tally.refused += 1
        return statistics
