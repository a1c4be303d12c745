"""The options of `Smoothness`, as a penalty on a model's spectrum."""

import math
from typing import Any

from cobaya.likelihood import Likelihood
from cobaya.log import LoggedError
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.analysis.strength import RULES
from cobaya_pps.bridge.bases.component import Component, logged
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.spectrum.base import TYPICAL_POWER
from cobaya_pps.spectrum.coverage import FEATURE_WIDTH, check_strength, strength_ceiling
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.penalty import Penalty

SAMPLED = "sampled"
ROUGHNESS, WIGGLE, LN_STRENGTH = "pps_roughness", "pps_wiggle", "pps_ln_strength"


class SmoothnessComponent(Component, Likelihood):
    """A likelihood component that is the smoothness prior."""

    order: int
    variable: str
    strength: Any

    def set_up(self) -> None:
        checks.integer("order", self.order, 1, 2)
        checks.choice("variable", self.variable, ("lnk", "k"))
        self.sampled = self.strength == SAMPLED
        self._penalty: Penalty | None = None
        if self.strength in RULES:
            raise ValueError(
                f"`strength` must be a number, `{SAMPLED}` or left out. Only `cobaya-pps "
                f"deconvolve` can choose it by the rule `{self.strength}`."
            )
        if not (self.sampled or self.strength is None):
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
        if self._penalty is None:
            self._penalty = theory.nodes.penalty(self.order, self.variable)
            self.ceiling = strength_ceiling(theory.nodes, self._penalty, FEATURE_WIDTH)
            if self.sampled:
                self._unit_strength = unit_strength(theory.nodes, self._penalty)
            elif self.strength is None:
                # A chain keeps its number, whatever a later release makes of the ceiling.
                default = self.ceiling if self.ceiling < math.inf else 0.0
                self.strength = float(self._stored.get("strength", default))
                self._record["strength"] = repr(self.strength)
                self.mpi_info("The strength is %.3g, which allows for features.", self.strength)
            else:
                check_strength(self.strength, theory.nodes, self._penalty)
        return self._penalty

    def strength_at(self, wiggle: float) -> float:
        """The strength. If it is sampled, P departs by the fraction `wiggle` from smoothness."""
        return self._unit_strength / wiggle**2 if self.sampled else self.strength

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        with logged(self):
            penalty = self.penalty(provider.model)
        if (
            self.sampled
            and self.ceiling < math.inf
            and WIGGLE in (prior := provider.model.prior).params
        ):
            least = math.sqrt(self._unit_strength / self.ceiling)
            if prior.bounds()[prior.params.index(WIGGLE), 0] < 0.9 * least:
                self.mpi_warning(
                    "Where the data show no feature, a sampled strength gives a band that would "
                    "miss a weak one. For a band that holds them, leave `strength` out, or put "
                    "`%s: {prior: {dist: expon, loc: %.2g, scale: %.2g}, ref: %.2g}` "
                    "under `params`.",
                    *(WIGGLE, least, least / 2, 1.2 * least),
                )
        self._own, self._values = slice(penalty.size), provider.get_pps_values
        # `post` keeps the chain's own column, and hands it over as an input.
        self._is_stored = ROUGHNESS in provider.model.input_params

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> None:
        assert self._penalty
        roughness = self._penalty.roughness(self._values()[self._own])
        wiggle = params[WIGGLE] if self.sampled else 1.0
        logp = (
            self._penalty.log_prior(roughness, self.strength_at(1), wiggle)
            if wiggle > 0
            else -math.inf
        )
        state["logp"] = float(logp)
        state["derived"] = {ROUGHNESS: float(roughness)}
        if self.sampled:
            strength = self.strength_at(wiggle) if wiggle > 0 else math.inf
            state["derived"][LN_STRENGTH] = math.log(strength)
        if self._is_stored:
            stored = self.provider.get_param(ROUGHNESS)
            if not math.isclose(stored, roughness, rel_tol=0.01, abs_tol=1e-6):
                raise LoggedError(
                    self.log,
                    f"The chain has {ROUGHNESS} = {stored:g} where these options give "
                    f"{roughness:g}. Repeat the chain's `order` and `variable`. To change them on "
                    f"purpose, also list `{ROUGHNESS}` under `params` in both `remove` and `add`.",
                )


def unit_strength(spectrum: NodeSpectrum, penalty: Penalty) -> float:
    """The strength at which the wiggle is 1."""
    return penalty.prior_variance / spectrum.scale.step(TYPICAL_POWER, 1) ** 2
