"""Scores against the strength, and what they say of its best value."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps.analysis.goodness import Goodness
from cobaya_pps.arrays import Array

_LEVEL = 1.0  # In chi-squared: the edge of the interval.


@dataclass(frozen=True, eq=False)
class CrossValidation(Goodness):
    """A chi-squared for each of the ascending `strengths`; the lower the better.

    Its `Goodness` is that of the fit that `deconvolve` makes by default. If that is a misfit,
    nothing is scored, and there is no best strength.

    Attributes
    ----------
    errors
        For direct fits, the standard error of each score's difference from the lowest, from its
        scatter over the multipoles. For chains, the sampling error. The evidence has none.
    noise
        The difference in score that may be numerical, or a chain's luck.
    dof
        The effective degrees of freedom of the spectrum, for all the data at one cosmology.
    ceiling
        The largest strength whose band holds features of the width `feature_width`.
    """

    method: str
    strengths: Array
    scores: Array
    errors: Array | None
    noise: float
    dof: Array
    simulated: bool
    notes: list[str]
    ceiling: float
    feature_width: float
    provenance: dict[str, Any]

    @property
    def bound(self) -> str | None:
        """``lower`` or ``upper`` if the optimum is at an end of the scan, and so only a bound."""
        if self.misfit:
            return None
        excess = self.scores - self.scores.min()
        return "lower" if excess[-1] <= self.noise else "upper" if excess[0] <= self.noise else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The strengths about the optimum that score within 1 of it, or `noise`, in the scan."""
        if self.misfit:
            return None
        best = self._best
        return self._crossing(np.arange(best, -1, -1)), self._crossing(
            np.arange(best, len(self.scores))
        )

    @property
    def best_strength(self) -> float | None:
        """The optimum, or if there is only a `bound`, the limit that it sets."""
        if self.interval is None:
            return None
        if self.bound:
            return self.interval[self.bound == "upper"]
        return float(self.strengths[self._best])

    @property
    def band_strength(self) -> float | None:
        """The strength to use for a band: the best, unless that would hide weak features."""
        return None if (best := self.best_strength) is None else min(best, self.ceiling)

    def verdict(self) -> str:
        """The finding, in words."""
        if self.interval is None:
            return "no strength, as the model does not fit"
        if self.bound:
            return f"strength {'>' if self.bound == 'lower' else '<'} {self.best_strength:.2g}"
        low, high = self.interval
        span = f"{low:.2g} to {high:.2g}"
        if high == self.strengths[-1]:
            span = "or any in the scan" if low == self.strengths[0] else f"or any above {low:.2g}"
        elif low == self.strengths[0]:
            span = f"or any below {high:.2g}"
        return f"strength = {self.best_strength:.2g} ({span})"

    def summary(self) -> dict[str, Any]:
        """The numbers, in types that JSON takes."""
        named: tuple[str, ...] = (
            "method",
            "best_strength",
            "bound",
            "interval",
            "simulated",
            "notes",
        )
        named += ("band_strength", "feature_width", "provenance")
        return {
            **self.goodness(),
            "verdict": self.verdict(),
            **{name: getattr(self, name) for name in named},
            **{name: getattr(self, name).tolist() for name in ("strengths", "scores", "dof")},
            "errors": None if self.errors is None else self.errors.tolist(),
        }

    @property
    def _best(self) -> int:
        ends = {"lower": len(self.scores) - 1, "upper": 0, None: int(np.argmin(self.scores))}
        return ends[self.bound]

    def _crossing(self, outwards: Array) -> float:
        excess, strengths = self.scores[outwards] - self.scores.min(), self.strengths[outwards]
        if not (excess > (level := max(_LEVEL, self.noise))).any():
            return float(strengths[-1])
        pair = slice((first := int(np.argmax(excess > level))) - 1, first + 1)
        if strengths[pair].min() == 0:
            return float(np.interp(level, excess[pair], strengths[pair]))
        return float(np.exp(np.interp(level, excess[pair], np.log(strengths[pair]))))
