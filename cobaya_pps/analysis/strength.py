"""Rules that choose the strength of the penalty, for a whole batch of skies at once."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize.elementwise import find_root

from cobaya_pps.arrays import Array
from cobaya_pps.inference.batch import BatchFit, Fits
from cobaya_pps.inference.modes import Modes
from cobaya_pps.likelihoods.base import CmbLikelihood

RULES = CAPPED_EVIDENCE, EVIDENCE, GCV, DISCREPANCY = (
    "capped_evidence",
    "evidence",
    "gcv",
    "discrepancy",
)
"""The first is the highest evidence at or below a ceiling: see `spectrum.coverage`. The last is
S = N, the strength at which chi-squared equals the number of data points."""

_MARGIN = 1e-3  # Degrees of freedom that stand between a finite strength and its limit.
_CHI2_TOLERANCE = 0.01


@dataclass(frozen=True)
class Choice:
    """For each sky, a strength and its fit.

    Attributes
    ----------
    best_chi2
        Where no strength brings chi-squared down to N, the lowest that it came; otherwise NaN.
    """

    strengths: Array
    fits: Fits
    best_chi2: Array


def dof_limits(modes: Modes, n_data: int) -> tuple[float, float]:
    """The degrees of freedom of the smoothest spectrum, and of the roughest that is worth a fit."""
    return modes.n_free + _MARGIN, min(modes.rank - _MARGIN, max(n_data / 3, modes.n_free + 0.5))


def choose(
    rule: str,
    fit: BatchFit,
    skies: CmbLikelihood,
    count: int,
    tolerance: float = 1e-6,
    ceiling: float = np.inf,
) -> Choice:
    """The strength of each of `count` skies by one of `RULES`, and its fit."""
    if rule == DISCREPANCY:
        return match_chi2(fit, skies, count, tolerance)
    highest = ceiling if rule == CAPPED_EVIDENCE else np.inf
    strengths, scores, smoothest = linear_scores(rule, fit, skies, count, highest)
    best = strengths[np.argmin(scores, axis=1)]
    fits = fit(skies, best, tolerance=tolerance)
    fits.converged[~smoothest.converged] = False
    return Choice(best, fits, np.full(count, np.nan))


def linear_scores(
    rule: str, fit: BatchFit, skies: CmbLikelihood, count: int, highest: float = np.inf
) -> tuple[Array, Array, Fits]:
    """Strengths from `highest` or the smoothest down, each sky's scores, and its smoothest fit.

    The score is -2 ln of the evidence, or generalised cross-validation's, up to a constant. With
    the model linearised about the smoothest fit, each mode adds to it on its own.
    """
    modes = fit.modes
    most, least = (modes.strength_for(dof) for dof in dof_limits(modes, skies.size))
    first = np.clip(highest, least, most)
    strengths = np.geomspace(first, least, int(10 * np.log10(first / least)) + 2)
    smoothest, rough = fit(skies, np.full(count, most)), slice(modes.n_free, None)
    # Not the gradient, whose skewed tail at low l would now and then pass for a strong feature.
    squares = (skies.residuals(fit.spectra(smoothest.y)) @ modes.images[:, rough]) ** 2
    ratio = modes.information[rough, None] / (2 * strengths)
    kept = ratio / (1 + ratio)
    if rule != GCV:
        return strengths, np.log1p(ratio).sum(axis=0) - squares @ kept, smoothest
    chi2 = smoothest.chi2[:, None] - squares @ (kept * (2 - kept))
    return strengths, chi2 / (1 - (modes.n_free + kept.sum(axis=0)) / skies.size) ** 2, smoothest


def match_chi2(fit: BatchFit, skies: CmbLikelihood, count: int, tolerance: float = 1e-6) -> Choice:
    """Solve S = N for each of `count` skies. Where it has no solution, take the smoothest fit."""
    least, most = dof_limits(fit.modes, skies.size)
    rungs = [least, *(dof for dof in least + 3 * 1.5 ** np.arange(20) if dof < most), most]
    ladder = np.log([fit.modes.strength_for(dof) for dof in rungs])
    strengths = np.full(count, np.exp(ladder[0]))
    result = fit(skies, strengths, tolerance=tolerance)
    latest = Fits(result.y.copy(), result.chi2.copy(), result.converged.copy())

    def excess(ln_strength: Array, rows: Array) -> Array:
        rows = rows.astype(int)
        fits = fit(skies.select(rows), np.exp(ln_strength), latest.y[rows], tolerance)
        latest.put(rows, fits)
        return np.where(fits.converged, fits.chi2 - skies.size, np.nan)

    # Chi-squared falls with the strength. Step down until it passes N, then close in.
    rung, above = np.zeros(count, dtype=int), np.flatnonzero(result.chi2 > skies.size)
    for index in range(1, len(ladder)):
        if above.size:
            found = excess(np.full(len(above), ladder[index]), above)
            rung[above[found <= 0]], above = index, above[found > 0]
    best_chi2 = np.full(count, np.nan)
    best_chi2[above] = latest.chi2[above]
    if (rows := np.flatnonzero(rung)).size:
        ends, limits = (ladder[rung[rows]], ladder[rung[rows] - 1]), {"xatol": 1e-6}
        root = find_root(excess, ends, args=(rows,), tolerances=limits | {"fatol": _CHI2_TOLERANCE})
        rows, found = rows[root.success], root.x[root.success]
        latest.converged[rung > 0] = False
        if rows.size:
            excess(found, rows)
            strengths[rows] = np.exp(found)
            result.put(rows, Fits(latest.y[rows], latest.chi2[rows], latest.converged[rows]))
    return Choice(strengths, Fits(result.y, result.chi2, latest.converged), best_chi2)
