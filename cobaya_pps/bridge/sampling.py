"""The chains of `HMC` on a Cobaya model, whose own posterior decides each move."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from cobaya.model import Model

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.best_fit import camb_theory
from cobaya_pps.bridge.boltzmann.calibration import calibrated
from cobaya_pps.bridge.boltzmann.helper import CosmologyHelper
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.posterior import check_lensing, needing_whole_model
from cobaya_pps.bridge.trajectories import ALTERNATIVE, smooth_posterior
from cobaya_pps.inference.hmc import layout
from cobaya_pps.inference.hmc.following import Followed
from cobaya_pps.inference.hmc.layout import CHAINS
from cobaya_pps.inference.hmc.progress import Progress
from cobaya_pps.inference.hmc.sampler import RARE, SHORTER, Chains, Tally
from cobaya_pps.inference.hmc.tuning import Tuning
from cobaya_pps.inference.hmc.warm_up import warm_up

_MOST_CUTS = 4  # Of the step, if trajectories diverge.
_ROWS_PER_SAMPLE = 3  # If an effective sample takes more, each move takes more trajectories.
_MOST_THIN = 64


class Sampling:
    """Tuned chains for `model`, from a `stored` tuning or from a warm-up of `most` trajectories.

    Raises
    ------
    ValueError
        If the model has no quick gradient.
    """

    def __init__(self, model: Model, stored: Tuning | None = None, most: int = 1000) -> None:
        if names := needing_whole_model(external_likelihoods(model)):
            raise ValueError(
                f"`{names[0]}` needs more of CAMB than either the CMB spectra or the distances, so "
                "it has no quick gradient. Add it afterwards with Cobaya's `post`, or "
                f"{ALTERNATIVE}."
            )
        try:
            check_lensing(model, source := camb_theory(model))
        except ValueError as error:
            raise ValueError(f"{error} HMC needs that fit: {ALTERNATIVE}.") from error
        if helpers := find_all(model, CosmologyHelper):
            self.pilot, source = helpers[0].calibrate(model, stored), camb_theory(model)
        else:
            source, self.pilot = calibrated(model, source, 0, stored)
        posterior = cache(partial(smooth_posterior, model, source))
        if not (stored or self.pilot.is_done):
            self.pilot = warm_up(posterior(), self.pilot, most)
        self._model, self.tuning = model, stored or self.pilot.tuning
        region, degree = self.tuning.region, self.tuning.degree
        self.density = (self.pilot.followed or Followed(posterior(), region, degree)).density
        self._found: dict[bytes, Any] = {}
        self._before, self._cuts = Tally(), 0

    def start(self, stored: Array, rng: np.random.Generator) -> None:
        """Put each chain at its last row among `stored`, or else near one of the pilot's."""
        space, samples = self.tuning.space, self.tuning.samples
        x, known = samples[-CHAINS:].copy(), np.zeros(CHAINS, dtype=bool)
        for chain, rows in enumerate(layout.separate(stored)):
            x[chain], known[chain] = rows[-1], True
        self.chains = Chains(self.density, self._exact, space, x, rng)
        known &= (self.chains.state.x == x).all(axis=1)  # A stored row is rounded, and may fail.
        if (new := np.flatnonzero(~known)).size:  # Every run shares the pilot's samples.
            self.chains.move(replace(self.tuning, thin=2 * self.tuning.thin), new)
        self.chains.tally = Tally()

    def rows(self, first: int, count: int) -> list[tuple[Array, Any]]:
        """Up to `count` rows from that numbered `first`, each with Cobaya's ``LogPosterior``."""
        turn = layout.BLOCK * CHAINS
        owners = layout.chain_of(np.arange(first, min(first + count, (first // turn + 1) * turn)))
        needed, made = np.bincount(owners, minlength=CHAINS), []
        for done in range(needed.max()):
            self.chains.move(self.tuning, moving := np.flatnonzero(needed > done))
            x = self.chains.state.x.copy()
            self._found = {point.tobytes(): self._found[point.tobytes()] for point in x}
            made += [(chain, x[chain], self._found[x[chain].tobytes()]) for chain in moving]
        return [row[1:] for row in sorted(made, key=lambda row: row[0])]

    def steady(self, now: Progress) -> None:
        """Shorten the step if trajectories have diverged, and thin more if rows are correlated."""
        tuning, tally, before = self.tuning, now.tally, self._before
        divergent, count = (
            tally.divergent - before.divergent,
            tally.trajectories - before.trajectories,
        )
        if divergent > 1 + RARE * count and self._cuts < _MOST_CUTS:
            tuning, self._cuts = replace(tuning, step=SHORTER * tuning.step), self._cuts + 1
        if now.samples > _ROWS_PER_SAMPLE * now.ess and tally.refused < tally.trajectories / 3:
            tuning = replace(
                tuning, thin=min(2 * tuning.thin, 4 * self.pilot.tuning.thin, _MOST_THIN)
            )
        self.tuning, self._before = tuning, tally

    def _exact(self, points: Array) -> Array:
        for x in points:
            if (key := x.tobytes()) not in self._found:
                self._found[key] = self._model.logposterior(x)
        return np.array([self._found[x.tobytes()].logpost for x in points])
