"""Models compared at their best fits."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.model import Model

from cobaya_pps.analysis.goodness import Goodness
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.best_fit import FitResult, fit_with_posterior
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.inference.laplace import Laplace
from cobaya_pps.io import provenance
from cobaya_pps.models import inputs
from cobaya_pps.parallel import blas_threads

MAX_MODELS = 20
_NOT_DATA = ("input_params", "output_params", "speed", "path", "stop_at_error")
_MOST_BEYOND_BOUNDS = 0.1


@dataclass(frozen=True, eq=False)
class Compared(Goodness):
    """One model at its best fit, with its `Goodness` of fit.

    Attributes
    ----------
    dof
        `n_params`, less what a penalty takes over. It is the p of AIC = chi2 + 2p and of
        BIC = chi2 + p ln `n_data`.
    bic
        None if another package's likelihood has data that cannot be counted.
    ln_evidence
        By Laplace's method, up to a constant that the data fix; None where `note` says why not.
    """

    name: str
    n_params: int
    dof: float
    aic: float
    bic: float | None
    ln_evidence: float | None
    note: str


@dataclass(frozen=True)
class Comparison:
    """Several models of the same data."""

    models: list[Compared]
    simulated: bool
    provenance: dict[str, Any]

    @property
    def warnings(self) -> list[str]:
        """Those of each model, under its name."""
        return [f"{one.name}: {warning}" for one in self.models for warning in one.warnings]

    def summary(self) -> dict[str, Any]:
        """The numbers, in types that JSON takes, led by those of the model that fits best."""
        best = min(self.models, key=lambda one: one.chi2)
        return best.goodness() | {"warnings": self.warnings} | asdict(self)


def compare_models(sources: Sequence[inputs.Input], packages_path: str | None) -> Comparison:
    """Fit each of `sources`, which must hold the same data."""
    if not 1 <= len(sources) <= MAX_MODELS:
        raise ValueError(f"A comparison takes 1 to {MAX_MODELS} models, not {len(sources)}.")
    infos, rows, first = [inputs.load(source) for source in sources], [], None
    for number, (source, info) in enumerate(zip(sources, infos, strict=True), start=1):
        is_file = isinstance(source, str | os.PathLike) and "\n" not in str(source)
        name = Path(str(source)).stem if is_file else f"model {number}"
        with inputs.build_model(info, packages_path) as model:
            if not _are_same(data := _data(model), first := first or data):
                raise ValueError(
                    f"`{name}` has other data or likelihood options than the first model, so their "
                    "chi-squareds cannot be compared."
                )
            if any(part.sampled for part in find_all(model, Smoothness)):
                raise ValueError(f"`{name}` samples its strength. Give a number, as `cv` finds.")
            best, posterior = fit_with_posterior(model)
            with blas_threads(len(best.sampled)):
                peak = Laplace(posterior, np.array([best.params[p] for p in best.sampled]))
                rows.append(_row(name, best, model, peak))
    if all(row.misfit for row in rows):
        rows = [replace(row, ln_evidence=None, note="No evidence: no model fits.") for row in rows]
    return Comparison(rows, best.simulated, provenance.summary())


def _data(model: Model) -> tuple[Any, list[Array]]:
    """What two models must share: each likelihood's options, and the data of this package's."""
    parts = sorted(find_all(model, CmbComponent), key=lambda part: part.get_version()["options"])
    values = [
        one.data
        for core in (part.core for part in parts)
        for one in core.measurements(np.ones((max(core.n_spectra, 3), core.lmax + 1)))
    ]
    ours = CmbComponent | Smoothness
    others = {
        name: {k: v for k, v in options.items() if k not in _NOT_DATA and not callable(v)}
        for name, options in model.info()["likelihood"].items()
        if not isinstance(model.likelihood[name], ours)
    }
    return ([part.get_version()["options"] for part in parts], others), values


def _are_same(one: tuple[Any, list[Array]], other: tuple[Any, list[Array]]) -> bool:
    """Of two results of `_data`. CAMB does not repeat a simulated sky to the last digit."""
    return one[0] == other[0] and all(
        a.shape == b.shape and np.allclose(a, b, 0, 1e-6 * np.abs(b).max())
        for a, b in zip(one[1], other[1], strict=True)
    )


def _row(name: str, best: FitResult, model: Model, peak: Laplace) -> Compared:
    posterior, count = peak.posterior, len(peak.x)
    dof = peak.free_parameters() if posterior.strength else float(count)
    chi2, n_data = best.chi2, best.n_data
    parameters = posterior.parameters
    flat = {name for i, name in enumerate(parameters.names) if i not in parameters.densities}
    obstacle = _obstacle(model, peak, flat)
    return Compared(
        name=name,
        **best.goodness(),
        n_params=count,
        dof=dof,
        aic=chi2 + 2 * dof,
        bic=None if n_data is None else chi2 + dof * float(np.log(n_data)),
        ln_evidence=None if obstacle else peak.ln_evidence(parameters.widths),
        note=f"No evidence: {obstacle}." if obstacle else "",
    )


def _obstacle(model: Model, peak: Laplace, flat: set[str]) -> str | None:
    """Why Laplace's method does not hold, if it does not."""
    parameters, beyond = peak.posterior.parameters, peak.beyond_bounds()
    if model.prior.external:
        return "the `prior` block is not normalised"
    if len(parameters.scanned):
        return f"the posterior has many peaks in `{parameters.names[parameters.scanned[0]]}`"
    if peak.posterior.strength and not flat >= set(spectrum_theory(model).own_inputs):
        return "the penalty is normalised only for nodes that all have flat priors"
    if beyond.max() > _MOST_BEYOND_BOUNDS:
        return f"the bounds of `{parameters.names[int(beyond.argmax())]}` cut into its posterior"
    return None
