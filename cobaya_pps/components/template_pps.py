"""The `TemplatePPS` component."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.components.sampled import explore, prior_box
from cobaya_pps.components.spectrum_theory import SpectrumTheory, check_plausible, flat_prior
from cobaya_pps.spectrum.base import TYPICAL_POWER
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.template import POWER_LAW, Template, read_options


class TemplatePPS(SpectrumTheory):
    r"""
    Primordial power spectrum as a power law with running, optionally times a Gaussian bump: the
    parametric models against which reconstructions are compared in \cite{Sealfon2005}.
    """

    bibtex_file = "sealfon.bibtex"

    k_pivot: float

    @classmethod
    def generate_params(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        scale, amplitude = Scale(options["quantity"], options["unit"]), POWER_LAW[0]
        checks.number("k_pivot", options["k_pivot"], above=0)
        check_plausible("amplitude", *amplitude.read("amplitude", options["amplitude"]), scale)
        starts = {
            "amplitude": scale.parameter(TYPICAL_POWER / scale.unit),
            "n_s": 0.97,
            "running": 0,
        }
        params = {}
        for parameter, (low, high) in read_options(options, scale)[1].items():
            latex, step = parameter.latex, parameter.spread / 10
            if parameter is amplitude:
                latex = r"\ln " * scale.logarithmic + latex
                step = scale.step(TYPICAL_POWER, step)
            start = starts.get(parameter.name, (low + high) / 2)
            params[f"pps_{parameter.name}"] = (
                flat_prior(low, high, start, step, latex)
                if low < high
                else {"value": low, "latex": latex}
            )
        return params

    def build(self, model: Model) -> Template:
        scale = Scale(self.quantity, self.unit)
        # The model's priors count, and not the options: the `params` block may have changed them.
        values = explore(model, self.own_inputs, prior_box(model))
        ranges = np.column_stack([values.min(axis=0), values.max(axis=0)])
        return Template(read_options(vars(self), scale)[0], ranges, scale, self.k_pivot)
