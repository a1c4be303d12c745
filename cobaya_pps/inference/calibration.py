"""Checking the emulator and the non-linear surrogate at samples of the posterior."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.emulator.runs import Runs
from cobaya_pps.response.emulator.training import EmulatedKernels
from cobaya_pps.response.observed import ObservedKernel

_UNSEEN = 0.03  # A whitened error in the spectra, which moves chi-squared by about twice as much.
_MOST_ALLOWED = 0.03  # In the logarithm of the potential, whatever the data.
_OUTLIER = 3  # Times the tolerance: the most by which an extreme sample's chi-squared may be off.
_AT_ONCE = 32
_FEWEST = 16  # A pilot with fewer samples in the domain says nothing of its tails.
_TYPICAL = 3  # The samples checked beside the extreme ones.

_log = logging.getLogger("emulator")


def with_surrogate_at(posterior: Posterior, samples: Array) -> Posterior:
    """With a surrogate that holds at `samples`."""
    for part in np.array_split(samples, -(-len(samples) // _AT_ONCE)):
        posterior = posterior.refined(part)
    return posterior


def with_unseen_error(posterior: Posterior, samples: Array) -> Posterior:
    """With a surrogate that is allowed the error which its data cannot see, as at `samples`.

    The effect of the whole correction on the data sets the scale.
    """
    if not (surrogate := posterior.response.surrogate):
        return posterior
    inputs, plain = posterior.parameters.split(samples), posterior.with_response(surrogate=None)
    data = posterior.differentiable(samples[0], posterior.linearised(samples[0]))
    coefficients = posterior.spectrum.coefficients(inputs.spectrum)
    kernel = posterior.response.at(inputs.cosmology, inputs.tensors)
    assert isinstance(kernel, ObservedKernel)
    dl = kernel.spectra(coefficients)
    change = dl - plain.response.at(inputs.cosmology, inputs.tensors).spectra(coefficients)
    seen = np.linalg.norm(data.whiten(dl[0], change)) if data else 0
    size = np.linalg.norm(np.abs(kernel.correction(coefficients)).max(axis=1))
    allowed = min(_UNSEEN * size / (seen + 1e-300), _MOST_ALLOWED)
    return posterior.with_response(surrogate=replace(surrogate, allowed=allowed))


def checked_emulator(
    posterior: Posterior,
    kernels: EmulatedKernels,
    samples: Array,
    tolerance: float,
    compute: Callable[[Array], Runs],
) -> EmulatedKernels:
    """`kernels`, if CAMB agrees with them at the most extreme of `samples` and at some others.

    If not, they are fitted again: first with all their own runs, and then with runs along the tails
    that failed, to be tried at other samples. If they still fail, CAMB takes over in those tails.
    `compute` gives its runs.
    """
    samples = np.unique(samples, axis=0)
    samples = samples[kernels.covers(posterior.parameters.split(samples).cosmology)]
    if (count := len(samples)) < _FEWEST:
        return kernels
    cosmologies = posterior.parameters.split(samples).cosmology
    # A row for each tail, the low ones first: the samples from its end inwards.
    signed = np.hstack([cosmologies, -cosmologies]).T
    tails, typical = np.argsort(signed), np.linspace(0, count - 2, _TYPICAL + 2).astype(int)[1:-1]

    def tried(own: EmulatedKernels, *parts: Array) -> tuple[Array, Runs, Array]:
        chosen = np.unique(np.concatenate(parts, axis=None))
        runs = compute(cosmologies[chosen])
        return chosen, runs, _errors(posterior, own, samples[chosen], runs)

    def is_right(errors: Array) -> bool:
        worst = np.abs(errors - np.median(errors)).max()
        _log.info(
            "At %d samples the emulator is off by up to %.2g in chi-squared.", len(errors), worst
        )
        return bool(worst <= _OUTLIER * tolerance)

    chosen, runs, errors = tried(kernels, tails[:, 0], typical)
    if is_right(errors):
        return kernels
    whole = kernels.refitted(runs[:0])  # With its own held-out runs, and all its components.
    if is_right(_errors(posterior, whole, samples[chosen], runs)):
        return whole
    offset = np.median(errors)  # What all samples share does not change the posterior.
    failed = np.isin(tails[:, 0], chosen[np.abs(errors - offset) > _OUTLIER * tolerance])
    ranks = 2 ** np.arange(1, int(np.log2(count)))
    inner, more, inner_errors = tried(kernels, tails[failed][:, ranks], typical + 1)
    better = kernels.refitted(runs.joined(more))
    if is_right(tried(better, tails[:, 1], tails[failed][:, 3 * ranks // 2], typical - 1)[2]):
        return better

    known, errors = np.append(chosen, inner), np.append(errors, inner_errors)
    wrong, ends = (
        known[np.abs(errors - offset) > _OUTLIER * tolerance],
        np.full(len(tails), -np.inf),
    )
    for i in np.flatnonzero(failed):
        are_wrong = np.isin(tails[i, ranks], wrong)
        ends[i] = np.inf if are_wrong.all() else signed[i, tails[i, ranks[np.argmin(are_wrong)]]]
    if (ends <= signed[:, wrong].T).all(axis=1).any():  # It is not only a tail that fails.
        ends[:] = np.inf
    share = 100 * np.mean((ends > signed.T).any(axis=1))
    _log.warning(
        "CAMB will run in place of the emulator for %.0f%% of the posterior, which is slow.", share
    )
    return kernels.within(ends[: len(ends) // 2], -ends[len(ends) // 2 :])


def _errors(posterior: Posterior, kernels: EmulatedKernels, samples: Array, runs: Runs) -> Array:
    """Each sample's error in chi-squared, which is huge if either model is invalid there."""
    errors = np.zeros(len(samples))
    for i, true in enumerate(kernels.kernels_of(runs[runs.succeeded])):
        x = samples[row := np.flatnonzero(runs.succeeded)[i]]
        inputs = posterior.parameters.split(x)
        coefficients = posterior.spectrum.coefficients(inputs.spectrum)
        both = [
            posterior.response.observe(one, inputs.cosmology, inputs.tensors).spectra(coefficients)
            for one in (true, kernels.emulator.at(inputs.cosmology))
        ]
        errors[row] = np.diff(posterior.chi2(np.array(both), posterior.nuisance(x))).item()
    return np.where(runs.succeeded & np.isfinite(errors), errors, 1e30)
