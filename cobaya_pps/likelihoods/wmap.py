"""WMAP's first-year likelihood, assembled from its files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.likelihoods import wmap_files
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.likelihoods.wishart import ExactTemperature
from cobaya_pps.likelihoods.wmap_files import TT_LMAX
from cobaya_pps.likelihoods.wmap_te import WmapTE
from cobaya_pps.likelihoods.wmap_tt import WmapTT

TE_LMAX = 450
"""The published likelihood stops here, though its files go on."""


class Wmap(Joint):
    """TT and TE. The likelihood takes them as independent, but its mocks share one sky."""

    def mocks(self, dl: Array, rng: np.random.Generator, count: int) -> Self:
        drawn: list[CmbLikelihood] = []
        for part in self.parts:
            if isinstance(part, WmapTE):
                temperature = [found for tt in drawn for found in tt.measurements(dl)]
                drawn.append(part.mocks(dl, rng, count, temperature))
            else:
                drawn.append(part.mocks(dl, rng, count))
        return type(self)(drawn)


def load_wmap1(
    folder: Path,
    *,
    spectra: Sequence[str] = ("tt", "te"),
    tt_off_diagonal: bool = True,
    te_off_diagonal: bool = True,
    lmin: int = 2,
    lmax: int = TT_LMAX,
    multipoles: str | Sequence[int] = "all",
    replace_tt: Mapping[int, float] | None = None,
    exact_lmax: int = 0,
) -> Wmap:
    """Read the likelihood from `folder`. The options are those of the ``WMAP1`` component.

    Only the files that the options need are opened. Leaving out multipoles leaves out their rows
    and columns of the curvature matrices, as the published code does at the ends of its range.
    """
    wanted = [checks.choice("spectra", s, ("tt", "te")) for s in checks.words("spectra", spectra)]
    checks.flag("tt_off_diagonal", tt_off_diagonal)
    checks.flag("te_off_diagonal", te_off_diagonal)
    checks.integer("exact_lmax", exact_lmax, 0, TT_LMAX)
    replaced = checks.mapping("replace_tt", replace_tt)
    if "tt" not in wanted and (replaced or exact_lmax):
        raise ValueError("`replace_tt` and `exact_lmax` act on TT, which `spectra` leaves out.")
    ell = _select(lmin, lmax, multipoles)
    parts: list[CmbLikelihood] = []
    if "tt" in wanted and ell.size:
        parts += _temperature(folder, ell, tt_off_diagonal, replaced, exact_lmax)
    if "te" in wanted and (ell := ell[ell <= TE_LMAX]).size:
        data, noise_tt, noise_ee = wmap_files.read_te(folder)[:, ell]
        r = wmap_files.read_te_off_diagonal(folder)[np.ix_(ell, ell)] if te_off_diagonal else None
        parts.append(WmapTE(ell, data, noise_tt, noise_ee, r))
    if not parts:
        raise ValueError("`spectra`, `lmin`, `lmax` and `multipoles` together select no data.")
    return Wmap(parts)


def _select(lmin: int, lmax: int, multipoles: str | Sequence[int]) -> Array:
    last = checks.integer("lmax", lmax, 2, TT_LMAX)
    ell = np.arange(checks.integer("lmin", lmin, 2, last), last + 1)
    if checks.is_list(multipoles):
        listed = [checks.integer("multipoles", value, 2, TT_LMAX) for value in multipoles]
        return ell[np.isin(ell, listed)]
    kind = checks.choice("multipoles", multipoles, ("all", "even", "odd"))
    return ell if kind == "all" else ell[ell % 2 == (kind == "odd")]


def _temperature(
    folder: Path, ell: Array, off_diagonal: bool, replaced: dict[Any, Any], exact_lmax: int
) -> list[CmbLikelihood]:
    data, noise, sky_fraction = wmap_files.read_tt(folder)
    for key, value in replaced.items():
        at = checks.integer("replace_tt", key, 2, TT_LMAX)
        data[at] = checks.number(f"replace_tt.{at}", value, above=0 - noise[at])
    parts: list[CmbLikelihood] = []
    if (low := ell[ell <= exact_lmax]).size:
        if (negative := low[data[low] <= 0]).size:
            raise ValueError(
                f"`exact_lmax` ignores the noise, but the measured TT at l = {negative[0]} is not "
                "positive. Use it only where the signal dominates, below about l = 100."
            )
        parts.append(ExactTemperature(low, data[low], np.zeros(len(low)), 2.0 * low + 1))
    if (high := ell[ell > exact_lmax]).size:
        matrices = None
        if off_diagonal:
            e, r = wmap_files.read_tt_off_diagonal(folder)
            matrices = e[np.ix_(high, high)], r[np.ix_(high, high)]
        parts.append(WmapTT(high, data[high], noise[high], sky_fraction[high], matrices))
    return parts
