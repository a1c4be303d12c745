"""Features that multiply a template's power law."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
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
    """

    name: str
    option: str
    latex: str
    spread: float
    above: float | None = None
    logarithmic: bool = False
    scanned: bool = False

    def read(self, where: str, value: Any) -> tuple[float, float]:
        """The parameter's range, from an option that is a number or a pair."""
        if checks.is_list(value):
            low, high = checks.interval(where, value, above=self.above)
        else:
            low = high = checks.number(where, value, above=self.above)
        return (math.log(low), math.log(high)) if self.logarithmic else (low, high)


class Feature(Protocol):
    """A factor of P(k). Methods take the values of `parameters` in order."""

    name: str
    parameters: tuple[Parameter, ...]

    def factor(self, ln_k: Array, *params: Array) -> Array: ...

    def is_physical(self, *params: float) -> bool:
        """Whether the factor is defined and nowhere negative."""

    def resolution(self, ranges: Array) -> Resolution:
        """Where and how narrow the feature can be, given a ``(low, high)`` for each parameter."""


class Bump:
    """1 + amplitude exp(-ln^2(k/k_bump) / (2 width^2)). A negative amplitude makes a dip."""

    name = "bump"
    parameters: tuple[Parameter, ...] = (
        Parameter("bump_amplitude", "amplitude", r"A_\mathrm{bump}", spread=0.3),
        Parameter(
            "bump_lnk",
            "k",
            r"\ln k_\mathrm{bump}",
            spread=0.3,
            above=0,
            logarithmic=True,
            scanned=True,
        ),
        Parameter("bump_width", "width", r"w_\mathrm{bump}", spread=0.1, above=0),
    )

    def factor(self, ln_k: Array, *params: Array) -> Array:
        amplitude, centre, width = params
        return 1 + amplitude * np.exp(-(((ln_k - centre) / width) ** 2) / 2)

    def is_physical(self, *params: float) -> bool:
        amplitude, _, width = params
        return amplitude >= -1 and width > 0

    def resolution(self, ranges: Array) -> Resolution:
        _, (first, last), (narrowest, widest) = ranges
        if narrowest <= 0:
            raise ValueError(
                f"The prior of the bump's width reaches {narrowest:g}; it must stay above 0."
            )
        # A wider bump reaches further, but needs less detail out there.
        octaves = math.ceil(math.log2(widest / narrowest))
        widths = narrowest * 2.0 ** np.arange(octaves + 1)
        reach = 6 * np.minimum(2 * widths, widest)
        return Resolution(first - reach, last + reach, widths)


FEATURES: dict[str, Feature] = {feature.name: feature for feature in (Bump(),)}
