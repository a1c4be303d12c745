"""What the CMB likelihood components share."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from cobaya.likelihood import Likelihood
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.arrays import ALL_SPECTRA, Array
from cobaya_pps.bridge.bases.component import Component, find_all
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.spectrum.template import FixedSpectrum

HELD_OUT = "held_out_chi2"


class CmbComponent(Component, Likelihood):
    """A `CmbLikelihood` fed with spectra by any theory.

    Attributes
    ----------
    core
        The likelihood itself.
    simulated, truth
        Whether its data are a mock, and their spectrum if that is known.
    nuisance
        The names of its own parameters.
    """

    lensed: bool
    spectra: Any
    hold_out: str | None
    simulated: bool
    truth: FixedSpectrum | None
    nuisance: Sequence[str] = ()

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        if not (input_options or {}).get("hold_out"):
            return defaults
        return {**defaults, "params": {HELD_OUT: {"derived": True, "latex": r"\chi^2_\mathrm{CV}"}}}

    @property
    def noiseless(self) -> int:
        """How many of its data are simulated without scatter."""
        return 0

    def load(self) -> CmbLikelihood:
        """Build the likelihood from the options."""
        raise NotImplementedError

    def set_up(self) -> None:
        self._product = "Cl" if checks.flag("lensed", self.lensed) else "unlensed_Cl"
        self.core = self._whole = self.load()
        self._rows = ALL_SPECTRA[: max(self.core.n_spectra, 3)]
        if self.hold_out is not None:
            odd = checks.choice("hold_out", self.hold_out, ("even", "odd")) == "odd"
            left_out = self.core.ell[self.core.parities == odd]
            if not 0 < len(left_out) < len(self.core.ell):
                raise ValueError("`hold_out` needs both even and odd multipoles.")
            self.core = self.core.marginal(left_out)

    def get_requirements(self) -> dict[str, Any]:
        return {self._product: dict.fromkeys(self._rows, self._whole.lmax)}

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        source = provider.requirement_providers[self._product]
        # FastCl has the array ready, which saves taking it apart and stacking it again.
        direct = getattr(source, "current_dl", None)
        self.current_dl: Callable[[], Array] = (
            partial(direct, self.lensed) if direct else self._stacked
        )

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> None:
        chi2 = float(self.core.given(params).chi2(dl := self.current_dl()))
        state["logp"] = -chi2 / 2
        if self.hold_out:
            state["derived"] = {HELD_OUT: float(self._whole.given(params).chi2(dl)) - chi2}

    def _stacked(self) -> Array:
        cls = getattr(self.provider, f"get_{self._product}")(ell_factor=True)
        return np.array([cls[name] for name in self._rows])


def has_mock_data(model: Model) -> bool:
    """Whether any of the CMB data are simulated."""
    return any(component.simulated for component in find_all(model, CmbComponent))
