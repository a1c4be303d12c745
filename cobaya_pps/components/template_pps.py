"""The `TemplatePPS` component."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.model import Model

from cobaya_pps.bridge.bases.spectrum import SpectrumTheory, flat_prior
from cobaya_pps.bridge.parameters import explore, prior_box
from cobaya_pps.bridge.templates import TEMPLATE_OPTIONS, read_template
from cobaya_pps.spectrum.base import TYPICAL_POWER
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.template import FREE_POWER_LAW, POWER_LAW, Template, TemplateOptions


class TemplatePPS(SpectrumTheory):
    r"""
    Primordial power spectrum as a power law with running, times any features: the parametric
    models against which reconstructions are compared in \cite{Sealfon2005}.
    """

    bibtex_file = "sealfon.bibtex"

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> TemplateOptions:
        """The template that the component's `options` describe."""
        own = {name: options[name] for name in TEMPLATE_OPTIONS}
        return read_template("", own, FREE_POWER_LAW, Scale(options["quantity"], options["unit"]))

    @classmethod
    def generate_params(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        template, params = cls.read(options), {}
        starts = template.start.tolist()
        for (parameter, (low, high)), start in zip(template.ranges.items(), starts, strict=True):
            latex, step = parameter.latex, parameter.spread / 10
            if parameter is POWER_LAW[0]:
                latex = r"\ln " * template.scale.logarithmic + latex
                step = template.scale.step(TYPICAL_POWER, step)
            params[f"pps_{parameter.name}"] = (
                flat_prior(low, high, start, step, latex)
                if low < high
                else {"value": low, "latex": latex}
            )
        return params

    def set_up(self) -> None:
        super().set_up()
        self._template = self.read(vars(self))

    def build(self, model: Model) -> Template:
        # The model's priors count, and not the options: the `params` block may have changed them.
        values = explore(model, self.own_inputs, prior_box(model))
        ranges = np.column_stack([values.min(axis=0), values.max(axis=0)])
        return Template(self._template, ranges)
