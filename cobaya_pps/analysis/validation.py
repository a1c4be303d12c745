"""Scores of a strength: by cross-validation over the multipoles, or by the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from cobaya_pps.analysis.strength import EVIDENCE, GCV, dof_limits, linear_scores
from cobaya_pps.arrays import Array
from cobaya_pps.inference.batch import BatchFit, Fits
from cobaya_pps.inference.laplace import Laplace
from cobaya_pps.inference.newton import minimise
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.posteriors.posterior import Posterior

EVEN_ODD, K_FOLD, LEAVE_ONE_OUT = "even_odd", "k_fold", "leave_one_out"
METHODS = (EVEN_ODD, K_FOLD, LEAVE_ONE_OUT, GCV, EVIDENCE)

Fitter = Callable[[Sequence[CmbLikelihood], float, Array], Fits]
"""From likelihoods, a strength, and one start or one for each, to their fits."""

_MOST_REFITS = 32


@dataclass(frozen=True)
class Score:
    """A chi-squared, so the lower the better.

    Attributes
    ----------
    terms
        Indexed by l, each multipole's share. The evidence has none.
    """

    value: float
    terms: Array | None


class Validator:
    """Scores `posterior` by one of `METHODS`. Each fit starts from the one before.

    Parameters
    ----------
    widths
        Of each parameter's flat prior, for the evidence.
    folds
        For `K_FOLD`. Multipoles are dealt to the folds in turn.
    """

    def __init__(
        self, posterior: Posterior, fit: Fitter, method: str, widths: Array, folds: int = 10
    ) -> None:
        assert posterior.likelihood is not None
        self._posterior, self._fit, self._method, self._widths = posterior, fit, method, widths
        self._data = data = posterior.likelihood
        self._x = posterior.parameters.start[None]
        self._without = cache(lambda ell: data.marginal(np.array(ell)))
        self._folds: list[tuple[int, ...]] = []
        if method in (EVEN_ODD, K_FOLD):
            labels = data.parities if method == EVEN_ODD else np.arange(len(data.ell)) % folds
            self._folds = [tuple(data.ell[labels == i].tolist()) for i in np.unique(labels)]
            if len(self._folds) < 2:
                raise ValueError(f"`{method}` needs both even and odd multipoles.")

    def __call__(self, strength: float) -> Score | None:
        """The score, or None if any fit that it needs does not converge."""
        whole = self._fit([self._data], strength, self._x)
        if not whole.converged[0]:
            return None
        self._x, posterior = whole.y, replace(self._posterior, strength=strength)
        peak = Laplace(posterior, whole.y[0])
        if self._method == EVIDENCE:
            return Score(-2 * peak.ln_evidence(self._widths), None)
        if self._method == GCV:
            factor = (1 - peak.dof / self._data.size) ** -2
            terms = self._conditionals(whole.y[0])
            return Score(factor * float(whole.chi2[0]), factor * terms)
        if self._method == LEAVE_ONE_OUT:
            terms, folds = self._one_step(peak)
        else:
            terms, folds = np.zeros(self._spectra(whole.y[0]).shape[-1]), self._folds
        held_out = self.hold_out(folds, strength, terms)
        return None if held_out is None else Score(held_out, terms)

    def hold_out(
        self, folds: Sequence[tuple[int, ...]], strength: float, terms: Array
    ) -> float | None:
        """The total of `terms`, once those of each fold are from a fit to the other multipoles."""
        if not folds:
            return float(terms.sum())
        rests = [self._without(fold) for fold in folds]
        fits = self._fit(rests, strength, self._x)
        if not fits.converged.all():
            return None
        terms[np.concatenate(folds)] = 0
        total = terms.sum()
        for fold, rest, x in zip(folds, rests, fits.y, strict=True):
            dl, values = self._spectra(x), self._posterior.nuisance(x)
            # A fit to the rest may leave no valid model for these: the worst of predictions.
            if not np.isfinite(whole := self._data.given(values).chi2(dl)):
                return np.inf
            total += whole - rest.given(values).chi2(dl)
            terms[list(fold)] = self._conditionals(x)[list(fold)]
        return float(total)

    def _one_step(self, peak: Laplace) -> tuple[Array, list[tuple[int, ...]]]:
        """Each multipole left out by one Newton step, and those for which that is not enough."""
        growth, leverages = peak.leave_one_out()
        doubt, limit = growth * leverages, 1.0
        # On its bounds a large fit is a hundred times slower, so only the worst cases are repeated.
        if len(peak.x) <= 200 or not peak.held.any():
            limit, highest = 0.1, np.argsort(leverages)[-2:]
            doubt[highest[leverages[highest] > 0.02]] = np.inf
        worst = np.argsort(-doubt)[:_MOST_REFITS]
        terms = self._conditionals(peak.x) + growth
        return terms, [(ell,) for ell in worst[doubt[worst] > limit].tolist()]

    def _conditionals(self, x: Array) -> Array:
        return self._data.given(self._posterior.nuisance(x)).conditionals(self._spectra(x))

    def _spectra(self, x: Array) -> Array:
        dl = self._posterior.spectra(x)
        assert dl is not None
        return dl


def one_by_one(posterior: Posterior) -> Fitter:
    """Fits of any `posterior`, its cosmology included."""

    def fit(likelihoods: Sequence[CmbLikelihood], strength: float, start: Array) -> Fits:
        rows = []
        for likelihood in likelihoods:
            own = replace(posterior, likelihood=likelihood, strength=strength)
            best = minimise(own, start=start[0])
            dl = own.spectra(best.x)
            chi2 = np.inf if dl is None else likelihood.given(own.nuisance(best.x)).chi2(dl)
            rows.append((best.x, chi2, best.converged))
        return Fits(*map(np.array, zip(*rows, strict=True)))

    return fit


def default_strengths(fit: BatchFit, data: CmbLikelihood) -> Array:
    """Half decades, from the smoothest spectrum down to well past any likely optimum."""
    modes, last = fit.modes, 0.0
    for rule in (EVIDENCE, GCV):
        strengths, (scores,), _ = linear_scores(rule, fit, data, 1)
        last = max(last, modes.dof(strengths[np.argmin(scores)]))
    # The last modes are so faint that reaching them would take many decades.
    most = modes.rank - min(0.2 * modes.rank, (modes.rank - last) / 2)
    dof = min(max(1.5 * last, 25), dof_limits(modes, data.size)[1], most)
    high, low = (2 * np.log10(modes.strength_for(x)) for x in (modes.n_free + 0.01, dof))
    ladder = 10 ** (np.arange(np.ceil(high), np.floor(low) - 1, -1) / 2)
    unsmoothed = modes.rank == len(fit.y) and dof == most
    return np.append(ladder, 0) if unsmoothed else ladder
