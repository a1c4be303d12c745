"""Many chains of Hamiltonian Monte Carlo (Neal 2011), which take each leapfrog step together.

Trajectories follow a cheap density. After a few of them, the point reached is accepted with the
ratio of the true posterior to that density, there and at the start. Each trajectory is reversible,
so the chains follow the true posterior exactly (the surrogate transition of Liu 2001, section 9.4).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.tuning import MOST_STEPS, Tuning

RARE = 0.002
"""The share of trajectories that may diverge."""
SHORTER = 0.8
"""The factor on the step if more do."""

_DIVERGENT = 1000  # The error in energy.
_JITTER = 0.6, 1.4  # Of each chain's step, so that no trajectory keeps coming back to its start.
_LEAST_TAKEN = 0.85  # If more of the steps turn back, they count as too long.
_SHORT_SHARE, _SHORT = 0.05, 0.2  # A short step frees a chain from a corner that others cannot.

Density = Callable[[Array], tuple[Array, Array]]
"""For each row, ln of a density and its gradient."""


@dataclass
class Tally:
    """Counts of trajectories, and of the gradients that they took.

    Attributes
    ----------
    cut_short, refused
        Those that `MOST_STEPS` ended; those of a move that the true posterior did not accept.
    """

    trajectories: int = 0
    gradients: int = 0
    divergent: int = 0
    cut_short: int = 0
    refused: int = 0


class State(NamedTuple):
    """For each chain, q and x; and in x, ln of the cheap density and its gradient."""

    q: Array
    x: Array
    value: Array
    slope: Array

    def where(self, mask: Array, other: "State") -> "State":
        """Its own rows that `mask` marks, and the rest of `other`."""
        if mask.all():
            return self
        return State(*(np.where(mask, a.T, b.T).T for a, b in zip(self, other, strict=True)))


class Chains:
    """Chains that start at the rows of `x`, where `exact` gives ln of the true posterior.

    Attributes
    ----------
    logpost
        `exact`, at `state`.
    """

    def __init__(
        self,
        density: Density,
        exact: Callable[[Array], Array],
        space: Whitening,
        x: Array,
        rng: np.random.Generator,
    ) -> None:
        self._exact, self.rng, self.tally = exact, rng, Tally()
        self.logpost = exact(x)
        self.use(density, space, x)

    def use(self, density: Density, space: Whitening, x: Array) -> None:
        """Go on from their points `x` with this density, in these coordinates.

        A chain that is then at no valid point takes that of another.
        """
        self.density, self.space = density, space
        state = State(space.coordinates(x), x, *density(x))
        valid = np.isfinite(state.value + self.logpost) & space.holds(x)
        if not valid.any():
            raise ValueError(
                "The posterior is zero wherever a chain could start: use `cobaya_pps.MCMC`."
            )
        rows = np.where(valid, np.arange(len(x)), self.rng.choice(np.flatnonzero(valid), len(x)))
        self.state, self.logpost = State(*(part[rows] for part in state)), self.logpost[rows]

    def move(self, tuning: Tuning, rows: Array) -> None:
        """Move the chains numbered `rows`, by `Tuning.thin` trajectories."""
        end = State(*(part[rows] for part in self.state))
        for _ in range(tuning.thin):
            end = self.trajectory(end, tuning)[0]
        self.correct(end, rows, tuning.thin)

    def correct(self, end: State, rows: Array, trajectories: int) -> Array:
        """Accept or refuse each of `end`, and return ln of the probability ratios."""
        logpost, moved = self.logpost[rows], (end.x != self.state.x[rows]).any(axis=1)
        logpost[moved] = self._exact(end.x[moved])
        gains = (logpost - end.value) - (self.logpost - self.state.value)[rows]
        accepted = moved & (gains > -self.rng.exponential(size=len(rows)))
        for whole, part in zip((*self.state, self.logpost), (*end, logpost), strict=True):
            whole[rows[accepted]] = part[accepted]
        self.tally.refused += trajectories * int(np.sum(moved & ~accepted))
        return gains[moved]

    def trajectory(self, start: State, tuning: Tuning) -> tuple[State, float]:
        """One transition under the cheap density, and its mean acceptance."""
        rng, space, count = self.rng, self.space, len(start.q)
        step = tuning.step * rng.uniform(*_JITTER, (count, 1))
        step[rng.random(count) < _SHORT_SHARE] *= _SHORT
        now, p, lost = start, rng.standard_normal(start.q.shape), np.zeros(count, dtype=bool)
        taken = 0.0
        with np.errstate(all="ignore"):  # A step too far gives a NaN.
            before, force = self._energy(now, p), space.force(now.q, now.x, now.slope)
            for _ in range(tuning.steps):
                q, kicked, x = space.drift(now.q, p + step / 2 * force, now.x, step)
                lost |= np.isnan(x[:, 0])  # It bounced too often, as a shorter step would not.
                ahead = State(q, x, *self.density(x))
                # Where the density is zero or NaN a chain turns back, which is reversible too.
                valid = np.isfinite(ahead.value)
                now, taken = ahead.where(valid, now), taken + valid.mean() / tuning.steps
                force = space.force(now.q, now.x, now.slope)
                p = np.where(valid[:, None], kicked + step / 2 * force, -p)
            error = np.fmin(self._energy(now, p) - before, np.inf)
        self.tally.trajectories += count
        self.tally.gradients += count * tuning.steps
        self.tally.divergent += int(np.sum(error > _DIVERGENT))
        self.tally.cut_short += count * (tuning.steps == MOST_STEPS)
        error[lost] = np.inf
        accepted = error < rng.exponential(size=count)
        return now.where(accepted, start), float(
            np.exp(-np.maximum(error, 0)).mean() * min(taken / _LEAST_TAKEN, 1)
        )

    def _energy(self, state: State, p: Array) -> Array:
        return np.vecdot(p, p) / 2 - state.value - self.space.ln_volume(state.q, state.x)
