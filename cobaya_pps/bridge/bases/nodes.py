"""What `SplinePPS` and `BinnedPPS` share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.bridge.bases.spectrum import SpectrumTheory, check_plausible, flat_prior
from cobaya_pps.bridge.templates import read_template
from cobaya_pps.spectrum.base import TYPICAL_POWER
from cobaya_pps.spectrum.bins import Bins
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline
from cobaya_pps.spectrum.template import POWER_LAW, SHAPE_OPTIONS, FixedSpectrum


class NodeTheory(SpectrumTheory):
    """A spectrum with one parameter at each node: ``pps_1`` to ``pps_N``."""

    @classmethod
    def make_curve(cls, options: Mapping[str, Any]) -> Spline | Bins:
        """The interpolation between the nodes."""
        raise NotImplementedError

    @classmethod
    def make_spectrum(cls, options: Mapping[str, Any], signed: bool = False) -> NodeSpectrum:
        """The spectrum that `options` describe, before any scaling by tau."""
        fiducial = None
        if shape := checks.mapping("fiducial", options["fiducial"], SHAPE_OPTIONS):
            template = read_template("fiducial", shape, {"amplitude": 1}, Scale("P", 1))
            ranges = {**template.ranges, POWER_LAW[0]: (1, 1)}
            fiducial = FixedSpectrum("fiducial", replace(template, ranges=ranges))
        curve, scale = cls.make_curve(options), Scale(options["quantity"], options["unit"])
        return NodeSpectrum(curve, scale, options["extrapolate"], fiducial, signed)

    @classmethod
    def generate_params(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        scale = Scale(options["quantity"], options["unit"])
        bounds = read_bounds(options["bounds"], cls.make_curve(options).size, scale)
        start = scale.parameter(TYPICAL_POWER / scale.unit)
        step = scale.step(TYPICAL_POWER, 0.02)
        symbol = r"\ln\mathcal{P}" if scale.logarithmic else r"\mathcal{P}"
        return {
            f"pps_{i}": flat_prior(
                scale.parameter(low), scale.parameter(high), start, step, f"{symbol}_{{{i}}}"
            )
            for i, (low, high) in enumerate(bounds, start=1)
        }

    def set_up(self) -> None:
        super().set_up()
        self.nodes = self.make_spectrum(vars(self))

    def build(self, model: Model) -> NodeSpectrum:
        return self.nodes


def read_bounds(value: Any, count: int, scale: Scale) -> list[tuple[float, float]]:
    """The limits on P/unit at each of `count` nodes, from the option ``bounds``."""
    entries = checks.sequence("bounds", value)
    pairs = entries if checks.is_list(entries[0]) else [entries] * count
    if len(pairs) != count:
        raise ValueError(f"`bounds` has {len(pairs)} pairs. Give one, or one for each of {count}.")
    above = 0 if scale.logarithmic else None
    bounds = [checks.interval("bounds", pair, above=above) for pair in pairs]
    check_plausible("bounds", min(low for low, _ in bounds), max(high for _, high in bounds), scale)
    return bounds
