"""Spectra and distances in the forms in which Cobaya's ``camb`` provides them."""

from functools import cache
from typing import Any

import numpy as np
from cobaya.conventions import Const
from cobaya.log import LoggedError

from cobaya_pps import checks
from cobaya_pps.arrays import ALL_SPECTRA, PP, Array
from cobaya_pps.boltzmann.runs import FIRAS_MICROKELVIN

LENSED, UNLENSED = "Cl", "unlensed_Cl"
DENSITIES = ("Omega_b", "Omega_cdm", "Omega_nu_massive")
DISTANCES = (
    *DENSITIES,
    "Hubble",
    "angular_diameter_distance",
    "comoving_radial_distance",
    "angular_diameter_distance_2",
)
SPECTRUM_ROWS = {name: row for row, own in enumerate(ALL_SPECTRA) for name in (own, own[::-1])}
"""The row of ``dl`` for each name that a likelihood may use."""


def as_cls(dl: Array, ell_factor: bool, units: str, kelvin: float) -> dict[str, Array]:
    """The result of ``get_Cl``, for a CMB temperature of `kelvin`."""
    spectra = dl.copy() if ell_factor else dl * _to_raw(*dl.shape)
    if units != "FIRASmuK2":
        scales = {"1": 1, "K2": kelvin, "muK2": 1e6 * kelvin, "FIRASK2": 1e-6 * FIRAS_MICROKELVIN}
        checks.choice("units", units, [*scales, "FIRASmuK2"])
        spectra[:PP] *= (scales[units] / FIRAS_MICROKELVIN) ** 2
        spectra[PP + 1 :] *= scales[units] / FIRAS_MICROKELVIN
    cls = {name: spectra[row] for name, row in SPECTRUM_ROWS.items() if row < len(dl)}
    if "bb" not in cls:
        cls["bb"] = np.zeros(dl.shape[1])
    cls["ell"] = np.arange(dl.shape[1])
    return cls


@cache
def _to_raw(rows: int, count: int) -> Array:
    norm = np.maximum(np.arange(count) * np.arange(1.0, count + 1), 1)
    return 2 * np.pi / norm ** np.array([1, 1, 1, 1, 2, 1.5, 1.5])[:rows, None]


class ProvidesDistances:
    """The methods for `DISTANCES`."""

    def background(self) -> Any:
        """CAMB's results, or a `Distances`."""
        raise NotImplementedError

    def get_Hubble(self, z: Any, units: str = "km/s/Mpc") -> Array:
        """H(z), in ``km/s/Mpc`` or ``1/Mpc``."""
        if units not in (factors := {"km/s/Mpc": Const.c_km_s, "1/Mpc": 1}):
            raise LoggedError("FastCl", "The units of H must be one of %s.", list(factors))
        return factors[units] * self.background().h_of_z(_redshifts(z))

    def get_Omega_b(self, z: Any) -> Array:
        """The baryons' share of the critical density at `z`."""
        return self.background().get_Omega("baryon", _redshifts(z))

    def get_Omega_cdm(self, z: Any) -> Array:
        """That of the cold dark matter."""
        return self.background().get_Omega("cdm", _redshifts(z))

    def get_Omega_nu_massive(self, z: Any) -> Array:
        """That of the massive neutrinos."""
        return self.background().get_Omega("nu", _redshifts(z))

    def get_angular_diameter_distance(self, z: Any) -> Array:
        """In Mpc."""
        return self.background().angular_diameter_distance(_redshifts(z))

    def get_comoving_radial_distance(self, z: Any) -> Array:
        """In Mpc."""
        return self.background().comoving_radial_distance(_redshifts(z))

    def get_angular_diameter_distance_2(self, z_pairs: Any) -> Array:
        """In Mpc, between the redshifts of each pair; 0 where the first is the higher."""
        near, far = (_redshifts(z) for z in np.atleast_2d(z_pairs).T)
        return np.maximum(self.background().angular_diameter_distance2(near, far), 0)


def _redshifts(z: Any) -> Array:
    return np.array(z, dtype=float, ndmin=1)
