"""The penalised best fit of a Cobaya model."""

from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.theories.camb.camb import CambTransfers

from cobaya_pps.analysis.goodness import Goodness, assess
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.cmb import has_mock_data
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.boltzmann.arguments import CambInputs
from cobaya_pps.bridge.boltzmann.helper import CosmologyHelper
from cobaya_pps.bridge.boltzmann.theory import (
    SPECTRA_PRODUCTS,
    CambTheory,
    Requirements,
    cache_folder,
)
from cobaya_pps.bridge.data_sets import data_sets
from cobaya_pps.bridge.posterior import make_posterior
from cobaya_pps.inference.newton import Optimum
from cobaya_pps.inference.peaks import find_peak
from cobaya_pps.io import provenance
from cobaya_pps.parallel import blas_threads
from cobaya_pps.posteriors.posterior import Posterior

# Settings of stock camb that concern its own handling of P(k), and not the transfer functions.
_NOT_FOR_KERNEL = (
    "initial_power_model",
    "lSampleBoost",
    "Accuracy.lSampleBoost",
    "redshifts",
    "kmax",
    "k_per_logint",
)


@dataclass(frozen=True, eq=False)
class FitResult(Goodness):
    """The peak of the posterior, with its `Goodness` of fit.

    Attributes
    ----------
    params
        The sampled parameters, followed by the derived ones.
    sampled
        The names of the rows of `covariance`.
    covariance
        The Gaussian approximation at the peak, with each flat prior counted as a Gaussian of the
        same variance. It serves as a proposal; a chain gives the true errors.
    penalty
        The strength times the roughness.
    at_bound
        The parameters whose best value is a limit of their prior.
    provenance
        The versions, files and functions that it was made from.
    """

    params: dict[str, float]
    sampled: list[str]
    covariance: Array
    penalty: float
    at_bound: list[str]
    iterations: int
    simulated: bool
    provenance: dict[str, Any]

    @property
    def sd(self) -> dict[str, float]:
        return dict(zip(self.sampled, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    def summary(self) -> dict[str, Any]:
        """All but the covariance, in types that JSON takes."""
        plain = {k: v for k, v in vars(self).items() if k not in ("covariance", "sampled")}
        return {**plain, "sd": self.sd}


class NotConverged(ValueError):
    """A fit stopped short of its peak, at `best`."""

    def __init__(self, message: str, best: FitResult) -> None:
        super().__init__(message)
        self.best = best


def fit_model(model: Model) -> FitResult:
    """As `fit`, for a model that is built already."""
    return fit_with_posterior(model)[0]


def fit_with_posterior(model: Model) -> tuple[FitResult, Posterior]:
    """As `fit_model`, and the posterior that was solved."""
    if not model.prior.d():
        raise ValueError("The model has no sampled parameter to fit.")
    with blas_threads(model.prior.d()):
        source = camb_theory(model).for_fits()
        posterior = make_posterior(model, source).with_strength_held()
        best, parameters = find_peak(posterior, source.is_costly), posterior.parameters
        covariance = best.covariance(parameters)
    # Not cached: the sources that `camb` keeps for lensing do not survive the runs of the fit.
    point = model.logposterior(best.x, as_dict=True, cached=False)
    if not np.isfinite(point["logpost"]):
        raise ValueError("The model gives a zero posterior at the best fit that was found.")
    data = data_sets(model, {name: -2 * value for name, value in point["loglikes"].items()})
    fitted = float(np.sum((best.curvature.data @ covariance) * best.curvature.data))
    values = {**dict(zip(parameters.names, best.x, strict=True)), **point["derived"]}
    result = FitResult(
        params={name: float(value) for name, value in values.items()},
        sampled=list(parameters.names),
        covariance=covariance,
        penalty=float(posterior.penalty_at(best.x)),
        at_bound=list(compress(parameters.names, parameters.at_bound(best.x))),
        iterations=best.iterations,
        simulated=has_mock_data(model),
        provenance=provenance.summary(),
        **assess(data, fitted).goodness(),
    )
    if not best.converged:
        raise NotConverged(" ".join([*result.warnings * result.misfit, failure(best)]), result)
    return result, posterior


def failure(best: Optimum) -> str:
    """What to say of a fit that has not converged."""
    return (
        f"The fit did not converge: after {best.iterations} steps chi-squared could still fall "
        f"by {best.remaining:.2g}. Give a `ref` nearer the peak, or smooth the spectrum more."
    )


def posterior_of(model: Model) -> Posterior:
    """The posterior of `model`, whether `FastCl` or stock ``camb`` computes its spectra."""
    return make_posterior(model, camb_theory(model))


def camb_theory(model: Model) -> CambTheory:
    """What CAMB is given in `model`, and the response that follows."""
    for cosmology in find_all(model, CosmologyHelper):
        if cosmology.source is not None:
            return cosmology.source
    for transfers in find_all(model, CambTransfers):
        camb, wanted = transfers.cobaya_camb, Requirements()
        for product in set(camb.requested()) & set(SPECTRA_PRODUCTS):
            wanted.add(product, camb.requested()[product])
        skipped = _NOT_FOR_KERNEL + ("lens_potential_accuracy",) * (not wanted.lensed)
        settings = {k: v for k, v in camb.extra_args.items() if k not in skipped}
        of_hmcode = {k: v for k, v in camb.nonlin_args.items() if v is not None}
        names = [*transfers.input_params, *camb.input_params]
        given = CambInputs.of(model, names, settings | of_hmcode)
        if transfers.requires or getattr(camb, "use_non_linear_ratio", False):
            raise ValueError(
                "The fit cannot handle a `camb` that takes inputs from another theory."
            )
        if limitation := given.limitation():
            raise ValueError(f"The fit cannot handle {limitation}.")
        if wanted.lmax:
            return CambTheory.of(model, given, wanted, cache_folder())
    raise ValueError("The fit needs a likelihood of the CMB spectra.")
