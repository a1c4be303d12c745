"""Pilot chains with a fixed seed, at whose samples a model's approximations are checked.

So the posterior follows from the input alone, whichever sampler then runs and with whatever seed.
"""

from dataclasses import replace
from functools import partial

from cobaya import mpi
from cobaya.model import Model

from cobaya_pps.arrays import Array
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.posterior import make_posterior, needing_whole_model
from cobaya_pps.bridge.run.ranks import on_all_ranks
from cobaya_pps.bridge.trajectories import smooth_posterior, whitened
from cobaya_pps.inference.calibration import checked_emulator, with_surrogate_at, with_unseen_error
from cobaya_pps.inference.hmc.tuning import Tuning
from cobaya_pps.inference.hmc.warm_up import Pilot, first_draws, untuned, warm_up
from cobaya_pps.parallel import blas_threads
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.emulator.runs import kept_runs
from cobaya_pps.response.observed import Response

_MOST_ROWS = 1000
_MOST_TRAJECTORIES, _MOST_STEPS = 100, 2000  # Some seconds, however hard the posterior.


def calibrated(
    model: Model,
    source: CambTheory,
    tolerance: float,
    stored: Tuning | None = None,
) -> tuple[CambTheory, Pilot]:
    """`source` once it is checked, and the pilot, which is new unless its tuning is `stored`."""

    def refined(posterior: Posterior, draws: Array) -> Posterior:
        # The posterior lacks a likelihood that needs the whole model, so it cannot speak for that.
        if not needing_whole_model(external_likelihoods(model)):
            posterior = with_unseen_error(posterior, draws)
        return with_surrogate_at(posterior, draws)

    def program() -> tuple[Response, Pilot]:
        posterior = smooth_posterior(model, source)
        if stored:
            posterior, pilot = refined(posterior, stored.draws), Pilot(stored)
        else:
            posterior, space = whitened(model, posterior)
            posterior = refined(posterior, draws := first_draws(posterior, space))
            pilot = warm_up(
                posterior, untuned(posterior, space, draws), _MOST_TRAJECTORIES, _MOST_STEPS
            )
            pilot = replace(pilot, tuning=replace(pilot.tuning, checked=pilot.tuning.samples))
        return checked_at(pilot.tuning.checked, posterior, source, tolerance), pilot

    with blas_threads(model.prior.d()):
        # Only within Cobaya's own commands is every rank sure to be building this same model.
        response, pilot = on_all_ranks(program) if mpi.process_state else program()
    return replace(source, base=response), pilot


def for_stored_rows(model: Model, source: CambTheory, rows: Array) -> CambTheory:
    """For ``post``: `source` with a surrogate that holds at most of a chain's `rows`."""
    if not source.is_nonlinear or (source.inputs.varying and not source.emulated):
        return source
    posterior, rows = (
        make_posterior(model, source, whole=False),
        rows[:: 1 + len(rows) // _MOST_ROWS],
    )
    rows = rows[source.base.kernels.covers(posterior.parameters.split(rows).cosmology)]
    return (
        replace(source, base=with_surrogate_at(posterior, rows).response) if len(rows) else source
    )


def checked_at(
    samples: Array, posterior: Posterior, source: CambTheory, tolerance: float
) -> Response:
    """The response of `source`, made right at `samples` of its smooth `posterior`."""
    posterior, kernels = with_surrogate_at(posterior, samples), source.base.kernels
    if emulated := source.emulated:
        exact = emulated.comoving.exact if emulated.comoving else emulated.exact
        compute = partial(kept_runs, exact, source.cache)
        kernels = checked_emulator(posterior, emulated, samples, tolerance, compute)
    return replace(posterior.response, kernels=kernels, is_smooth=False)
