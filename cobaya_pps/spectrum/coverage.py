"""Which features a band of P(k) can hold.

A smoothness prior pulls a feature towards the smooth spectrum, and the band allows for that only
if the prior finds the feature plausible. So a band holds a bump of ln P,

    h exp(-ln^2(k/k_0) / 2w^2),    h = 0.4,

if its roughness F costs at most strength F = 1/2 in ln of the prior, and if the nodes are close
enough to draw it. That serves for any basis and any penalty.
"""

import numpy as np

from cobaya_pps.arrays import Array, apply
from cobaya_pps.spectrum.base import TYPICAL_POWER
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.penalty import Penalty

FEATURE_WIDTH = 0.15
"""The default for w: the standard deviation in ln k of the narrowest feature to hold."""

_HEIGHT, _COST = 0.4, 0.5
_MEASURED = np.log([1e-3, 0.2])  # The k at which the CMB can show such a feature.
_MOST_PLACES = 40
_STIFFEST = 1e15  # The largest cost of changing one node by some tens of percent.
_WIDTHS = FEATURE_WIDTH * 2 ** (np.arange(-32, 33) / 8)


def strength_ceiling(spectrum: NodeSpectrum, penalty: Penalty, width: float) -> float:
    """The largest strength whose prior allows for a feature of this `width`, wherever it lies."""
    ln_k = np.log(spectrum.curve.k)
    bumps = spectrum.scale.step(TYPICAL_POWER, 1) * _bumps(ln_k, _places(ln_k), width)
    roughness = float(np.max(penalty.roughness(bumps), initial=0))
    return _COST / roughness if roughness else np.inf


def check_strength(strength: float, spectrum: NodeSpectrum, penalty: Penalty) -> None:
    """Raise ValueError for a strength at which rounding errors would outweigh the data."""
    limit = _STIFFEST / max(float(np.abs(penalty.matrix).max()) * spectrum.spread[0] ** 2, 1e-300)
    if strength > limit:
        raise ValueError(
            f"`strength: {strength:g}` is too large: the penalty's rounding errors would outweigh "
            f"the data. The limit for these nodes is {limit:.1g}. For a spectrum with no "
            "roughness at all, use `cobaya_pps.TemplatePPS`."
        )


def feature_width(
    spectrum: NodeSpectrum, penalty: Penalty | None, strength: float, ln_k: Array, errors: Array
) -> float:
    """The width down to which a band holds features; infinite if it holds none.

    `errors` are its standard deviations of ln P at `ln_k`. Halfway between two nodes, the curve
    through a feature's values at the nodes must not miss its top by more than that.
    """
    nodes = np.log(spectrum.curve.k)
    if len(nodes) < 3:
        return np.inf
    between = _places((nodes[1:] + nodes[:-1]) / 2)
    rows, allowed = spectrum.curve.matrix(between), np.interp(between, ln_k, errors)
    narrowest = np.inf
    for width in _WIDTHS[::-1].tolist():
        tops = np.diag(apply(rows, _bumps(nodes, between, width)))
        ceiling = strength_ceiling(spectrum, penalty, width) if penalty and strength else np.inf
        if (np.abs(tops - _HEIGHT) > allowed).any() or strength > 1.001 * ceiling:
            break
        narrowest = float(f"{width:.2g}")
    return narrowest


def describe_width(width: float) -> str:
    """A result of `feature_width`, in words."""
    if width == np.inf:
        return "The band allows for no feature"
    return f"The band holds features down to a width of {width:g} in ln k"


def _places(ln_k: Array) -> Array:
    """Some of `ln_k`, spread over the measured range, or over all if that has none."""
    inside = ln_k[(_MEASURED[0] <= ln_k) & (ln_k <= _MEASURED[1])]
    ln_k = inside if inside.size else ln_k
    wanted = np.linspace(ln_k[0], ln_k[-1], _MOST_PLACES)
    return ln_k[np.unique(np.searchsorted(ln_k, wanted).clip(max=len(ln_k) - 1))]


def _bumps(ln_k: Array, centres: Array, width: float) -> Array:
    return _HEIGHT * np.exp(-(((ln_k - centres[:, None]) / width) ** 2) / 2)
