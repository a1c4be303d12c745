"""A power law with running, times parametric features."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.base import LARGEST_POWER, MAX_NODES, TYPICAL_POWER, Spectrum
from cobaya_pps.spectrum.basis import CMB_RANGE, Basis, Elements
from cobaya_pps.spectrum.features import FEATURES, Feature, Parameter
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.scale import Scale

POWER_LAW = (
    Parameter("amplitude", "amplitude", "A_s", spread=0.3, above=0),
    Parameter("n_s", "n_s", "n_s", spread=0.1),
    Parameter("running", "running", r"\alpha_s", spread=0.05),
)
SHAPE_OPTIONS = ("n_s", "running", "k_pivot", *FEATURES)
_DEGREE = 6


def read_options(
    options: Mapping[str, Any], scale: Scale, prefix: str = ""
) -> tuple[list[Feature], dict[Parameter, tuple[float, float]]]:
    """The features that `options` name, and each parameter's range: a point where it is fixed.

    `prefix` goes before the names of options in error messages.
    """
    features = [feature for name, feature in FEATURES.items() if options.get(name) is not None]
    ranges = {p: p.read(prefix + p.option, options[p.option]) for p in POWER_LAW}
    low, high = ranges[POWER_LAW[0]]
    ranges[POWER_LAW[0]] = scale.parameter(low), scale.parameter(high)
    for feature in features:
        where = prefix + feature.name
        block = checks.mapping(where, options[feature.name], [p.option for p in feature.parameters])
        ranges |= {
            p: p.read(f"{where}.{p.option}", block.get(p.option)) for p in feature.parameters
        }
    return features, ranges


class Template(Spectrum):
    """P = A (k/k_pivot)^(n_s - 1 + running ln(k/k_pivot) / 2) times each feature's factor.

    Parameters
    ----------
    ranges
        Shape ``(n_params, 2)``: the values that each parameter may take, in the order of
        `POWER_LAW` and then of the features. They decide how fine the basis must be.
    """

    def __init__(
        self, features: Sequence[Feature], ranges: Array, scale: Scale, k_pivot: float = 0.05
    ) -> None:
        self.scale = scale
        self._ln_pivot = np.log(checks.number("k_pivot", k_pivot, above=0))
        ends = np.cumsum([len(POWER_LAW), *(len(f.parameters) for f in features)])
        self._features = [
            (feature, slice(first, last))
            for feature, first, last in zip(features, ends[:-1], ends[1:], strict=True)
        ]
        resolution = Resolution.featureless()
        for feature, own in self._features:
            resolution |= feature.resolution(ranges[own])
        if _DEGREE * np.sum((resolution.end - resolution.start) / resolution.width) > MAX_NODES:
            raise ValueError(
                f"A feature as narrow as {resolution.width.min():g} in ln k, anywhere in its "
                f"range, needs more than the limit of {MAX_NODES} nodes. Raise its least `width`, "
                "or narrow its range of `k`."
            )
        joints = np.concatenate([CMB_RANGE, resolution.start, resolution.end])
        elements = Elements.covering(np.unique(np.clip(joints, *CMB_RANGE)), _DEGREE, resolution)
        self.basis = Basis(elements, resolution)
        self._nodes = self.at(elements.points)
        parameters = [*POWER_LAW, *(p for f in features for p in f.parameters)]
        self.scanned = tuple(i for i, p in enumerate(parameters) if p.scanned)
        self.spread = np.array([p.spread for p in parameters])
        self.spread[0] = scale.step(TYPICAL_POWER, self.spread[0])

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

    def nodes(self, params: Array) -> Array:
        return self._nodes(params)

    def physical_nodes(self, params: Array) -> Array | None:
        if not all(feature.is_physical(*params[own]) for feature, own in self._features):
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            nodes = self._nodes(params)
        return nodes if nodes.min() >= 0 and 0 < nodes.max() < LARGEST_POWER else None


class FixedSpectrum:
    """A template with every parameter fixed: a function from ln k to P.

    Parameters
    ----------
    name
        The option that holds `options`, for error messages.
    options
        ``amplitude`` in units of `unit`, and any of `SHAPE_OPTIONS`.
    """

    def __init__(self, name: str, options: Mapping[str, Any], unit: float) -> None:
        options = {"n_s": 1.0, "running": 0.0, "k_pivot": 0.05, **options}
        scale = Scale("P", unit)
        features, ranges = read_options(options, scale, prefix=f"{name}.")
        if free := [p.option for p, (low, high) in ranges.items() if low != high]:
            raise ValueError(f"`{name}` is a fixed spectrum: `{free[0]}` cannot be a range.")
        limits = np.array(list(ranges.values()))
        self.template = Template(features, limits, scale, options["k_pivot"])
        self.params = limits[:, 0]
        self.resolution = self.template.basis.resolution
        if self.template.physical_nodes(self.params) is None:
            raise ValueError(f"`{name}` describes a spectrum that is negative or not finite.")

    def __call__(self, ln_k: Array) -> Array:
        return self.template.at(ln_k)(self.params)
