"""Cobaya's own likelihoods in forms that a fit can differentiate."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from cobaya.likelihoods.base_classes import CMBlikes, PlanckPlikLite
from cobaya.likelihoods.planck_2018_lowl.EE import EE as LowEE
from scipy import sparse

from cobaya_pps.arrays import EE, PP, Array
from cobaya_pps.bridge import internals
from cobaya_pps.bridge.boltzmann.provided import SPECTRUM_ROWS
from cobaya_pps.bridge.external import ExternalLikelihood
from cobaya_pps.likelihoods import band_files
from cobaya_pps.likelihoods.bands import Bands, band_centres
from cobaya_pps.likelihoods.black_box import BlackBox


def as_bands(external: ExternalLikelihood) -> Bands | None:
    """The same likelihood, with its `params` as the calibration; None if it is no such thing.

    A subclass may add anything, such as foregrounds, so the two are compared at a trial point.
    """
    likelihood = external.likelihood
    if external.params not in ([], [getattr(likelihood, "calibration_param", None)]):
        return None
    if isinstance(likelihood, PlanckPlikLite):
        bands = _plik_lite(likelihood)
    elif isinstance(likelihood, CMBlikes) and likelihood.binned:
        bands = _cmb_likes(likelihood)
    else:
        return None
    bands.powers = {name: dict.fromkeys(range(PP), 2.0) for name in external.params}
    shape = (max(*external.reads, bands.n_spectra - 1, 2) + 1, max(external.reads.values()) + 1)
    trial = np.random.default_rng(0).uniform(1, 2, shape)
    trial[PP:] *= 1e-7
    calibration = np.full(len(external.params), 1.01)
    theirs = external.of_spectra(trial, calibration)
    ours = bands.given(dict(zip(external.params, calibration, strict=True))).chi2(trial)
    return bands if np.isclose(ours, theirs, rtol=1e-9) else None


def as_black_box(external: ExternalLikelihood, scales: Mapping[str, float]) -> BlackBox:
    """Planck's low-l EE is interpolated, since the steps of its table hide its slope."""
    whole = BlackBox(
        external.name, external.of_spectra, external.reads, {n: scales[n] for n in external.params}
    )
    if getattr(type(external.likelihood), "log_likelihood", None) is not LowEE.log_likelihood:
        return whole
    table = _LowEE(external.likelihood)
    return replace(whole, function=table.chi2, slope=table.slope, takes_batches=True)


class _LowEE:
    def __init__(self, likelihood: Any) -> None:
        self._table, self._step, first = internals.low_ee_table(likelihood)
        self._columns = np.arange(self._table.shape[1])
        self._measured = (..., EE, slice(first, first + len(self._columns)))

    def chi2(self, dl: Array, calibration: Array) -> Array:
        places, rows, rises = self._located(dl, calibration)
        total = np.sum(self._table[rows, self._columns] + (places - 0.5 - rows) * rises, axis=-1)
        return np.where(((places > 0) & (places < len(self._table))).all(axis=-1), total, np.inf)

    def slope(self, dl: Array, calibration: Array) -> tuple[Array, Array]:
        (places, _, rises), by_dl = self._located(dl, calibration), np.zeros(dl.shape)
        by_dl[self._measured] = rises / self._unit(calibration)
        return by_dl, -2 * np.vecdot(rises, places)[..., None] / calibration

    def _unit(self, calibration: Array) -> Array:
        return self._step * np.prod(calibration, axis=-1, keepdims=True) ** 2

    def _located(self, dl: Array, calibration: Array) -> tuple[Array, Array, Array]:
        """Each multipole's place in the table, the row below that, and the rise to the next."""
        places = dl[self._measured] / self._unit(calibration)
        rows = np.fmin(np.fmax(places - 0.5, 0), len(self._table) - 2).astype(int)
        return places, rows, self._table[rows + 1, self._columns] - self._table[rows, self._columns]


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
