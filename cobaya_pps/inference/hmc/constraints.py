"""The hard edges of a posterior, and when a parabola first meets one."""

from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array


@dataclass(frozen=True)
class Constraints:
    """The region ``lower <= x <= upper`` and ``rows @ x >= 0``, for each row of a batch x."""

    lower: Array
    upper: Array
    rows: Array

    def hold(self, x: Array) -> Array:
        """Whether each is inside."""
        return self._heights(x).min(axis=-1) >= 0

    def first_met(
        self, x: Array, velocity: Array, bend: Array | None, time: Array
    ) -> tuple[Array, Array, Array]:
        """Which paths ``x + t velocity + t^2 bend`` leave before `time`, when, and the normals."""
        # No edge is in reach if each is further than the path can go towards it.
        heights, rates = self._heights(x), self._change(velocity)
        bends = None if bend is None else self._change(bend)
        towards = rates if bends is None else rates + time * np.minimum(bends, 0)
        if not (reached := np.flatnonzero(heights + time * towards < 0)).size:
            return reached, time[:0], x[:0]
        near = np.unravel_index(reached, heights.shape)
        height, rate = np.maximum(heights[near], 0), rates[near]
        bent = 0 * rate if bends is None else bends[near]
        root = np.sqrt(rate * rate - 4 * bent * height)
        found = np.where(rate < 0, 2 * height / (root - rate), (rate + root) / (-2 * bent))
        times = np.full(heights.shape, np.inf)
        times[near] = np.where((found >= 0) & ((rate < 0) | (bent < 0)), found, np.inf)
        paths = np.flatnonzero(times.min(axis=1) < time[:, 0])
        edges, count = times[paths].argmin(axis=1), x.shape[1]
        normals = (np.arange(count) == edges[:, None] % count).astype(float)
        normals[edges >= 2 * count] = self.rows[edges[edges >= 2 * count] - 2 * count]
        return paths, times[paths, edges, None], normals

    def _heights(self, x: Array) -> Array:
        return np.concatenate([x - self.lower, self.upper - x, x @ self.rows.T], axis=-1)

    def _change(self, step: Array) -> Array:
        return np.concatenate([step, -step, step @ self.rows.T], axis=-1)
