"""Features that multiply a template's power law."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.spectrum.basis import CMB_RANGE
from cobaya_pps.spectrum.resolution import Resolution


@dataclass(frozen=True)
class Parameter:
    """One parameter of a template.

    Attributes
    ----------
    name, option
        Its name in a chain, after ``pps_``, and the option that sets it.
    spread
        A change that alters P by some tens of percent.
    above
        A value that the option must exceed.
    logarithmic
        Whether the parameter is the natural logarithm of the option.
    scanned
        Whether the likelihood has many peaks in it, so that a fit must scan it.
    default
        Its value if the option is left out; without one the option is required.
    """

    name: str
    option: str
    latex: str
    spread: float
    above: float | None = None
    logarithmic: bool = False
    scanned: bool = False
    default: float | None = None

    def read(self, where: str, value: Any) -> tuple[float, float]:
        """The parameter's range, from an option that is a number or a pair."""
        if value is None and (value := self.default) is None:
            raise ValueError(f"`{where}` is needed.")
        if checks.is_list(value):
            low, high = checks.interval(where, value, above=self.above)
        else:
            low = high = checks.number(where, value, above=self.above)
        return (math.log(low), math.log(high)) if self.logarithmic else (low, high)


class Feature(Protocol):
    """A factor of P(k). Methods take the values of `parameters` in order."""

    parameters: tuple[Parameter, ...]

    def factor(self, ln_k: Array, *params: Array) -> Array: ...

    def is_physical(self, *params: Array) -> Array | bool:
        """Whether the factor is defined and nowhere negative."""

    def resolution(self, ranges: Array, last: float) -> Resolution:
        """Where and how narrow it can be up to ln k = `last`, in these `ranges` of `parameters`."""


def _position(name: str) -> Parameter:
    latex = rf"\ln k_\mathrm{{{name}}}"
    return Parameter(f"{name}_lnk", "k", latex, 0.3, above=0, logarithmic=True, scanned=True)


def _around(name: str, centres: Array, widths: Array, reach: float) -> Resolution:
    """For a feature that ends `reach` widths from its centre, with a range for each of the two."""
    (first, last), (narrowest, widest) = centres, widths
    if narrowest <= 0:
        raise ValueError(f"The prior of the {name} reaches zero; it must stay above it.")
    # A wider feature reaches further, but needs less detail out there.
    octaves = narrowest * 2.0 ** np.arange(math.ceil(math.log2(widest / narrowest)) + 1)
    distance = reach * np.minimum(2 * octaves, widest)
    return Resolution(first - distance, last + distance, octaves)


class _Local:
    """1 + amplitude times a profile, from 0 to 1, of ln(k/k_0)/width."""

    def __init__(self, name: str, profile: Callable[[Array], Array]) -> None:
        self._name, self._profile = name, profile
        self.parameters: tuple[Parameter, ...] = (
            Parameter(f"{name}_amplitude", "amplitude", rf"A_\mathrm{{{name}}}", spread=0.3),
            _position(name),
            Parameter(f"{name}_width", "width", rf"w_\mathrm{{{name}}}", spread=0.1, above=0),
        )

    def factor(self, ln_k: Array, *params: Array) -> Array:
        amplitude, centre, width = params
        return 1 + amplitude * self._profile((ln_k - centre) / width)

    def is_physical(self, *params: Array) -> Array | bool:
        amplitude, _, width = params
        return (amplitude >= -1) & (width > 0)

    def resolution(self, ranges: Array, last: float) -> Resolution:
        return _around(f"{self._name}'s width", ranges[1], ranges[2], reach=6)


def _gaussian(u: Array) -> Array:
    return np.exp(-u * u / 2)


def _rise(u: Array) -> Array:
    return (1 + np.tanh(u)) / 2


class _Cutoff:
    """1 - exp(-(k/k_0)^steepness)."""

    parameters: tuple[Parameter, ...] = (
        _position("cutoff"),
        Parameter("cutoff_steepness", "steepness", r"\alpha_\mathrm{cutoff}", 1, above=0),
    )

    def factor(self, ln_k: Array, *params: Array) -> Array:
        centre, steepness = params
        exponent = steepness * (ln_k - centre)
        return -np.expm1(-np.exp(np.where(exponent.real < 6, exponent, 6)))

    def is_physical(self, *params: Array) -> Array | bool:
        return params[1] > 0

    def resolution(self, ranges: Array, last: float) -> Resolution:
        steepness = ranges[1, ::-1]
        widths = 0.8 / steepness if steepness.min() > 0 else np.zeros(2)
        return _around("cut-off's steepness", ranges[0], widths, reach=14)


class _Oscillation:
    """1 + amplitude cos(frequency u + phase), where u is k or ln k, with k in 1/Mpc."""

    def __init__(self, name: str, logarithmic: bool) -> None:
        self._logarithmic, tag = logarithmic, r"_\mathrm{" + name[:3] + "}"
        self.parameters: tuple[Parameter, ...] = (
            Parameter(f"{name}_amplitude", "amplitude", "A" + tag, spread=0.3),
            Parameter(
                f"{name}_frequency",
                "frequency",
                r"\omega" + tag,
                spread=0.3 if logarithmic else 20,
                above=0,
                scanned=True,
            ),
            Parameter(f"{name}_phase", "phase", r"\phi" + tag, spread=1, default=0),
        )

    def factor(self, ln_k: Array, *params: Array) -> Array:
        amplitude, frequency, phase = params
        u = ln_k if self._logarithmic else np.exp(ln_k)
        return 1 + amplitude * np.cos(frequency * u + phase)

    def is_physical(self, *params: Array) -> Array | bool:
        return abs(params[0]) <= 1

    def resolution(self, ranges: Array, last: float) -> Resolution:
        radian = 1 / np.abs(ranges[1]).max()
        if self._logarithmic:
            return Resolution(CMB_RANGE[:1], np.array([last]), np.array([radian]))
        # The CMB sees the wiggles only up to k = 1.
        edges = np.linspace(CMB_RANGE[0], 0 if last == CMB_RANGE[1] else last, 40)
        return Resolution(edges[:-1], edges[1:], radian / np.exp(edges[1:]))


FEATURES: dict[str, Feature] = {
    "bump": _Local("bump", _gaussian),
    "step": _Local("step", _rise),
    "cutoff": _Cutoff(),
    "linear_oscillation": _Oscillation("linear_oscillation", logarithmic=False),
    "log_oscillation": _Oscillation("log_oscillation", logarithmic=True),
}
