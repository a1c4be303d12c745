"""The `FastCl` component."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.theories.camb import CAMB

from cobaya_pps import checks
from cobaya_pps.arrays import SPECTRA, Array
from cobaya_pps.components.base import Component
from cobaya_pps.components.cosmology import Cosmology
from cobaya_pps.response.boltzmann import FIRAS_MICROKELVIN

_LENSED = ("Cl", "lensed_scal_Cl")
_MATTER = ("Pk_grid", "Pk_interpolator", "sigma_R", "sigma8_z", "fsigma8", "source_Cl", "CAMBdata")
_USE_CAMB = "use `camb` with `external_primordial_pk: true` in place of FastCl"


class FastCl(Component):
    r"""
    Unlensed CMB spectra as a matrix product with the primordial spectrum. The matrix comes from
    CAMB \cite{Lewis:1999bs,Howlett:2012mh}, exactly or interpolated over cosmology.
    """

    extra_args: Any
    emulate: bool
    tolerance: float
    domain: Any
    cache: Any

    _unrecorded = ("cache",)
    _at_resume_prefer_new = (*Component._at_resume_prefer_new, "cache")

    @classmethod
    def get_bibtex(cls) -> str:
        return str(CAMB.get_bibtex())

    def set_up(self) -> None:
        checks.flag("emulate", self.emulate)
        checks.number("tolerance", self.tolerance, above=0)
        if self.cache is True or isinstance(self.cache, Mapping) or checks.is_list(self.cache):
            raise ValueError(f"`cache` must be a folder, or false for none; not {self.cache!r}.")
        self.cosmology = Cosmology(self)

    def get_helper_theories(self) -> dict[str, Cosmology]:
        """The slow half, which Cobaya runs only when the cosmology changes."""
        return {self.cosmology.get_name(): self.cosmology}

    def get_requirements(self) -> dict[str, Any]:
        return {"pps_nodes": None}

    def get_can_provide(self) -> tuple[str, ...]:
        """Products that are claimed only so that they can be refused with a reason."""
        return (*_LENSED, *_MATTER)

    def get_can_provide_params(self) -> list[str]:
        return ["sigma8"]

    def must_provide(self, **requirements: Any) -> dict[str, Any]:
        super().must_provide(**requirements)
        for name in requirements:
            if name in _LENSED:
                raise LoggedError(
                    self.log,
                    f"A likelihood asks for lensed spectra (`{name}`), and FastCl has only "
                    f"unlensed ones. Set `lensed: false` if it allows that, or {_USE_CAMB}.",
                )
            if name != "unlensed_Cl":
                raise LoggedError(self.log, f"FastCl does not compute `{name}`: {_USE_CAMB}.")
        wanted = {name.lower(): lmax for name, lmax in requirements["unlensed_Cl"].items()}
        if unknown := set(wanted) - {*SPECTRA, "et", "bb"}:
            raise LoggedError(self.log, f"`unlensed_Cl` has no spectrum `{unknown.pop()}`.")
        return {"pps_kernel": {"lmax": max(wanted.values())}, "pps_nodes": {"for_spectra": True}}

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        self._nodes = provider.get_pps_nodes

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **params: float) -> None:
        if self.cosmology.lmax:
            state["dl"] = self.cosmology.get_pps_kernel().spectra(self._nodes())

    def current_dl(self) -> Array:
        """The current ``dl``, in FIRAS-calibrated uK^2. It must not be changed."""
        return self.current_state["dl"]

    def get_unlensed_Cl(
        self, ell_factor: bool = False, units: str = "FIRASmuK2"
    ) -> dict[str, Array]:
        """The spectra by name, as from Cobaya's ``camb``."""
        kelvin, firas = self.cosmology.temperature(), FIRAS_MICROKELVIN
        scales = {
            "1": 1,
            "K2": kelvin,
            "muK2": 1e6 * kelvin,
            "FIRASK2": 1e-6 * firas,
            "FIRASmuK2": firas,
        }
        if units not in scales:
            raise LoggedError(self.log, "`units` must be one of %s; not %r.", list(scales), units)
        spectra = self.current_dl() * (scales[units] / firas) ** 2
        ell = np.arange(spectra.shape[1])
        if not ell_factor:
            spectra[:, 1:] *= 2 * np.pi / (ell[1:] * (ell[1:] + 1))
        tt, te, ee = spectra
        return {"ell": ell, "tt": tt, "te": te, "et": te, "ee": ee, "bb": np.zeros(len(ell))}
