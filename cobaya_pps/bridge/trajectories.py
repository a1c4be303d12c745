"""A Cobaya model as a target for trajectories, or the reason why it cannot be one."""

from dataclasses import replace

import numpy as np
from cobaya.model import Model

from cobaya_pps.arrays import Array, dense
from cobaya_pps.bridge import priors
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.bridge.bases.smoothness import WIGGLE
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.parameters import ModelParameters, drivers
from cobaya_pps.bridge.posterior import make_posterior
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.peaks import find_peak
from cobaya_pps.posteriors.posterior import Posterior

MAX_PARAMETERS = 2500
ALTERNATIVE = "use `cobaya_pps.MCMC`"


def smooth_posterior(model: Model, source: CambTheory) -> Posterior:
    """That of `model` by its emulator and surrogate alone, so that no point runs CAMB.

    Raises
    ------
    ValueError
        If it has no quick gradient.
    """
    if not 0 < model.prior.d() <= MAX_PARAMETERS:
        raise ValueError(
            f"HMC takes 1 to {MAX_PARAMETERS} sampled parameters, not {model.prior.d()}. For more "
            "bins, use `cobaya-pps deconvolve`."
        )
    if source.inputs.varying and not source.emulated:
        raise ValueError(
            f"`{source.inputs.varying[0]}` varies and is not emulated, so each gradient would take "
            "several runs of CAMB. Use `cobaya_pps.FastCl` with `emulate: true` and a `domain` "
            f"over which it passes its check, or {ALTERNATIVE}."
        )
    posterior = make_posterior(model, source, whole=False)
    if not posterior.has_data:
        raise ValueError(f"HMC needs a likelihood of the CMB spectra: {ALTERNATIVE}.")
    assert isinstance(posterior.parameters, ModelParameters)
    if (count := len(posterior.parameters.through_lambdas)) > priors.MAX_DIFFERENCED:
        raise ValueError(
            f"{count} sampled parameters pass through lambdas, and the limit for numerical "
            f"derivatives is {priors.MAX_DIFFERENCED}. Sample the nodes, or {ALTERNATIVE}."
        )
    kernels = source.emulated.emulator if source.emulated else source.base.kernels
    return posterior.with_response(kernels=kernels, is_smooth=True)


def whitened(model: Model, posterior: Posterior) -> tuple[Posterior, Whitening]:
    """`posterior`, starting at its penalised best fit; and the coordinates that this whitens."""
    wiggle = None
    if posterior.parameters.sizes.wiggle and drivers(model, [WIGGLE]):
        if WIGGLE not in model.prior.params:
            raise ValueError(f"`{WIGGLE}` must be sampled itself. Give it a `prior`.")
        wiggle = model.prior.params.index(WIGGLE)
    best = find_peak(held := posterior.with_strength_held())
    space = Whitening.about(held, best, _guards(model), wiggle, _loose(model, posterior))
    return replace(posterior, parameters=posterior.parameters.starting_at(best.x)), space


def _guards(model: Model) -> Array:
    """Rows that give P at many k, if it is linear in sampled nodes and so could be negative."""
    theory, names = spectrum_theory(model), model.prior.params
    if not (
        isinstance(theory, NodeTheory)
        and not theory.nodes.scale.logarithmic
        and set(theory.own_inputs) <= set(names)
    ):
        return np.empty((0, len(names)))
    curve, own = theory.nodes.curve, [names.index(name) for name in theory.own_inputs]
    if curve.has_corners:  # Bins are positive if their nodes are, which most bounds ensure.
        values = np.eye(len(own))[model.prior.bounds()[own, 0] < 0]
    else:
        ln_k = np.linspace(curve.edges[:-1], curve.edges[1:], 13 if len(own) <= 60 else 3)
        values = dense(curve.matrix(np.unique(ln_k)))
    rows = np.zeros((len(values), len(names)))
    rows[:, own] = values
    return rows


def _loose(model: Model, posterior: Posterior) -> Array:
    """The indices of the sampled nodes, if they are of ln P and have no penalty."""
    theory, names = spectrum_theory(model), model.prior.params
    is_loose = isinstance(theory, NodeTheory) and theory.nodes.scale.logarithmic
    own = theory.own_inputs if is_loose and not posterior.strength else []
    return np.array([names.index(name) for name in own if name in names], dtype=int)
