"""The truth behind a mock sky, from CAMB alone."""

from typing import Any

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import sampling
from cobaya_pps.boltzmann.runs import stock_spectra
from cobaya_pps.bridge.templates import read_template
from cobaya_pps.spectrum.template import FixedSpectrum

_COSMOLOGY = {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06}
_SPECTRUM = {"amplitude": 21.0, "n_s": 0.965}
_ALTERNATIVES = {"thetastar": "H0", "cosmomc_theta": "H0", "zrei": "tau"}


def true_sky(spectrum: Any, cosmology: Any, lmax: int, lensed: bool) -> tuple[FixedSpectrum, Array]:
    """The spectrum and its ``dl``, from the options of these names."""
    truth = FixedSpectrum("spectrum", read_template("spectrum", spectrum, _SPECTRUM))
    given = checks.mapping("cosmology", cosmology)
    if primordial := sorted({"As", "ns", "nrun", "nrunrun", "r"} & set(given)):
        raise ValueError(f"`cosmology` cannot set `{primordial[0]}`. Use `spectrum`.")
    replaced = {_ALTERNATIVES.get(name) for name in given}
    args = {name: value for name, value in _COSMOLOGY.items() if name not in replaced} | given
    args = {sampling.K_BOOST: sampling.k_boost(truth.resolution, lmax)} | args
    return truth, stock_spectra(args, truth.template, truth.params, lmax, lensed)
