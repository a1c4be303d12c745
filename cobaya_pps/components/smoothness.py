"""The `Smoothness` component."""

import math
from typing import Any

from cobaya.likelihood import Likelihood
from cobaya.log import LoggedError
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.components.base import Component, logged
from cobaya_pps.components.node_theory import NodeTheory
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.inference.strength import DISCREPANCY
from cobaya_pps.spectrum.penalty import Penalty

SAMPLED = "sampled"
ROUGHNESS = "pps_roughness"


class Smoothness(Component, Likelihood):
    r"""
    Prior that penalises the integrated square of a derivative of the primordial power spectrum:
    the roughness of \cite{Sealfon2005} or the derivative norm of \cite{TocchiniValentini2006}.
    """

    order: int
    variable: str
    strength: float

    @classmethod
    def get_bibtex(cls) -> str:
        return "\n".join(cls.get_text_file_content(f"{x}.bibtex") for x in ("sealfon", "tocchini"))

    def set_up(self) -> None:
        checks.integer("order", self.order, 1, 2)
        checks.choice("variable", self.variable, ("lnk", "k"))
        if self.strength in (None, DISCREPANCY):
            raise ValueError(
                "`strength` is needed as a number, or 0 to record the roughness only. "
                "Only `cobaya-pps deconvolve` can choose it."
            )
        checks.number("strength", self.strength, at_least=0)

    def get_requirements(self) -> dict[str, None]:
        return {"pps_values": None}

    def penalty(self, model: Model) -> Penalty:
        """The penalty on the spectrum of `model`."""
        theory = spectrum_theory(model)
        if not isinstance(theory, NodeTheory):
            raise ValueError(
                f"`{theory.get_name()}` has no nodes to smooth. Remove `{self.get_name()}`."
            )
        return theory.nodes.penalty(self.order, self.variable)

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        with logged(self):
            self._penalty = self.penalty(provider.model)
        self._own, self._values = slice(self._penalty.size), provider.get_pps_values
        # `post` keeps the chain's own column, and hands it over as an input.
        self._is_stored = ROUGHNESS in provider.model.input_params

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> None:
        roughness = float(self._penalty.roughness(self._values()[self._own]))
        state["logp"], state["derived"] = -self.strength * roughness, {ROUGHNESS: roughness}
        if self._is_stored:
            stored = self.provider.get_param(ROUGHNESS)
            if not math.isclose(stored, roughness, rel_tol=0.01, abs_tol=1e-6):
                raise LoggedError(
                    self.log,
                    f"The chain has {ROUGHNESS} = {stored:g} where these options give "
                    f"{roughness:g}. Repeat the chain's `order` and `variable`. To change them on "
                    f"purpose, also list `{ROUGHNESS}` under `params` in both `remove` and `add`.",
                )
