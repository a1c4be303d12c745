"""From an input file to the scores of its strengths."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from cobaya_pps import checks
from cobaya_pps.analysis.curve import CrossValidation
from cobaya_pps.analysis.strength import CAPPED_EVIDENCE, EVIDENCE, GCV
from cobaya_pps.analysis.validation import (
    LEAVE_ONE_OUT,
    METHODS,
    Score,
    Validator,
    default_strengths,
    one_by_one,
)
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.best_fit import posterior_of
from cobaya_pps.io import provenance
from cobaya_pps.models import inputs
from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import FiducialModel, fit_fiducial, fixed_params
from cobaya_pps.models.node_model import NodeModel
from cobaya_pps.parallel import blas_threads
from cobaya_pps.response.kernel import NONE
from cobaya_pps.spectrum.coverage import FEATURE_WIDTH, check_strength
from cobaya_pps.workflows.half_chains import chain_scores

CHAINS = "chains"
MAX_STRENGTHS, MAX_FOLDS = 200, 50
_HELD, _LINEAR, _FULL = "held", "linear", "full"
_ROUNDING = 0.02
_DEFAULTS: dict[str, Any] = {
    "method": LEAVE_ONE_OUT,
    "strengths": None,
    "folds": 10,
    "cosmology": {},
    "refit_cosmology": None,
    "positive": None,
    "feature_width": None,
}


class StrengthScan:
    """The ``cv`` block of `info` with `changes`, checked before any work."""

    def __init__(self, info: inputs.Info, changes: Mapping[str, Any]) -> None:
        block = checks.settings("cv", _DEFAULTS, info.get("cv"), changes)
        self.method = checks.choice("method", block["method"], (*METHODS, CHAINS))
        self._folds = checks.integer("folds", block["folds"], 2, MAX_FOLDS)
        self._refit = block["refit_cosmology"]
        if self._refit is not None:
            checks.flag("refit_cosmology", self._refit)
        deconvolve = checks.mapping("deconvolve", info.get("deconvolve"))
        self._as_deconvolve = "deconvolve" in info and deconvolve.get("fit_cosmology") is not False
        sampled = self._refit or self.method == CHAINS
        positive = block["positive"]
        if positive is None:  # Follow the fit for which the strength is wanted.
            positive = sampled or "deconvolve" not in info
        if not checks.flag("positive", positive) and sampled:
            raise ValueError("`positive: false` needs direct fits at a fixed cosmology.")
        params = fixed_params(info, checks.mapping("cosmology", block["cosmology"]))
        widths = (block["feature_width"], deconvolve.get("feature_width"), FEATURE_WIDTH)
        self._width = next(width for width in widths if width is not None)
        self._model = NodeModel({**info, "params": params}, not positive, self._width)
        self._strengths: Array | None = None
        if block["strengths"] is not None:
            listed = checks.sequence("strengths", block["strengths"])
            values = np.unique([checks.number("strengths", x, at_least=0) for x in listed])
            if not 3 <= len(values) <= MAX_STRENGTHS:
                raise ValueError(f"`strengths` needs 3 to {MAX_STRENGTHS} different values.")
            check_strength(values[-1], self._model.spectrum, self._model.penalty)
            self._strengths = values[::-1]

    def run(
        self, chains: str | Path | None, packages_path: str | None, force: bool
    ) -> CrossValidation:
        """Score each strength. Any chains go under the prefix `chains`."""
        with blas_threads(self._model.penalty.size):
            fiducial = fit_fiducial(self._model.info, {}, packages_path)
            route = self._route(fiducial)
            setting = AtCosmology(self._model, fiducial, fiducial.free if route == _LINEAR else [])
            fit = setting.deconvolver.reference
            notes = (
                fiducial.notes(held=route == _HELD)
                if self.method != CHAINS or route == _HELD
                else []
            )
            if setting.free:
                notes.append(
                    "The sampled parameters are fitted too, with the spectra linear in them."
                )
            choice = setting.deconvolver.choose(CAPPED_EVIDENCE, setting.likelihood, 1)
            dof = fit.modes.dof(choice.strengths[0])
            goodness = fiducial.assess(float(choice.fits.chi2[0]), setting.likelihood.size, dof)
            result = partial(
                CrossValidation,
                method=self.method,
                simulated=fiducial.simulated,
                notes=notes,
                ceiling=self._model.ceiling,
                feature_width=float(self._width),
                provenance=provenance.summary(),
                **goodness.goodness(),
            )
            if goodness.misfit:  # The weakest smoothing would win, by mimicking what is wrong.
                return result(strengths=NONE, scores=NONE, errors=None, noise=0.0, dof=NONE)
            strengths = self._strengths
            if strengths is None:
                strengths = default_strengths(fit, setting.likelihood)
            if strengths[-1] == 0 and (self.method == EVIDENCE or fit.modes.rank < len(fit.y)):
                strengths = strengths[:-1]
                if self._strengths is not None:
                    notes.append("Strength 0 is left out: its prior or its fit is not defined.")
            if self.method == CHAINS:
                held = fiducial.held if route == _HELD else {}
                found = chain_scores(self._model, held, strengths, chains, packages_path, force)
                scores, errors, reason = *found, "the chains cannot be reweighted that far"
                noise = 2**0.5 * float(errors[np.isfinite(scores)].max(initial=0))
            else:
                strengths, scores, errors, noise = self._direct(
                    setting, strengths, route == _FULL, packages_path
                )
                reason = "a fit did not converge, or left no valid model"
        if (kept := np.isfinite(scores)).sum() < 2:
            raise ValueError(f"Fewer than two strengths could be scored: {reason}.")
        if not kept.all():
            listed = ", ".join(f"{strength:.2g}" for strength in strengths[~kept][::-1])
            notes.append(f"Left out, as {reason}: {listed}.")
        order = np.flatnonzero(kept)[::-1]
        return result(
            strengths=strengths[order],
            scores=scores[order],
            errors=None if self.method == EVIDENCE else errors[order],
            noise=noise,
            dof=np.array([fit.modes.dof(strength) for strength in strengths[order]]),
        )

    def _route(self, fiducial: FiducialModel) -> str:
        """What becomes of the sampled parameters. Full fits of lensed data would take hours."""
        is_slow = bool(fiducial.source.is_costly or fiducial.posterior.black_boxes)
        if self.method == CHAINS:
            return _FULL if self._refit else _HELD
        if self._refit is None:
            return _LINEAR if is_slow or self._as_deconvolve else _HELD
        return _HELD if not self._refit else _LINEAR if is_slow else _FULL

    def _direct(
        self, setting: AtCosmology, strengths: Array, full: bool, packages_path: str | None
    ) -> tuple[Array, Array, Array, float]:
        """Strengths, scores, their errors, and the difference that may be numerical."""
        if self.method not in (EVIDENCE, GCV) and not len(setting.likelihood.ell):
            raise ValueError(
                f"`method: {self.method}` holds data out, and "
                f"`{setting.fiducial.posterior.black_boxes[0].name}` gives only its total. "
                f"Use `method: {EVIDENCE}` or `{GCV}`."
            )
        if not full:
            fit, widths = setting.deconvolver.reference, np.diff(self._model.bounds)[:, 0]
            validator = Validator(fit.posterior, fit.each, self.method, widths, self._folds)
            return *self._tabulate(validator, strengths, setting.likelihood.ell), _ROUNDING
        with inputs.build_model(self._model.with_strength(0), packages_path, quiet=True) as model:
            posterior = posterior_of(model)
            widths = np.nan_to_num(np.diff(model.prior.bounds())[:, 0], posinf=1)
            validator = Validator(
                posterior, one_by_one(posterior), self.method, widths, self._folds
            )
            # A fit that stops this far from its peak moves the held-out score at first order.
            noise = max(_ROUNDING, 3 * float(np.sqrt(posterior.noise(posterior.parameters.start))))
            return *self._tabulate(validator, strengths, setting.likelihood.ell), noise

    def _tabulate(
        self, validator: Validator, strengths: Array, ell: Array
    ) -> tuple[Array, Array, Array]:
        """Descending strengths, their scores and the errors; NaN where there is none."""
        failed = Score(np.nan, None)
        bar = tqdm(strengths.tolist(), "Strengths", delay=1, mininterval=1)
        found = {strength: validator(strength) or failed for strength in bar}

        def lowest() -> float:
            return min(found, key=lambda strength: np.nan_to_num(found[strength].value, nan=np.inf))

        if self._strengths is None and strengths[-1] < lowest() < strengths[0]:
            for strength in (lowest() * 10 ** (np.array([-2, -1, 1, 2]) / 6)).tolist():
                found[strength] = validator(strength) or failed
        best, rows = found[lowest()].terms, []
        for strength, one in sorted(found.items(), reverse=True):
            differences = (
                np.nan
                if best is None or one.terms is None or not len(ell)
                else (one.terms - best)[ell]
            )
            rows.append((strength, one.value, np.sqrt(len(ell)) * np.std(differences)))
        strengths, scores, errors = np.transpose(rows)
        return strengths, scores, errors
