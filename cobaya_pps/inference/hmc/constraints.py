"""The hard edges of a posterior, and when a parabola first meets one."""

from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array, least


@dataclass(frozen=True)
class Constraints:
    """The region ``lower <= x <= upper`` and ``rows @ x >= 0``."""

    lower: Array
    upper: Array
    rows: Array

    def hold(self, x: Array) -> bool:
        """Whether `x` is inside."""
        return bool(least(self._heights(x)) >= 0)

    def first_met(
        self, x: Array, velocity: Array, bend: Array, time: float
    ) -> tuple[float, Array] | None:
        """When ``x + t velocity + t^2 bend`` leaves, if before `time`, and the normal there."""
        # No wall is in reach if each is further than the path can go towards it.
        heights, rates, bends = self._heights(x), self._change(velocity), self._change(bend)
        near = np.flatnonzero(
            heights + time * (np.minimum(rates, 0) + time * np.minimum(bends, 0)) < 0
        )
        if not near.size:
            return None
        height, rate, bent = np.maximum(heights[near], 0), rates[near], bends[near]
        root = np.sqrt(rate * rate - 4 * bent * height)
        times = np.where(rate < 0, 2 * height / (root - rate), (rate + root) / (-2 * bent))
        times[~(times >= 0) | ((rate >= 0) & (bent >= 0))] = np.inf
        if (first := float(times.min())) >= time:
            return None
        wall, count = int(near[times.argmin()]), len(x)
        if wall >= 2 * count:
            return first, self.rows[wall - 2 * count]
        return first, np.eye(1, count, wall % count)[0]

    def _heights(self, x: Array) -> Array:
        return np.concatenate([x - self.lower, self.upper - x, self.rows.dot(x)])

    def _change(self, step: Array) -> Array:
        return np.concatenate([step, -step, self.rows.dot(step)])
