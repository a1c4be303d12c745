"""Handing the emulator its domain and its error measure, once the model is built."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.model import Model
from platformdirs import user_cache_path
from threadpoolctl import threadpool_limits

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.components.base import find_all
from cobaya_pps.components.camb_inputs import CambInputs, camb_name
from cobaya_pps.components.cmb import CmbComponent, foreign_spectra
from cobaya_pps.components.problem import own_problem
from cobaya_pps.components.sampled import drivers, explore, prior_box
from cobaya_pps.inference.accuracy import Chi2Measure
from cobaya_pps.inference.newton import minimise
from cobaya_pps.inference.problem import Problem
from cobaya_pps.likelihoods.base import Joint
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.response.domain import Domain
from cobaya_pps.response.emulator import train
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import Response

CACHE_VARIABLE = "COBAYA_PPS_CACHE"

_SIGMAS = 7  # How far a narrowed domain reaches from the best fit.


def emulate(
    model: Model, options: Any, inputs: CambInputs, exact: ExactResponse, derived: Sequence[str]
) -> Response:
    """The emulator for the `FastCl` component `options`, or `exact` if none is good enough."""
    log = options.log
    with threadpool_limits(1, user_api="blas"):
        problem = _test_problem(model, inputs, exact)
        domain = _first_domain(model, inputs, options.domain)
        while True:
            log.info("Preparing the emulator for %s.", domain.describe())
            measure = Chi2Measure(problem)
            result = train(
                exact, domain, measure, options.tolerance, derived, _cache(options.cache)
            )
            if result.response is not None:
                log.info(
                    "The emulator passed with an error of %.3f in chi-squared "
                    "(%d CAMB runs, %d of them from the cache).",
                    result.error,
                    result.n_runs,
                    result.n_runs - result.n_computed,
                )
                return result.response
            if result.table is None or not find_all(model, CmbComponent):
                break
            fitted = replace(problem, response=result.table)
            smaller = _near_best_fit(model, inputs, fitted).within(domain)
            if smaller.volume > domain.volume / 4:
                break
            log.info("An error of %.2g is too large; narrowing to the best fit.", result.error)
            domain = smaller
    log.warning(
        "No emulator passed its check (error %.2g in chi-squared, `tolerance` %g), so CAMB will "
        "run at every cosmology, which is slow. Narrow `domain` or raise `tolerance`.",
        result.error,
        options.tolerance,
    )
    return exact


def _cache(option: Any) -> Path | None:
    if option is False:
        return None
    folder = option or os.environ.get(CACHE_VARIABLE) or user_cache_path("cobaya_pps")
    return Path(str(folder)).expanduser()


def _first_domain(model: Model, inputs: CambInputs, option: Any) -> Domain:
    names, box = list(model.parameterization.sampled_params()), prior_box(model)
    allowed = [names[i] for i in drivers(model, inputs.varying)]
    given = checks.mapping("domain", option, allowed)
    for name, ends in given.items():
        box[names.index(name)] = checks.interval(f"domain.{name}", ends)
    unlimited = [
        camb_name(name)
        for name in inputs.varying
        if any(names[i] in given for i in drivers(model, [name]))
    ]
    return Domain.around(inputs.coordinates, explore(model, inputs.varying, box), unlimited)


def _near_best_fit(model: Model, inputs: CambInputs, problem: Problem) -> Domain:
    best, parameters = minimise(problem, 1e-2, max_iterations=50), problem.parameters
    reach: Array = _SIGMAS * np.sqrt(np.diag(best.covariance(parameters)))
    ends = np.clip([best.x - reach, best.x + reach], *prior_box(model).T)
    return Domain.around(inputs.coordinates, explore(model, inputs.varying, ends.T), inputs.names)


def _test_problem(model: Model, inputs: CambInputs, exact: ExactResponse) -> Problem:
    """The problem whose chi-squared judges the emulator.

    The errors of another package's CMB likelihood are not known, so an experiment that is limited
    by cosmic variance in temperature stands in for it.
    """
    problem = own_problem(model, inputs, exact)
    parts = [] if problem.likelihood is None else [problem.likelihood]
    if (wanted := foreign_spectra(model)) or not parts:
        dl = problem.spectra(problem.parameters.start)
        if dl is None:
            raise ValueError("The model is not valid at the `ref` point, which the emulator needs.")
        lmax = max(wanted.values(), default=exact.grid.lmax)
        ideal = Experiment(beam_fwhm=0, noise_t=0, noise_e=10, sky_fraction=0.9, lmax=lmax)
        parts.append(ideal.observe(dl, polarised=set(wanted) != {"tt"}))
    return replace(problem, likelihood=Joint(parts))
