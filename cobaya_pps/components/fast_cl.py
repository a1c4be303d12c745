"""The `FastCl` component."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.theories.camb import CAMB

from cobaya_pps import checks
from cobaya_pps.arrays import PP, Array
from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.bridge.bases.component import Component, logged
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.arguments import RENAMES
from cobaya_pps.bridge.boltzmann.helper import CosmologyHelper
from cobaya_pps.bridge.boltzmann.loader import load_camb
from cobaya_pps.bridge.boltzmann.provided import as_cls
from cobaya_pps.bridge.internals import current_run
from cobaya_pps.bridge.run import record

_MATTER = ("Pk_grid", "Pk_interpolator", "sigma_R", "sigma8_z", "fsigma8", "source_Cl", "CAMBdata")


class FastCl(Component):
    r"""
    CMB spectra as a matrix product with the primordial spectrum, then lensed. The matrix comes
    from CAMB \cite{Lewis:1999bs,Howlett:2012mh}, exactly or interpolated over cosmology.
    """

    extra_args: Any
    emulate: bool
    tolerance: float
    domain: Any
    cache: Any

    path: str | None
    ignore_obsolete: bool
    renames: Mapping[str, str]

    _unrecorded = ("cache", "path", "ignore_obsolete", "renames")

    @classmethod
    def get_bibtex(cls) -> str:
        return str(CAMB.get_bibtex())

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        # Cobaya copies these to the parameters, and would not resume a chain of release 0.1.0 then.
        theories = ((run := current_run()) and run.compared().get("theory")) or {}
        is_old = any("emulate" in (x or {}) and not x.get("renames") for x in theories.values())
        return {**defaults, "renames": None if is_old else dict(RENAMES)}

    def set_up(self) -> None:
        checks.flag("emulate", self.emulate)
        checks.number("tolerance", self.tolerance, above=0)
        if self.cache is True or isinstance(self.cache, Mapping) or checks.is_list(self.cache):
            raise ValueError(f"`cache` must be a folder, or false for none; not {self.cache!r}.")
        if getattr(self, "requires", None):
            raise ValueError(
                "FastCl takes its parameters from `params` alone, so it has no `requires`. Use a "
                "lambda there, or `camb` with `external_primordial_pk: true` in its place."
            )
        if not isinstance(self.path, str | os.PathLike | None):
            raise ValueError(f"`path` must be CAMB's folder, or `global`; not {self.path!r}.")
        self.renames = {**RENAMES, **checks.mapping("renames", self.renames)}
        obsolete = checks.flag("ignore_obsolete", self.ignore_obsolete)
        path = self.path and os.fspath(self.path)
        version = load_camb(path, self.packages_path, obsolete, self.log)
        record.compare_camb(self._stored.get("camb"), version)
        # Such a chain keeps the defaults that it was run with, or its rows would be of two models.
        self.is_first_release = record.is_first_release(self._stored)
        if not self.is_first_release:
            self._record["camb"] = version
        self.cosmology = CosmologyHelper(self)

    def get_auto_covmat(self, params_info: Any, likes_info: Any) -> Any:
        """The installed proposal matrix that suits best, for a sampler's ``covmat: auto``."""
        return CAMB.get_auto_covmat(self, params_info, likes_info)

    def get_helper_theories(self) -> dict[str, CosmologyHelper]:
        """The slow half, which Cobaya runs only when the cosmology changes."""
        return {self.cosmology.get_name(): self.cosmology}

    def get_requirements(self) -> dict[str, Any]:
        return {"pps_nodes": None}

    def get_can_provide(self) -> tuple[str, ...]:
        """Products that are claimed only so that they can be refused with a reason."""
        return _MATTER

    def get_can_provide_params(self) -> list[str]:
        return ["sigma8"]

    def must_provide(self, **requirements: Any) -> dict[str, Any]:
        super().must_provide(**requirements)
        with logged(self):
            for name, options in requirements.items():
                if name in _MATTER:
                    raise ValueError(
                        f"FastCl does not compute `{name}`: use `camb` with "
                        "`external_primordial_pk: true` in its place."
                    )
                self.cosmology.wanted.add(name, options)
        return {"pps_kernel": None, "pps_nodes": {"for_spectra": True}}

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        with logged(self):
            self._theory = spectrum_theory(provider.model)

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> bool:
        cosmology = self.cosmology
        cosmology.rejections.tried += 1
        if not cosmology.wanted.lmax:
            return True
        kernel, coefficients = cosmology.get_pps_kernel(), self._theory.get_pps_nodes()
        if self._theory.tensor_inputs:
            kernel = kernel.given(self._theory.tensor_values())
        try:
            state["dl"], state["kernel"], state["coefficients"] = (
                kernel.spectra(coefficients),
                kernel,
                coefficients,
            )
        except CosmologyError as error:
            return cosmology.reject(error, self.provider.params, at_once=True)
        if "sigma8" in self.output_params:
            state["derived"] = {"sigma8": kernel.sigma8(coefficients)}
        return True

    def get_param(self, p: str) -> float:
        """sigma8, for the current P(k)."""
        return float(self.current_state["kernel"].sigma8(self.current_state["coefficients"]))

    def current_dl(self, lensed: bool) -> Array:
        """The current ``dl``, in FIRAS-calibrated uK^2. It must not be changed."""
        state = self.current_state
        if lensed == self.cosmology.wanted.lensed:
            return state["dl"]
        if lensed:
            raise LoggedError(self.log, "No lensed spectra were computed: require `Cl` first.")
        return state["kernel"].unlensed(state["coefficients"])[:PP]

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Array]:
        """The lensed spectra with any tensors, and the potential, as from Cobaya's ``camb``."""
        return self._as_cls(self.current_dl(True), ell_factor, units)

    def get_unlensed_Cl(
        self, ell_factor: bool = False, units: str = "FIRASmuK2"
    ) -> dict[str, Array]:
        """As `get_Cl`, without lensing or the potential."""
        return self._as_cls(self.current_dl(False), ell_factor, units)

    def get_lensed_scal_Cl(
        self, ell_factor: bool = False, units: str = "FIRASmuK2"
    ) -> dict[str, Array]:
        """As `get_Cl`, without tensors."""
        dl, state = self.current_dl(True), self.current_state
        if count := len(self._theory.tensor_inputs):
            dl = state["kernel"].given(np.zeros(count)).spectra(state["coefficients"])
        return self._as_cls(dl, ell_factor, units)

    def _as_cls(self, dl: Array, ell_factor: bool, units: str) -> dict[str, Array]:
        try:
            return as_cls(dl, ell_factor, units, self.cosmology.temperature())
        except ValueError as error:
            raise LoggedError(self.log, "%s", error) from error
