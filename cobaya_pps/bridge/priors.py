"""The parts of a posterior that only Cobaya can evaluate, differentiated numerically."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cobaya.model import Model
from cobaya.theories.camb import CAMB

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.parameters import drivers
from cobaya_pps.posteriors.parameters import Parameters
from cobaya_pps.posteriors.terms import Term

MAX_DIFFERENCED = 60


def prior_terms(model: Model, parameters: Parameters) -> list[Term]:
    """The ``prior`` block."""
    terms = []
    for name, prior in model.prior.external.items():
        indices = _limited(f"The prior `{name}`", drivers(model, prior.params))
        terms.append(Term(partial(_external, model, prior), indices, parameters))
    return terms


def background_terms(
    name: str, chi2: Callable[[Array], float], indices: list[int], parameters: Parameters
) -> list[Term]:
    """The likelihood `name`, whose `chi2` needs no more of CAMB than its background."""
    indices = _limited(f"The likelihood `{name}`", indices)
    return [Term(chi2, indices, parameters, step=0.01, noise=2e-3)] if indices else []


def likelihood_terms(model: Model, parameters: Parameters, names: list[str]) -> list[Term]:
    """The likelihoods called `names`, as one term."""
    others = [model.likelihood[name] for name in names]
    indices = [
        i
        for i, affected in enumerate(model.sampled_dependence.values())
        if any(likelihood in affected for likelihood in others)
    ]
    if not indices:
        return []

    # The sources that `camb` keeps for non-linear lensing do not survive the fit's own runs.
    cached = not any(camb.non_linear_sources for camb in find_all(model, CAMB))

    def chi2(x: Array) -> float:
        values = model.loglikes(x, as_dict=True, cached=cached)[0]
        return float(-2 * sum(values[name] for name in names))

    # These may read CAMB's output, whose noise needs wide steps.
    indices = _limited(f"The likelihood `{names[0]}`", indices)
    return [Term(chi2, indices, parameters, step=0.01, noise=0.02)]


def _external(model: Model, prior: Any, x: Array) -> float:
    values = model.parameterization.to_input(x)
    return float(-2 * prior.logp(**{name: values[name] for name in prior.params}))


def _limited(what: str, indices: list[int]) -> list[int]:
    if len(indices) > MAX_DIFFERENCED:
        raise ValueError(
            f"{what} depends on {len(indices)} sampled parameters, and the limit for numerical "
            f"derivatives is {MAX_DIFFERENCED}."
        )
    return indices
