"""The `Simulated` component."""

from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.components.cmb import CmbComponent
from cobaya_pps.components.templates import read_template
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.response import sampling
from cobaya_pps.response.boltzmann import stock_spectra
from cobaya_pps.spectrum.template import FixedSpectrum

_COSMOLOGY = {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06}
_SPECTRUM = {"amplitude": 21.0, "n_s": 0.965}
_ALTERNATIVES = {"thetastar": "H0", "cosmomc_theta": "H0", "zrei": "tau"}


class Simulated(CmbComponent):
    r"""
    A simulated CMB sky with its exact likelihood (Wishart with polarisation), as used to test the
    method in \cite{Sealfon2005}. These are not real data.
    """

    bibtex_file = "sealfon.bibtex"

    experiment: Any
    cosmology: Any
    spectrum: Any
    scatter: bool
    seed: int

    def load(self) -> CmbLikelihood:
        self.simulated, experiment = True, Experiment.from_option(self.experiment)
        wanted = sorted(checks.words("spectra", self.spectra))
        if wanted not in (["tt"], ["ee", "te", "tt"]):
            raise ValueError(f"`spectra` must be [tt] or [tt, te, ee], not {self.spectra!r}.")
        rng = np.random.default_rng(checks.integer("seed", self.seed, 0))
        scatter = checks.flag("scatter", self.scatter)

        self.truth = FixedSpectrum("spectrum", read_template("spectrum", self.spectrum, _SPECTRUM))
        given = checks.mapping("cosmology", self.cosmology)
        if primordial := sorted({"As", "ns", "nrun", "nrunrun", "r"} & set(given)):
            raise ValueError(f"`cosmology` cannot set `{primordial[0]}`. Use `spectrum`.")
        replaced = {_ALTERNATIVES.get(name) for name in given}
        cosmology = {k: v for k, v in _COSMOLOGY.items() if k not in replaced} | given

        lmax = int(experiment.lmax)
        args = {sampling.K_BOOST: sampling.k_boost(self.truth.resolution, lmax)} | cosmology
        dl = stock_spectra(args, self.truth.template, self.truth.params, lmax, self.lensed)
        self.mpi_info(
            "These data are SIMULATED (%s).", f"seed {self.seed}" if scatter else "no scatter"
        )
        return experiment.observe(dl, len(wanted) > 1, rng if scatter else None)
