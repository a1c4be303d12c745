"""The slow half of `FastCl`: all that depends on the cosmology alone."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.theory import HelperTheory

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import library, runs
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.bridge.bases.component import logged
from cobaya_pps.bridge.boltzmann.arguments import CambInputs
from cobaya_pps.bridge.boltzmann.calibration import calibrated, for_stored_rows
from cobaya_pps.bridge.boltzmann.emulation import emulate
from cobaya_pps.bridge.boltzmann.provided import DENSITIES, DISTANCES, ProvidesDistances
from cobaya_pps.bridge.boltzmann.rejections import Rejections
from cobaya_pps.bridge.boltzmann.theory import CambTheory, Requirements, cache_folder
from cobaya_pps.bridge.internals import current_run, is_own_model
from cobaya_pps.bridge.parameters import explore, input_values, prior_box, starting_point
from cobaya_pps.inference.hmc.tuning import Tuning
from cobaya_pps.inference.hmc.warm_up import Pilot
from cobaya_pps.response.distances import MAX_REDSHIFT

_OF_HMCODE = {"HMCode_A_baryon", "HMCode_eta_baryon", "HMCode_logT_AGN"}


class CosmologyHelper(ProvidesDistances, HelperTheory):
    """The kernel, the derived parameters and the distances at the current cosmology.

    Attributes
    ----------
    wanted
        What the likelihoods have asked of `FastCl`.
    inputs, source
        Set once the model is built. There is no source if nothing wanted depends on P(k).
    pilot
        The chains on whose samples the source has been checked, once it has.
    """

    def __init__(self, owner: Any) -> None:
        options = {"stop_at_error": owner.stop_at_error, "speed": 2000 if owner.emulate else 2}
        super().__init__(options, f"{owner.get_name()}.cosmology", timing=owner.timer)
        self._owner, self.wanted, self._highest_z = owner, Requirements(), -1.0
        self._settings = checks.mapping("extra_args", owner.extra_args)
        power_law = inspect.signature(library.module().initialpower.InitialPowerLaw.set_params)
        of_power = ("initial_power_model", "InitPower", *power_law.parameters)
        if primordial := [name for name in self._settings if str(name).split(".")[0] in of_power]:
            raise ValueError(
                f"`extra_args` cannot set `{primordial[0]}`: the spectrum component alone sets "
                "the primordial spectrum. Give `r` and `nt` under `params`."
            )
        self.source: CambTheory | None = None
        self.pilot: Pilot | None = None
        self.rejections = Rejections(owner.log)

    def get_can_support_params(self) -> set[str]:
        models = {
            key: self._settings.get(key) for key in ("dark_energy_model", "recombination_model")
        }
        valid = library.module().get_valid_numerical_params(transfer_only=True, **models)
        return self._with_renames(valid | _OF_HMCODE)

    def get_can_provide_params(self) -> set[str]:
        return self._with_renames(runs.derived_names())

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        for name in set(requirements) & set(DISTANCES):
            options = requirements[name] or {}
            highest = np.max(options.get("z", options.get("z_pairs", np.inf)))
            self._highest_z = max(self._highest_z, np.inf if name in DENSITIES else float(highest))

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        model, self.source, self.pilot = provider.model, None, None
        derived = [*self.output_params, *model.requires_derived & self.get_can_provide_params()]
        self._outputs = [(name, self._camb_name(name)) for name in self.output_params]
        with logged(self._owner):
            if twice := [
                name for name in self.input_params if self._camb_name(name) in self._settings
            ]:
                raise ValueError(f"`{twice[0]}` is in both `params` and `extra_args`. Remove one.")
            self.inputs = CambInputs.of(model, self.input_params, self._settings)
            if limitation := self.inputs.limitation():
                raise ValueError(
                    f"FastCl cannot describe {limitation}. "
                    "Use `camb` with `external_primordial_pk: true` in its place."
                )
            first = self._try_camb(model, derived)
            self._needs_background = not self.wanted.lmax or self._highest_z > MAX_REDSHIFT
            if self.wanted.lmax:
                distances = self._highest_z >= 0 and not self._needs_background
                cache = cache_folder(self._owner.cache)
                self.source = CambTheory.of(
                    model, self.inputs, self.wanted, cache, distances, self._owner.is_first_release
                )
                self.source = replace(self.source, first=first)
                self.source.check_small_scales(model, self._owner.log)
                if self._owner.emulate and self.inputs.varying:
                    names = [] if self._needs_background else list(map(self._camb_name, derived))
                    self.source = emulate(model, self._owner, self.source, names)
                if (run := current_run()) and run.is_post:
                    rows = np.concatenate(mpi.allgather(run.samples(model.prior.params)))
                    self.source = for_stored_rows(model, self.source, rows)
                elif not (is_own_model() or (run and run.warms_up)):
                    # `HMC` asks for that later, and a fit refines where it ends.
                    self.check_where_sampled(model)

    def check_where_sampled(self, model: Model) -> None:
        """`calibrate`, if there is any approximation to check and a pilot can run."""
        if self.source and (self.source.emulated or self.source.is_nonlinear):
            try:
                self.calibrate(model)
            except ValueError as error:
                self.log.debug("No pilot chains can run. %s", error)

    def calibrate(self, model: Model, stored: Tuning | None = None) -> Pilot:
        """Check the source on a pilot's samples, as `calibrated` does, if that is not done."""
        assert self.source
        if not self.pilot:
            tolerance = self._owner.tolerance
            self.source, self.pilot = calibrated(model, self.source, tolerance, stored)
            for component in (self, self._owner):
                component.set_cache_size(3)  # Cobaya's default. It drops the states that they hold.
        return self.pilot

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> bool:
        cosmology = np.array([params[name] for name in self.inputs.varying])
        values: Mapping[str, float]
        try:
            if self.source is not None:
                kernel = (response := self.source.response).kernels.at(cosmology)
                state["kernel"], values = response.observe(kernel, cosmology), kernel.derived
                if self.source.exact.products.distances:
                    state["background"] = self.source.distances(kernel, cosmology)
            if self._needs_background:
                state["background"], values = runs.background(self.inputs.args(cosmology))
        except CosmologyError as error:
            self.rejections.tried += 1
            return self.reject(error, params)
        # Always stored: Cobaya would otherwise run CAMB again when they are next wanted.
        state["derived"] = {name: values[key] for name, key in self._outputs}
        state["values"] = values
        return True

    def reject(
        self, error: CosmologyError, params: Mapping[str, float], at_once: bool = False
    ) -> bool:
        """Count a point for which CAMB has no answer, or stop there if the user asked for that."""
        if self.stop_at_error:
            raise LoggedError(self.log, "%s Parameters: %r", error, params) from error
        self.log.debug("Zero likelihood at %r. %s", params, error)
        self.rejections.add(error, at_once)
        return False

    def close(self, *args: Any) -> None:
        if self.source and self.source.emulated and (calls := self.source.emulated.exact_calls):
            self.log.info("%d cosmologies lay outside the emulator and went to CAMB.", calls)
        self.rejections.report()

    def temperature(self) -> float:
        """The current CMB temperature in kelvin."""
        return self.inputs.temperature(self.current_state["params"])

    def background(self) -> Any:
        if "background" not in (state := self.current_state):  # It was not required.
            cosmology = np.array([state["params"][name] for name in self.inputs.varying])
            state["background"] = runs.background(self.inputs.args(cosmology))[0]
        return state["background"]

    def get_param(self, p: str) -> float:
        return float(self.current_state["values"][self._camb_name(p)])

    def get_pps_kernel(self) -> Any:
        """A `Kernel`, or with lensing, tensors or sigma8 an `ObservedKernel`."""
        return self.current_state["kernel"]

    def _try_camb(self, model: Model, derived: Sequence[str]) -> Array:
        """A cosmology that works. It finds at set-up what would make every point fail."""
        start = starting_point(model, self.inputs.varying, self.inputs.coordinates)
        first = input_values(model, self.inputs.varying, start)
        failures = []
        for cosmology in (first, *explore(model, self.inputs.varying, prior_box(model))):
            try:
                values = runs.background(self.inputs.args(cosmology))[1]
            except CosmologyError as error:
                failures.append(error)
                continue
            if unknown := [name for name in derived if np.isnan(values[self._camb_name(name)])]:
                raise ValueError(f"CAMB gives `{unknown[0]}` only if it is left to choose `YHe`.")
            return cosmology
        raise ValueError(f"No cosmology tried in the prior works. {failures[0]}")

    def _camb_name(self, name: str) -> str:
        return str(self._owner.renames.get(name, name))

    def _with_renames(self, names: Any) -> set[str]:
        return {*names, *(alias for alias, name in self._owner.renames.items() if name in names)}
