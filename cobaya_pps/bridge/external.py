"""Other packages' likelihoods, evaluated on given spectra or distances, without the theory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from cobaya.likelihoods.base_classes import CMBlikes, PlanckPlikLite
from cobaya.model import Model, as_requirement_list
from cobaya.theories.camb.camb import CAMB, CambTransfers

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import runs
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.boltzmann.runs import FIRAS_MICROKELVIN
from cobaya_pps.bridge.bases.component import Component
from cobaya_pps.bridge.boltzmann.arguments import renames_of
from cobaya_pps.bridge.boltzmann.provided import (
    DISTANCES,
    LENSED,
    SPECTRUM_ROWS,
    UNLENSED,
    ProvidesDistances,
    as_cls,
)
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.internals import upstream
from cobaya_pps.bridge.parameters import drivers, prior_box


class ExternalLikelihood:
    """The likelihood `name` of `model`, with the theories that serve it other than CAMB.

    Attributes
    ----------
    needs
        What they require of CAMB or of `FastCl`, with the options.
    params
        The input parameters that they read themselves.
    """

    def __init__(self, model: Model, name: str) -> None:
        self.name, self.likelihood, self._model = name, model.likelihood[name], model
        providers, self._renames = model.provider.requirement_providers, renames_of(model)
        ours = (Component, CAMB, CambTransfers, ProvidesDistances)
        members = upstream(model, self.likelihood)
        self._chain = [component for component in members if not isinstance(component, ours)]
        self.needs: list[tuple[str, Any]] = []
        params = [name for component in self._chain for name in component.input_params]
        for component in self._chain:
            # A function's arguments may be derived parameters, which it does not list as required.
            required = dict.fromkeys(sorted(component.input_params_extra))
            required |= as_requirement_list(component.get_requirements() or {})
            for product, options in required.items():
                if product in model.input_params:
                    params.append(product)
                elif isinstance(providers.get(product), ours):
                    self.needs.append((product, options))
        settings = [getattr(one, "extra_args", None) or {} for one in model.theory.values()]
        self._kelvin = next((x["TCMB"] for x in settings if "TCMB" in x), 1e-6 * FIRAS_MICROKELVIN)
        in_firas_units = isinstance(self.likelihood, CMBlikes | PlanckPlikLite)
        if self.product and not in_firas_units and drivers(model, ["TCMB"]):
            params.append("TCMB")  # It scales the spectra in the other units.
        self.params, self._is_bare = list(dict.fromkeys(params)), len(members) == len(self._chain)
        self._base = dict(model.parameterization.to_input(prior_box(model).mean(axis=1)))

    @property
    def reads(self) -> dict[int, int]:
        """The last multipole that it asks for of each row of ``dl``."""
        result: dict[int, int] = {}
        for options in (options for name, options in self.needs if name in (LENSED, UNLENSED)):
            for spectrum, lmax in options.items():
                row = SPECTRUM_ROWS[spectrum.lower()]
                result[row] = max(int(lmax), result.get(row, 0))
        return result

    @property
    def product(self) -> str | None:
        """`LENSED` or `UNLENSED`, if that is all that it needs."""
        names = {name for name, _ in self.needs}
        return names.pop() if names in ({LENSED}, {UNLENSED}) else None

    @property
    def needs_only_background(self) -> bool:
        known = {*DISTANCES, *runs.derived_names()}
        return self._is_bare or (
            bool(self.needs)
            and all(self._renames.get(name, name) in known for name, _ in self.needs)
        )

    def prepare(self) -> None:
        """Finish the set-up, which Cobaya may not have reached while the emulator trains."""
        for component in self._chain:
            if getattr(component, "provider", None) is not self._model.provider:
                component.initialize_with_provider(self._model.provider)

    def of_spectra(self, dl: Array, values: Array) -> float:
        """Chi-squared for `dl`, and these `values` of `params`."""
        given = self._base | dict(zip(self.params, values.tolist(), strict=True))
        rows, kelvin = dl[: max(*self.reads, 2) + 1], given.get("TCMB", self._kelvin)
        return self._chi2(given, _Given(rows, kelvin))

    def of_background(self, source: CambTheory, x: Array) -> float:
        """Chi-squared at the sampled point `x`."""
        given = dict(self._model.parameterization.to_input(x))
        if not self.needs:
            return self._chi2(given, _Given())
        cosmology = np.array([given[name] for name in source.inputs.varying])
        try:
            names = {name: source.inputs.camb_name(name) for name, _ in self.needs}
            results, values = source.background(cosmology, list(names.values()))
        except CosmologyError:
            return np.inf
        derived = {name: values[own] for name, own in names.items() if own in values}
        return self._chi2(given, _Given(results=results, derived=derived))

    def _chi2(self, params: dict[str, float], given: "_Given") -> float:
        provider = self._model.provider
        before = provider.requirement_providers, provider.params
        provider.requirement_providers = before[0] | {name: given for name, _ in self.needs}
        provider.params = params
        try:
            for component in self._chain:
                own = {name: params[name] for name in component.input_params}
                # The marker keeps Cobaya from taking this state for one of its own.
                if not component.check_cache_and_compute(own, [self], True, cached=False):
                    return np.inf
            return float(
                np.nan_to_num(-2 * self.likelihood.current_logp, nan=np.inf, posinf=np.inf)
            )
        finally:
            provider.requirement_providers, provider.params = before


@dataclass(frozen=True)
class _Given(ProvidesDistances):
    """Stands in for CAMB."""

    dl: Any = None
    kelvin: float = math.nan
    results: Any = None
    derived: Mapping[str, float] | None = None

    def background(self) -> Any:
        return self.results

    def get_param(self, name: str) -> float:
        assert self.derived is not None
        return self.derived[name]

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Array]:
        return as_cls(self.dl, ell_factor, units, self.kelvin)

    get_unlensed_Cl = get_Cl


def external_likelihoods(model: Model) -> list[ExternalLikelihood]:
    """Those of `model` that are not this package's."""
    return [
        ExternalLikelihood(model, name)
        for name, likelihood in model.likelihood.items()
        if not isinstance(likelihood, Component) and name != "one"
    ]
