"""Handing the emulator its domain and its error measure, once the model is built."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.model import Model
from threadpoolctl import threadpool_limits

from cobaya_pps import checks
from cobaya_pps.arrays import TT, Array
from cobaya_pps.bridge.boltzmann.arguments import CambInputs
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.internals import current_run
from cobaya_pps.bridge.parameters import drivers, explore, input_values, prior_box
from cobaya_pps.bridge.posterior import make_posterior, needing_whole_model
from cobaya_pps.bridge.run.ranks import on_all_ranks
from cobaya_pps.inference.accuracy import Chi2Measure
from cobaya_pps.inference.approach import approach
from cobaya_pps.inference.newton import Optimum, minimise
from cobaya_pps.likelihoods.base import Joint
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.emulator.comoving import (
    SPACINGS,
    ComovingBasis,
    ComovingKernel,
    needs_comoving_basis,
)
from cobaya_pps.response.emulator.domain import Domain
from cobaya_pps.response.emulator.training import (
    EmulatedKernels,
    Training,
    affordable_sizes,
    train,
)
from cobaya_pps.response.kernel import LocalKernels

_SIGMAS = 7  # How far a narrowed domain reaches from the best fit.
_LEAST_FOR_TAU = 0.22  # Of its spread: under the usual prior, a standard deviation of 0.019.

_LEAST_ROWS = 60  # For fewer samples, training would take more runs of CAMB than they do.
_log = logging.getLogger("emulator")


def emulate(model: Model, options: Any, source: CambTheory, derived: Sequence[str]) -> CambTheory:
    """`source` with the emulator that the `FastCl` component `options` asks for, if one passes."""
    run = current_run()
    rows = run.samples(model.prior.params) if run and run.is_post else None
    training = partial(_trained, model, options, source, derived)
    if rows is not None:
        rows = np.concatenate(mpi.allgather(rows))
        training = partial(_trained_for_post, model, options, source, derived, rows)
    with threadpool_limits(1, user_api="blas"):
        # Only within Cobaya's own commands is every rank sure to be building this same model.
        response, centre = on_all_ranks(training) if mpi.process_state else training()
    if response is None:
        return source
    first = source.first
    if centre is not None or rows is not None:
        first = response.emulator.polynomials.domain.cosmologies(np.zeros(len(response.names)))
    return replace(source.with_kernels(response), centre=centre, first=first)


def _trained(
    model: Model, options: Any, source: CambTheory, derived: Sequence[str]
) -> tuple[EmulatedKernels | None, Array | None]:
    """The emulator, and the best fit if it covers only the posterior about that."""
    log, inputs, tolerance = options.log, source.inputs, options.tolerance
    posterior = _uncorrected(model, source)
    has_data, best = posterior.has_data, None
    box, given = _given_box(model, inputs, options.domain)
    if source.is_costly and has_data:
        # No emulator could follow lensed data across the usual priors, so none is tried.
        log.info("Finding the best fit, about which to emulate.")
        best = approach(posterior, enough=4)
    judged = _with_stand_in(model, source, posterior)
    start = best.x if best else posterior.parameters.start
    comoving, lost = _comoving_basis(
        source, Chi2Measure(judged, best), posterior, start, tolerance / 2
    )
    domain, error = _domain(model, inputs, box, given), lost
    if best:
        reach = np.where(given[:, None], box, _reach(model, posterior, best))
        domain = _domain(model, inputs, reach, np.ones_like(given)).rounded()
    while lost < 0.9 * tolerance:
        log.info("Preparing the emulator for %s.", domain.describe())
        measure, left = Chi2Measure(judged, best), math.sqrt(tolerance**2 - lost**2)
        result = train(source.exact, domain, measure, left, derived, source.cache, comoving)
        error = math.hypot(result.error, lost)
        if result.response is not None:
            _announce(log, result, error)
            return result.response, best.x if best else None
        if result.emulator is None or not has_data:
            break
        fitted = posterior.with_response(kernels=result.emulator)
        near = _reach(model, fitted, minimise(fitted, 1e-2, max_iterations=50))
        smaller = _domain(model, inputs, near, np.ones_like(given)).within(domain)
        if smaller.volume > domain.volume / 4:
            break
        log.info("An error of %.2g is too large; narrowing to the best fit.", error)
        domain = smaller
    log.warning(
        "No emulator passed its check (error %.2g in chi-squared, `tolerance` %g), so CAMB will "
        "run at every cosmology, which is slow. Narrow `domain` or raise `tolerance`.",
        error,
        tolerance,
    )
    return None, None


def _trained_for_post(
    model: Model, options: Any, source: CambTheory, derived: Sequence[str], rows: Array
) -> tuple[EmulatedKernels | None, Array | None]:
    """The emulator for the samples `rows` of a chain.

    The model has only the likelihoods that are added, so a fit of it would say nothing of those.
    """
    if len(rows) < _LEAST_ROWS:
        return None, None
    posterior = _uncorrected(model, source)
    start = rows[len(rows) // 2]
    posterior = replace(posterior, parameters=posterior.parameters.starting_at(start))
    judged, tolerance = _with_stand_in(model, source, posterior), options.tolerance
    comoving, lost = _comoving_basis(
        source, Chi2Measure(judged, rows), posterior, start, tolerance / 2
    )
    cosmologies = np.array([input_values(model, source.inputs.varying, x) for x in rows])
    domain = Domain.around(source.inputs.coordinates, cosmologies, source.inputs.names)
    left = math.sqrt(max(tolerance**2 - lost**2, 0))
    measure = Chi2Measure(judged, rows)
    result = train(source.exact, domain, measure, left, derived, source.cache, comoving)
    if result.response is None:
        options.log.warning("No emulator passed its check, so CAMB will run for every sample.")
    else:
        _announce(options.log, result, math.hypot(result.error, lost))
    return result.response, None


def _uncorrected(model: Model, source: CambTheory) -> Posterior:
    """What judges an emulator, on whose error the non-linear correction has no bearing."""
    plain = replace(source.for_fits(), first=None)
    return make_posterior(model, plain, whole=False).with_strength_held()


def _announce(log: logging.Logger, result: Training, error: float) -> None:
    log.info(
        "The emulator passed with an error of %.3f in chi-squared "
        "(%d CAMB runs, %d of them from the cache).",
        error,
        result.n_runs,
        result.n_runs - result.n_computed,
    )


def _comoving_basis(
    source: CambTheory, measure: Chi2Measure, posterior: Posterior, x: Array, allowed: float
) -> tuple[ComovingBasis | None, float]:
    """If one is needed, the coarsest whose error at `x` is `allowed`, or the finest; that error."""
    if not needs_comoving_basis(exact := source.exact):
        return None, 0.0
    cosmology = posterior.parameters.split(x).cosmology
    run = exact.transfers(exact.camb_args(cosmology))
    true = run.kernel(exact.basis)
    measure.draw(LocalKernels(true, exact.names))
    for spacing in SPACINGS:
        comoving = ComovingBasis(exact, spacing)
        affordable_sizes(comoving.exact)
        inner = run.on(comoving.exact.grid).kernel(comoving.exact.basis)
        error = measure.between([ComovingKernel(comoving, inner)], [true])
        _log.debug("A comoving basis of %s has the error %.3f.", inner.matrix.shape, error)
        if error <= allowed:
            break
    return comoving, error


def _given_box(model: Model, inputs: CambInputs, option: Any) -> tuple[Array, Array]:
    """The priors' ranges with those of the option ``domain`` put in, and which those are."""
    names, box = list(model.parameterization.sampled_params()), prior_box(model)
    given = checks.mapping("domain", option, [names[i] for i in drivers(model, inputs.varying)])
    for name, ends in given.items():
        box[names.index(name)] = checks.interval(f"domain.{name}", ends)
    return box, np.isin(names, list(given))


def _domain(model: Model, inputs: CambInputs, box: Array, meant: Array) -> Domain:
    """For a `box` of the sampled parameters. Only a range that is not `meant` may be cut."""
    unlimited = [
        inputs.camb_name(name) for name in inputs.varying if meant[drivers(model, [name])].any()
    ]
    return Domain.around(inputs.coordinates, explore(model, inputs.varying, box), unlimited)


def _reach(model: Model, posterior: Posterior, best: Optimum) -> Array:
    sd, own = (
        np.sqrt(np.diag(best.covariance(posterior.parameters))),
        drivers(model, ["tau", "zrei"]),
    )
    # Less power at low k makes room for a larger tau, so its tail is far longer than a Gaussian's.
    sd[own] = np.maximum(sd[own], _LEAST_FOR_TAU * posterior.parameters.spread[own])
    reach = _SIGMAS * sd
    return np.clip([best.x - reach, best.x + reach], *prior_box(model).T).T


def _with_stand_in(model: Model, source: CambTheory, posterior: Posterior) -> Posterior:
    """The posterior whose chi-squared judges the emulator.

    The errors of a likelihood that only the whole model can evaluate are not known, so an
    experiment that is limited by cosmic variance in temperature stands in for it.
    """
    others = external_likelihoods(model)
    reads = [
        other.reads for other in others if other.name in needing_whole_model(others) and other.reads
    ]
    if not reads and posterior.has_data:
        return posterior
    if (dl := posterior.spectra(posterior.parameters.start)) is None:
        raise ValueError("The model is not valid at the `ref` point, which the emulator needs.")
    lmax = max((max(one.values()) for one in reads), default=source.exact.shape[1] - 1)
    ideal = Experiment(beam_fwhm=0, noise_t=0, noise_e=10, sky_fraction=0.9, lmax=lmax)
    sky = ideal.observe(dl[:3], polarised=not reads or any(set(one) != {TT} for one in reads))
    return replace(posterior, likelihood=Joint([*filter(None, [posterior.likelihood]), sky]))
