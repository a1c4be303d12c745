"""An input's spline or bins with their penalty, set up without a Cobaya parameter for each node."""

from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.nodes import NodeTheory, read_bounds
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.models import inputs
from cobaya_pps.spectrum.coverage import FEATURE_WIDTH, strength_ceiling
from cobaya_pps.spectrum.nodes import NodeSpectrum


class NodeModel:
    """The spectrum and `Smoothness` of `info`, or the default penalty if it has none.

    If `signed`, a spectrum of P itself ignores its bounds and may go negative.

    Attributes
    ----------
    spectrum
        Before any scaling by tau.
    bounds
        On each parameter, whether they are ignored or not.
    strength
        As the input gives it.
    ceiling
        The largest strength whose band holds a feature of `feature_width`.
    """

    def __init__(self, info: inputs.Info, signed: bool, feature_width: Any = FEATURE_WIDTH) -> None:
        self.info, self.signed = info, signed
        found = inputs.blocks(info, "theory", NodeTheory)
        if len(found) != 1:
            raise ValueError(
                "This needs one `cobaya_pps.BinnedPPS` or `cobaya_pps.SplinePPS` under `theory`. "
                "A template has no nodes to smooth."
            )
        ((name, own),) = found.items()
        self._theory = cls = inputs.component_class(name, "theory", own)
        self._options = cls.with_defaults(inputs.own_options(name, own, cls))
        self._scaled = checks.flag("scale_by_tau", self._options["scale_by_tau"])
        self.spectrum: NodeSpectrum = cls.make_spectrum(self._options, signed)
        if (size := self.spectrum.curve.size) < 3:
            raise ValueError(f"Smoothing needs at least 3 knots or bins, not {size}.")
        bounds, scale = self._options["bounds"], self.spectrum.scale
        self.bounds: Array = np.vectorize(scale.parameter)(read_bounds(bounds, size, scale))

        found = inputs.blocks(info, "likelihood", Smoothness) or {"cobaya_pps.Smoothness": {}}
        if len(found) > 1:
            raise ValueError(f"The input has {len(found)} `Smoothness` blocks; the limit is one.")
        (self._smoothness,) = found.items()
        smoothing = Smoothness.get_defaults() | inputs.own_options(*self._smoothness, Smoothness)
        self.penalty = self.spectrum.penalty(smoothing["order"], smoothing["variable"])
        self.strength = smoothing["strength"]
        width = checks.number("feature_width", feature_width, above=0)
        self.ceiling = strength_ceiling(self.spectrum, self.penalty, width)

    def with_strength(self, strength: float | str) -> inputs.Info:
        """The input, with this strength."""
        name, own = self._smoothness
        likelihood = {**self.info["likelihood"], name: {**own, "strength": strength}}
        return {**self.info, "likelihood": likelihood}

    def scaled(self, tau: float | None) -> NodeSpectrum:
        """The spectrum at this optical depth."""
        if not self._scaled:
            return self.spectrum
        if tau is None:
            raise ValueError("`scale_by_tau` needs `tau` under `params`.")
        unit = self.spectrum.scale.unit * np.exp(2 * tau)
        return self._theory.make_spectrum(self._options | {"unit": unit}, self.signed)
