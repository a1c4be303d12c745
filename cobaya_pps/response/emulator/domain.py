"""The region of cosmologies that an emulator covers, in coordinates that keep the kernel smooth."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array


def _log(value: Any) -> Any:
    return np.log(np.maximum(value, 1e-300))


def _root(value: Any) -> Any:
    return np.copysign(np.sqrt(np.abs(value)), value)


@dataclass(frozen=True)
class Axis:
    """One coordinate.

    Attributes
    ----------
    standard
        A value near which the data lie; fits start there if the input suggests nothing else.
    limits
        A generous range about any CMB posterior. A wider prior is not emulated beyond it.
    """

    standard: float
    limits: tuple[float, float]
    forward: Callable[[Any], Any] = np.asarray
    backward: Callable[[Any], Any] = np.asarray


ANGLES = ("thetastar", "cosmomc_theta")
_THETA = Axis(0.01043, (0.0100, 0.0109))
AXES = {
    "ombh2": Axis(0.0224, (0.01, 0.04), _log, np.exp),
    "omch2": Axis(0.143, (0.07, 0.26), _log, np.exp),  # of ombh2 + omch2
    **dict.fromkeys(ANGLES, _THETA),
    "H0": Axis(68.0, (45.0, 100.0), _log, np.exp),
    "tau": Axis(0.08, (0.01, 0.35), _root, np.square),
    "zrei": Axis(10.0, (4.0, 30.0), _log, np.exp),
    "mnu": Axis(0.06, (0.0, 2.0)),
    "nnu": Axis(3.044, (1.5, 5.0)),
    "w": Axis(-1.0, (-2.0, -0.4)),
    "YHe": Axis(0.245, (0.1, 0.4)),
}
_NO_LIMIT = -600  # The logarithm of a parameter that is not positive lies below this.
_OTHER = Axis(math.nan, (-math.inf, math.inf))


class Coordinates:
    """The map from CAMB's varying inputs `names` to coordinates, given its `fixed` ones."""

    def __init__(self, names: Sequence[str], fixed: Mapping[str, Any]) -> None:
        self.names = tuple(names)
        self.axes = [AXES.get(name, _OTHER) for name in names]
        # CAMB's own defaults stand in for what is neither varied nor fixed.
        self._fixed = {"ombh2": 0.022, "omch2": 0.12, "tau": 0.0}
        self._fixed |= {name: fixed[name] for name in self._fixed if fixed.get(name) is not None}
        self.limits = np.array([[axis.forward(end) for end in axis.limits] for axis in self.axes])
        self.standard = np.array([axis.forward(axis.standard) for axis in self.axes])

    def physical(self, cosmology: Array) -> dict[str, Any]:
        """The inputs of each row by name, with ``omch2`` as the sum of the two densities."""
        values = self._fixed | dict(zip(self.names, cosmology.T, strict=True))
        values["omch2"] = values["omch2"] + values["ombh2"]
        return values

    def forward(self, physical: Mapping[str, Any]) -> list[Any]:
        """Each coordinate, for a result of `physical`."""
        return [axis.forward(physical[x]) for x, axis in zip(self.names, self.axes, strict=True)]

    def of(self, cosmology: Array) -> Array:
        """The coordinates of one cosmology, or of each row."""
        return np.array(self.forward(self.physical(cosmology))).T

    def cosmology(self, coordinates: Array) -> Array:
        """The inverse of `of`."""
        axes = enumerate(zip(self.names, self.axes, strict=True))
        values = {name: axis.backward(coordinates[..., i]) for i, (name, axis) in axes}
        if "omch2" in values:
            values["omch2"] = values["omch2"] - values.get("ombh2", self._fixed["ombh2"])
        return np.stack(list(values.values()), axis=-1)


@dataclass(frozen=True)
class Domain:
    """A box in `coordinates`."""

    coordinates: Coordinates
    low: Array
    high: Array

    @classmethod
    def around(
        cls, coordinates: Coordinates, cosmologies: Array, unlimited: Collection[str] = ()
    ) -> "Domain":
        """The least box that holds `cosmologies`, cut to the limits that it far exceeds."""
        points = coordinates.of(cosmologies)
        low, high = points.min(axis=0), points.max(axis=0)
        least, most = coordinates.limits.T
        overlap = np.minimum(high, most) - np.maximum(low, least)
        # A range that only just passes the limits is cheaper to cover than to leave to CAMB.
        cut = (overlap > 0) & (overlap < 0.7 * (high - low))
        cut &= ~np.isin(coordinates.names, list(unlimited))
        low = np.where(
            cut | (low < _NO_LIMIT) | ((low < 0) & np.isin(coordinates.names, ["tau"])),
            np.maximum(low, least),
            low,
        )
        high = np.where(cut, np.minimum(high, most), high)
        # Rounding must not put the edge of a prior outside the box.
        margin = 1e-9 * (high - low) + 1e-12
        return cls(coordinates, low - margin, high + margin)

    def within(self, outer: "Domain") -> "Domain":
        """This box inside `outer`, widened to 64ths of it so that small changes share a cache."""
        step = (outer.high - outer.low) / 64
        first = np.clip(np.floor((self.low - outer.low) / step), 0, 63)
        last = np.clip(np.ceil((self.high - outer.low) / step), first + 1, 64)
        return Domain(self.coordinates, outer.low + first * step, outer.low + last * step)

    def rounded(self) -> "Domain":
        """Widened a little, so that the last digits of a fit cannot change it."""
        step = 2.0 ** np.floor(np.log2((self.high - self.low) / 50))
        low, high = np.floor(self.low / step) * step, np.ceil(self.high / step) * step
        return Domain(self.coordinates, low, high)

    @property
    def volume(self) -> float:
        return float(np.prod(self.high - self.low))

    def cosmologies(self, positions: Array) -> Array:
        """CAMB's inputs at `positions` in the box, which run from -1 to 1."""
        return self.coordinates.cosmology(self.low + (positions + 1) / 2 * (self.high - self.low))

    def describe(self) -> str:
        """The ranges, for a log."""
        return ", ".join(
            f"{'ombh2+omch2' if name == 'omch2' else name} "
            f"{axis.backward(low):.4g} to {axis.backward(high):.4g}"
            for name, axis, low, high in zip(
                self.coordinates.names, self.coordinates.axes, self.low, self.high, strict=True
            )
        )
