"""Cobaya's own likelihoods in forms that a fit can differentiate."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cobaya.likelihoods.base_classes import CMBlikes, PlanckPlikLite
from cobaya.likelihoods.planck_2018_lowl.EE import EE as LowEE
from scipy import sparse

from cobaya_pps.arrays import EE, PP, Array
from cobaya_pps.components.foreign import Foreign
from cobaya_pps.components.provided import SPECTRUM_ROWS
from cobaya_pps.likelihoods import band_files
from cobaya_pps.likelihoods.bands import Bands, band_centres


def as_bands(foreign: Foreign) -> Bands | None:
    """The same likelihood, with ``foreign.params`` as its calibration; None if it is no such thing.

    A subclass may add anything, such as foregrounds, so the two are compared at a trial point.
    """
    likelihood = foreign.likelihood
    if foreign.params not in ([], [getattr(likelihood, "calibration_param", None)]):
        return None
    if isinstance(likelihood, PlanckPlikLite):
        bands = _plik_lite(likelihood)
    elif isinstance(likelihood, CMBlikes) and likelihood.binned:
        bands = _cmb_likes(likelihood)
    else:
        return None
    if foreign.params:
        bands.powers = {row: np.array([2.0]) for row in bands.windows if row < PP}
    shape = (max(*foreign.reads, bands.n_spectra - 1, 2) + 1, max(foreign.reads.values()) + 1)
    trial = np.random.default_rng(0).uniform(1, 2, shape)
    trial[PP:] *= 1e-7
    calibration = np.full(len(foreign.params), 1.01)
    theirs = foreign.of_spectra(trial, calibration)
    return bands if np.isclose(bands.chi2(trial, calibration), theirs, rtol=1e-9) else None


def smooth_chi2(foreign: Foreign) -> Callable[[Array, Array], float]:
    """``foreign.of_spectra``, but Planck's low-l EE is interpolated: its steps hide its slope."""
    likelihood = foreign.likelihood
    if getattr(type(likelihood), "log_likelihood", None) is not LowEE.log_likelihood:
        return foreign.of_spectra
    table, step, first = -2 * likelihood.probEE, likelihood._stepEE, likelihood._lmin
    columns = np.arange(table.shape[1])

    def chi2(dl: Array, calibration: Array) -> float:
        places = dl[EE, first + columns] / (step * np.prod(calibration) ** 2) - 0.5
        if not (places.min() > -0.5 and places.max() < len(table) - 0.5):
            return np.inf
        rows = np.clip(places.astype(int), 0, len(table) - 2)
        below, above = table[rows, columns], table[rows + 1, columns]
        return float(np.sum(below + (places - rows) * (above - below)))

    return chi2


def _plik_lite(likelihood: Any) -> Bands:
    windows = {
        row: band_files.between(likelihood.blmin[bins], likelihood.blmax[bins], likelihood.weights)
        for row, bins in enumerate(likelihood.used_bins)
        if len(bins)
    }
    return band_files.assemble(windows, likelihood.X_data, likelihood.cov)


def _cmb_likes(likelihood: Any) -> Bands:
    """In its Gaussian form. Each bin holds a band for each pair of maps."""
    used, corrections = likelihood.cl_used_index, likelihood.linear_correction
    shape = (likelihood.nbins_used, likelihood.ncl, likelihood.pcl_lmax + 1)
    weights: dict[int, Any] = {}
    spectra, centres = np.zeros((2, *shape[:2]), dtype=int)
    for bins in filter(None, (corrections, likelihood.bins)):
        for pair, out, window in zip(
            bins.cols_in.T, bins.cols_out, bins.binning_matrix, strict=True
        ):
            if (maps := likelihood.map_cls[tuple(pair)]) is not None and out >= 0:
                row = SPECTRUM_ROWS.get(
                    "".join(likelihood.field_names[i] for i in maps.theory_ij).lower()
                )
                if row is not None:
                    weights.setdefault(row, np.zeros(shape))[:, out, likelihood.pcl_lmin :] += (
                        window
                    )
                    if bins is likelihood.bins:
                        spectra[:, out], centres[:, out] = (
                            row,
                            band_centres(window) + likelihood.pcl_lmin,
                        )
    data = (likelihood.bandpowers + (likelihood.fid_correction if corrections else 0)).T
    windows = {
        row: sparse.csr_array(one[:, used].reshape(-1, shape[2])) for row, one in weights.items()
    }
    rows, middles = (x[:, used].ravel() for x in (spectra, centres))
    return Bands(windows, data[:, used].ravel(), np.linalg.inv(likelihood.covinv), rows, middles)
