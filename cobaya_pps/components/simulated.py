"""The `Simulated` component."""

from typing import Any

import numpy as np

from cobaya_pps import checks
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.true_sky import true_sky
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.experiment import Experiment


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

    @property
    def noiseless(self) -> int:
        return 0 if self.scatter else self.core.size

    def load(self) -> CmbLikelihood:
        self.simulated, experiment = True, Experiment.from_option(self.experiment)
        wanted = sorted(checks.words("spectra", self.spectra))
        if wanted not in (["tt"], ["ee", "te", "tt"]):
            raise ValueError(f"`spectra` must be [tt] or [tt, te, ee], not {self.spectra!r}.")
        rng = np.random.default_rng(checks.integer("seed", self.seed, 0))
        scatter = checks.flag("scatter", self.scatter)

        self.truth, dl = true_sky(self.spectrum, self.cosmology, int(experiment.lmax), self.lensed)
        self.mpi_info(
            "These data are SIMULATED (%s).", f"seed {self.seed}" if scatter else "no scatter"
        )
        return experiment.observe(dl, len(wanted) > 1, rng if scatter else None)
