"""Mock skies in batches, each with its own random numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from cobaya_pps.arrays import Array
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.parallel import in_threads

Result = TypeVar("Result")

BATCH = 125
"""Skies in a batch. It is fixed, so that a seed gives the same skies on any number of cores."""


@dataclass(frozen=True)
class Mocks:
    """How many skies to draw. `key` is the user's seed, then numbers that tell its uses apart."""

    count: int
    key: tuple[int, ...]

    def stream(self, *numbers: int) -> "Mocks":
        """As many skies, independent of these."""
        return replace(self, key=(*self.key, *numbers))

    def run(
        self,
        job: Callable[[CmbLikelihood, int], Result],
        likelihood: CmbLikelihood,
        dl: Array,
        title: str,
    ) -> Iterator[Result]:
        """Yield ``job(skies, how many)`` for each batch drawn from the model `dl`, in order."""

        def one(first: int) -> tuple[Result, int]:
            seeds = np.random.SeedSequence(self.key[0], spawn_key=(*self.key[1:], first))
            size = min(BATCH, self.count - first)
            return job(likelihood.mocks(dl, np.random.default_rng(seeds), size), size), size

        with tqdm(desc=title, total=self.count, unit="sky", delay=1, mininterval=1) as bar:
            for result, size in in_threads(one, range(0, self.count, BATCH)):
                bar.update(size)
                yield result
