"""A power law with running, times parametric features."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.base import MAX_NODES, TYPICAL_POWER, Spectrum
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.custom import read_function, read_tabulated
from cobaya_pps.spectrum.features import FEATURES, Feature, Parameter
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.scale import Scale

POWER_LAW = (
    Parameter("amplitude", "amplitude", "A_s", spread=0.3, above=0),
    Parameter("n_s", "n_s", "n_s", spread=0.1, default=1),
    Parameter("running", "running", r"\alpha_s", spread=0.05, default=0),
)
FREE_POWER_LAW = {"amplitude": [0.1, 1000], "n_s": [0.5, 1.5]}
_CUSTOM = {"table": read_tabulated, "function": read_function}
SHAPE_OPTIONS = ("n_s", "running", "k_pivot", *FEATURES, *_CUSTOM)
_DEGREE = 6


@dataclass(frozen=True)
class TemplateOptions:
    """A template as users describe it.

    Attributes
    ----------
    ranges
        The ``(low, high)`` of each parameter, in order: a point where it is fixed.
    """

    features: list[Feature]
    ranges: dict[Parameter, tuple[float, float]]
    scale: Scale
    k_pivot: float

    @classmethod
    def read(
        cls, options: Mapping[str, Any], scale: Scale, defaults: Mapping[str, Any], prefix: str = ""
    ) -> "TemplateOptions":
        """Check ``amplitude`` and `SHAPE_OPTIONS`, whose names get `prefix` in error messages.

        `defaults` fill in the power law, unless a table or function gives P itself.
        """
        given = {name: value for name, value in options.items() if value is not None}
        k_pivot = checks.number(f"{prefix}k_pivot", given.get("k_pivot", 0.05), above=0)
        customs = [
            read(prefix + name, given[name], k_pivot)
            for name, read in _CUSTOM.items()
            if name in given
        ]
        if powers := [custom.own_power for custom in customs if custom.own_power]:
            if len(powers) > 1:
                raise ValueError(f"`{prefix}table` and `{prefix}function` cannot both be P itself.")
            defaults = {"amplitude": powers[0] / scale.unit}
        given = {**defaults, **given}
        ranges = {p: p.read(prefix + p.option, given.get(p.option)) for p in POWER_LAW}
        low, high = ranges[POWER_LAW[0]]
        ranges[POWER_LAW[0]] = scale.parameter(low), scale.parameter(high)
        named = {name: feature for name, feature in FEATURES.items() if name in given}
        for name, feature in named.items():
            where = prefix + name
            block = checks.mapping(where, given[name], [p.option for p in feature.parameters])
            for p in feature.parameters:
                ranges[p] = p.read(f"{where}.{p.option}", block.get(p.option))
        for custom in customs:
            ranges |= zip(custom.parameters, map(tuple, custom.ranges.tolist()), strict=True)
        return cls([*named.values(), *customs], ranges, scale, k_pivot)

    @property
    def limits(self) -> Array:
        """`ranges` as an array of shape ``(n_params, 2)``."""
        return np.array(list(self.ranges.values()))

    @property
    def start(self) -> Array:
        """Parameters within the ranges at which the spectrum fits the CMB roughly."""
        start = self.limits.mean(axis=1)
        start[: len(POWER_LAW)] = self.scale.parameter(TYPICAL_POWER / self.scale.unit), 0.97, 0
        return np.clip(start, *self.limits.T)

    def describe(self, params: Array) -> dict[str, float]:
        """`params` by name, with the amplitude as P itself at ``k_pivot``."""
        named = {p.name: float(value) for p, value in zip(self.ranges, params, strict=True)}
        return named | {"amplitude": float(self.scale.power(params[0])), "k_pivot": self.k_pivot}


class Template(Spectrum):
    """P = A (k/k_pivot)^(n_s - 1 + running ln(k/k_pivot) / 2) times each feature's factor.

    Parameters
    ----------
    ranges
        Shape ``(n_params, 2)``: the values that each parameter may take, if not those of the
        options. They decide how fine the basis must be.
    """

    def __init__(self, options: TemplateOptions, ranges: Array | None = None) -> None:
        features, ranges = options.features, options.limits if ranges is None else ranges
        self.options, self.scale, self._ln_pivot = options, options.scale, np.log(options.k_pivot)
        ends = np.cumsum([len(POWER_LAW), *(len(f.parameters) for f in features)])
        self._features = [
            (feature, slice(first, last))
            for feature, first, last in zip(features, ends[:-1], ends[1:], strict=True)
        ]
        self._ranges = ranges
        resolution = self.resolution_to(CMB_RANGE[1])
        if _DEGREE * np.sum((resolution.end - resolution.start) / resolution.width) > MAX_NODES:
            raise ValueError(
                f"A feature as narrow as {resolution.width.min():g} in ln k, anywhere in its "
                f"range, needs more than the limit of {MAX_NODES} nodes. Make it smoother, "
                "or narrow its range of `k`."
            )
        joints = np.concatenate([CMB_RANGE, resolution.start, resolution.end])
        elements = Elements.covering(np.unique(np.clip(joints, *CMB_RANGE)), _DEGREE, resolution)
        self.basis = Basis(elements, resolution, continued=True)
        self._coefficients = self.at(elements.points)
        self.scanned = tuple(i for i, p in enumerate(options.ranges) if p.scanned)
        self.spread = np.array([p.spread for p in options.ranges])
        self.spread[0] = self.scale.step(TYPICAL_POWER, self.spread[0])

    def at(self, ln_k: Array) -> Callable[[Array], Array]:
        u = ln_k - self._ln_pivot

        def power(params: Array) -> Array:
            columns = np.moveaxis(params, -1, 0)[..., None]
            amplitude, n_s, running = columns[: len(POWER_LAW)]
            result = self.scale.power(amplitude) * np.exp(u * (n_s - 1 + running / 2 * u))
            for feature, own in self._features:
                result = result * feature.factor(ln_k, *columns[own])
            return result

        return power

    def resolution_to(self, last: float) -> Resolution:
        resolution = Resolution.featureless()
        for feature, own in self._features:
            resolution |= feature.resolution(self._ranges[own], last)
        return resolution

    def coefficients(self, params: Array) -> Array:
        return self._coefficients(params)

    def is_physical(self, params: Array, coefficients: Array) -> Array:
        valid = (coefficients.min(axis=-1) >= 0) & (coefficients.max(axis=-1) > 0)
        for feature, own in self._features:
            valid &= feature.is_physical(*np.moveaxis(params[..., own], -1, 0))
        return valid


class FixedSpectrum:
    """A template with every parameter fixed: a function from ln k to P.

    Parameters
    ----------
    name
        The option that holds `options`, for error messages.
    """

    def __init__(self, name: str, options: TemplateOptions) -> None:
        if free := [p.option for p, (low, high) in options.ranges.items() if low != high]:
            raise ValueError(f"`{name}` is a fixed spectrum: `{free[0]}` cannot be a range.")
        self.template, self.params = Template(options), options.start
        self.resolution = self.template.basis.resolution
        if np.isnan(self.template.physical_coefficients(self.params)[0]):
            raise ValueError(f"`{name}` describes a spectrum that is negative or not finite.")

    def __call__(self, ln_k: Array) -> Array:
        return self.template.at(ln_k)(self.params)
