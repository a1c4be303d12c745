"""What a warm-up learns, and the file that spares a resumed run from learning it again."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.hmc.constraints import Constraints
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.softplus import Softplus
from cobaya_pps.io import archives

MOST_STEPS = 256
"""In one trajectory."""


@dataclass(frozen=True)
class Tuning:
    """The settings of the chains.

    Attributes
    ----------
    step, time, thin
        The leapfrog's step, the length of a trajectory, and how many of those make one move.
    degree, region
        Of the `Expansion` that trajectories follow; -1 if they follow the full posterior.
    draws, checked, samples
        The points about the best fit at which the warm-up began; those at which the model's
        approximations were checked; and its last samples.
    """

    space: Whitening
    step: float
    time: float
    thin: int
    degree: int
    region: Array
    draws: Array
    checked: Array
    samples: Array

    @property
    def steps(self) -> int:
        """In each trajectory."""
        return int(np.clip(round(self.time / self.step), 1, MOST_STEPS))

    def save(self, path: Path) -> None:
        parts = self, self.space, self.space.constraints, self.space.softplus
        values = {one.name: getattr(part, one.name) for part in parts for one in fields(part)}
        values["wiggle"] = -1 if self.space.wiggle is None else self.space.wiggle
        archives.write(
            path, {k: v for k, v in values.items() if k not in ("space", "constraints", "softplus")}
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        with archives.reading(path) as read:

            def built(kind: Any, **given: Any) -> Any:
                stored = {one.name: read(one.name) for one in fields(kind) if one.name not in given}
                return kind(**given, **{k: v if v.ndim else v.item() for k, v in stored.items()})

            wiggle = None if read("wiggle") < 0 else int(read("wiggle"))
            parts = {"constraints": built(Constraints), "softplus": built(Softplus)}
            return built(cls, space=built(Whitening, wiggle=wiggle, **parts))
