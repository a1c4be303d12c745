"""How narrow a feature a spectrum can hold, as a function of k."""

from dataclasses import dataclass

import numpy as np

from cobaya_pps.arrays import Array


@dataclass(frozen=True)
class Resolution:
    """Stretches of ln k, each with the narrowest feature that it can hold.

    Attributes
    ----------
    start, end
        Ends of each stretch in ln k. Stretches may overlap; outside them P is a smooth power law.
    width
        Standard deviation, in ln k, of the Gaussian that is as hard to sample. A jump has 0.
    """

    start: Array
    end: Array
    width: Array

    @classmethod
    def featureless(cls) -> "Resolution":
        """The resolution of a power law."""
        return cls(np.empty(0), np.empty(0), np.empty(0))

    @classmethod
    def between(cls, edges: Array, fraction: float) -> "Resolution":
        """Features of `fraction` times the spacing between neighbouring `edges`."""
        return cls(edges[:-1], edges[1:], fraction * np.diff(edges))

    def __or__(self, other: "Resolution") -> "Resolution":
        return Resolution(
            np.append(self.start, other.start),
            np.append(self.end, other.end),
            np.append(self.width, other.width),
        )

    def narrowest(self, low: Array, high: Array) -> Array:
        """The narrowest feature in each interval ``[low, high]`` of ln k; infinite if none.

        Both `low` and `high` must ascend.
        """
        result = np.full(len(low), np.inf)
        first = np.searchsorted(high, self.start, side="left")
        last = np.searchsorted(low, self.end, side="right")
        for i, j, width in zip(first, last, self.width, strict=True):
            np.minimum(result[i:j], width, out=result[i:j])
        return result
