"""The slow half of `FastCl`: all that depends on the cosmology alone."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import camb
import numpy as np
from cobaya.conventions import Const
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.theory import HelperTheory

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.components.base import logged
from cobaya_pps.components.camb_inputs import RENAMES, CambInputs, camb_name
from cobaya_pps.components.emulation import emulate
from cobaya_pps.components.sampled import explore, input_values, prior_box, starting_point
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.response import boltzmann
from cobaya_pps.response.emulator import EmulatedResponse
from cobaya_pps.response.exact import LEAST_LMAX, ExactResponse
from cobaya_pps.response.kernel import CosmologyError, Kernel, Response

_POWER_LAW = {
    "initial_power_model",
    *inspect.signature(camb.initialpower.InitialPowerLaw.set_params).parameters,
}


class Cosmology(HelperTheory):
    """The kernel, the derived parameters and the distances at the current cosmology.

    Whatever a likelihood reads besides the spectra comes from CAMB's own background, so it is
    exact even when the kernel is emulated.

    Attributes
    ----------
    inputs, response
        Set once the model is built. There is no response if no spectra are wanted.
    """

    def __init__(self, owner: Any) -> None:
        options = {"stop_at_error": owner.stop_at_error, "speed": 2000 if owner.emulate else 2}
        super().__init__(options, f"{owner.get_name()}.cosmology", timing=owner.timer)
        self._owner, self.lmax, self._wants_distances = owner, 0, False
        self._settings = checks.mapping("extra_args", owner.extra_args)
        if primordial := sorted(_POWER_LAW & set(self._settings)):
            raise ValueError(
                f"`extra_args` cannot set `{primordial[0]}`: the spectrum component alone sets "
                "the primordial spectrum, and FastCl has no tensors."
            )
        self.response: Response | None = None

    def get_can_support_params(self) -> set[str]:
        models = {
            key: self._settings.get(key) for key in ("dark_energy_model", "recombination_model")
        }
        return _with_renames(camb.get_valid_numerical_params(transfer_only=True, **models))

    def get_can_provide_params(self) -> set[str]:
        return _with_renames(boltzmann.derived_names())

    def must_provide(self, **requirements: Any) -> None:
        super().must_provide(**requirements)
        for name, options in requirements.items():
            if name == "pps_kernel":
                self.lmax = max(self.lmax, int(options["lmax"]), LEAST_LMAX)
            elif name not in self.get_can_provide_params():
                self._wants_distances = True

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        model = provider.model
        read = model.requires_derived & self.get_can_provide_params()
        self._outputs = [(name, camb_name(name)) for name in self.output_params]
        self._wants_background = self._wants_distances or bool(read) or not self.lmax
        with logged(self._owner):
            if twice := [name for name in self.input_params if camb_name(name) in self._settings]:
                raise ValueError(f"`{twice[0]}` is in both `params` and `extra_args`. Remove one.")
            self.inputs = CambInputs.of(model, self.input_params, self._settings)
            if limitation := self.inputs.limitation():
                raise ValueError(
                    f"FastCl cannot describe {limitation}. "
                    "Use `camb` with `external_primordial_pk: true` in its place."
                )
            self._try_camb(model, [*self.output_params, *read])
            if self.lmax:
                self.response = self._make_response(model)

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> bool:
        cosmology = np.array([params[name] for name in self.inputs.varying])
        values: Mapping[str, float]
        try:
            if self._wants_background:
                state["background"], values = boltzmann.background(self.inputs.args(cosmology))
            if self.response is not None:
                state["kernel"] = kernel = self.response.at(cosmology)
                if not self._wants_background:
                    values = kernel.derived
        except CosmologyError as error:
            if self.stop_at_error:
                raise LoggedError(self.log, "%s Parameters: %r", error, params) from error
            self.log.debug("Zero likelihood at %r. %s", params, error)
            return False
        # Always stored: Cobaya would otherwise run CAMB again when they are next wanted.
        state["derived"] = {name: values[key] for name, key in self._outputs}
        state["values"] = values
        return True

    def close(self, *args: Any) -> None:
        if isinstance(self.response, EmulatedResponse) and self.response.exact_calls:
            calls = self.response.exact_calls
            self.log.info("%d cosmologies lay outside the emulator and went to CAMB.", calls)

    def temperature(self) -> float:
        """The current CMB temperature in kelvin."""
        fixed = self.inputs.fixed.get("TCMB", camb.constants.COBE_CMBTemp)
        return float(self.current_state["params"].get("TCMB", fixed))

    def get_param(self, p: str) -> float:
        return float(self.current_state["values"][camb_name(p)])

    def get_pps_kernel(self) -> Kernel:
        return self.current_state["kernel"]

    def get_Hubble(self, z: Any, units: str = "km/s/Mpc") -> Array:
        """H(z), in ``km/s/Mpc`` or ``1/Mpc``."""
        factor = {"km/s/Mpc": Const.c_km_s, "1/Mpc": 1}[units]
        return factor * self.current_state["background"].h_of_z(_redshifts(z))

    def get_angular_diameter_distance(self, z: Any) -> Array:
        """In Mpc."""
        return self.current_state["background"].angular_diameter_distance(_redshifts(z))

    def get_comoving_radial_distance(self, z: Any) -> Array:
        """In Mpc."""
        return self.current_state["background"].comoving_radial_distance(_redshifts(z))

    def get_angular_diameter_distance_2(self, z_pairs: Any) -> Array:
        """In Mpc, between the redshifts of each pair; 0 where the first is the higher."""
        near, far = (_redshifts(z) for z in np.atleast_2d(z_pairs).T)
        return np.maximum(self.current_state["background"].angular_diameter_distance2(near, far), 0)

    def _try_camb(self, model: Model, derived: Sequence[str]) -> None:
        """Find at set-up what would otherwise make every point fail."""
        start = starting_point(model, self.inputs.varying, self.inputs.coordinates)
        first = input_values(model, self.inputs.varying, start)
        failures = []
        for cosmology in (first, *explore(model, self.inputs.varying, prior_box(model))):
            try:
                values = boltzmann.background(self.inputs.args(cosmology))[1]
            except CosmologyError as error:
                failures.append(error)
                continue
            if unknown := [name for name in derived if np.isnan(values[camb_name(name)])]:
                raise ValueError(f"CAMB gives `{unknown[0]}` only if it is left to choose `YHe`.")
            return
        raise ValueError(f"No cosmology tried in the prior works. {failures[0]}")

    def _make_response(self, model: Model) -> Response:
        basis = spectrum_theory(model).spectrum(model).basis
        exact = ExactResponse(basis, self.lmax, self.inputs.fixed, self.inputs.names)
        if not (self._owner.emulate and self.inputs.varying):
            return exact
        derived = [] if self._wants_background else [key for _, key in self._outputs]
        return emulate(model, self._owner, self.inputs, exact, derived)


def _with_renames(names: Any) -> set[str]:
    return {*names, *(alias for alias, name in RENAMES.items() if name in names)}


def _redshifts(z: Any) -> Array:
    return np.array(z, dtype=float, ndmin=1)
