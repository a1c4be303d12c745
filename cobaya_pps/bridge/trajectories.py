"""A Cobaya model as a chain of the No-U-Turn sampler, or the reason why it cannot be one."""

from dataclasses import replace

import numpy as np
from cobaya.model import Model

from cobaya_pps.arrays import Array, dense
from cobaya_pps.bridge import priors
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.bridge.bases.smoothness import WIGGLE, SmoothnessComponent
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.best_fit import camb_theory
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.parameters import ModelParameters, drivers
from cobaya_pps.bridge.posterior import make_posterior, needing_whole_model
from cobaya_pps.inference.hmc.coordinates import Whitening
from cobaya_pps.inference.hmc.sampler import Nuts
from cobaya_pps.inference.newton import Optimum
from cobaya_pps.inference.peaks import find_peak
from cobaya_pps.inference.potential import Potential, Wiggle
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.emulator.training import EmulatedResponse
from cobaya_pps.response.kernel import FixedResponse, Response
from cobaya_pps.response.observed import ObservedResponse, with_kernels

MAX_PARAMETERS = 2500

_ALTERNATIVE = "use `cobaya_pps.MCMC`"
_DRAWS = 30


class Landscape:
    """What trajectories need of `model`.

    Attributes
    ----------
    best, space, potential
        Its penalised fit; the coordinates that this whitens; and -ln of its posterior.

    Raises
    ------
    ValueError
        If the model has no quick gradient.
    """

    def __init__(self, model: Model) -> None:
        self._model, source = model, _differentiable_source(model)
        posterior, wiggle = make_posterior(model, source), _wiggle(model)
        if not (posterior.likelihood or posterior.opaque):
            raise ValueError(f"HMC needs a likelihood of the CMB spectra: {_ALTERNATIVE}.")
        parameters = posterior.parameters
        assert isinstance(parameters, ModelParameters)
        if (count := len(parameters.through_lambdas)) > priors.MAX_DIFFERENCED:
            raise ValueError(
                f"{count} sampled parameters pass through lambdas, and the limit for numerical "
                f"derivatives is {priors.MAX_DIFFERENCED}. Sample the nodes, or {_ALTERNATIVE}."
            )
        self.best: Optimum = find_peak(posterior)
        index = wiggle.index if wiggle else None
        self.space = Whitening.about(posterior, self.best, _guards(model), index)
        quick = replace(
            posterior,
            response=_quick_response(posterior, source, self.best.x),
            priors=posterior.unheld if wiggle else posterior.priors,
        )
        rng = np.random.default_rng(0)
        draws = np.array([self._draw(rng) for _ in range(_DRAWS)])
        self.potential = Potential(quick, self.best.x, draws, wiggle)

    def chain(self, rng: np.random.Generator, start: Array | None = None) -> Nuts:
        """From `start` if it is valid, or else from a draw about the best fit."""
        for size in 0.5 ** np.arange(12):
            for x in [self._draw(rng, size)] if start is None or size < 1 else [start]:
                if self.space.walls.hold(x) and np.isfinite(self.potential(x)[0]):
                    chain = Nuts(self.potential, self._model.logposterior, self.space, x, rng)
                    if np.isfinite(chain.found.logpost):
                        return chain
        raise ValueError(
            "The posterior is zero all about the best fit, so no trajectory can start. Give a "
            f"`ref` at which the model is valid, or {_ALTERNATIVE}."
        )

    def _draw(self, rng: np.random.Generator, size: float = 1.0) -> Array:
        """From the Gaussian about the fit, reflected into the bounds."""
        q = np.zeros(len(self.best.x))
        with np.errstate(all="ignore"):
            return self.space.drift(q, rng.standard_normal(len(q)), self.best.x, size)[2]


def _differentiable_source(model: Model) -> CambTheory:
    if not 0 < model.prior.d() <= MAX_PARAMETERS:
        raise ValueError(
            f"HMC takes 1 to {MAX_PARAMETERS} sampled parameters, not {model.prior.d()}. For more "
            "bins, use `cobaya-pps deconvolve`."
        )
    if names := needing_whole_model(external_likelihoods(model)):
        raise ValueError(
            f"`{names[0]}` needs more of CAMB than either the CMB spectra or the distances, so it "
            f"has no quick gradient. Add it afterwards with Cobaya's `post`, or {_ALTERNATIVE}."
        )
    try:
        source = camb_theory(model)
    except ValueError as error:
        raise ValueError(f"{error} HMC needs that fit: {_ALTERNATIVE}.") from error
    if source.inputs.varying and not isinstance(source.linear, EmulatedResponse):
        raise ValueError(
            f"`{source.inputs.varying[0]}` varies and is not emulated, so each gradient would take "
            "several runs of CAMB. Use `cobaya_pps.FastCl` with `emulate: true` and a `domain` "
            f"over which it passes its check, or {_ALTERNATIVE}."
        )
    return source


def _wiggle(model: Model) -> Wiggle | None:
    for smoothness in find_all(model, SmoothnessComponent):
        if smoothness.sampled and drivers(model, [WIGGLE]):
            if WIGGLE not in model.prior.params:
                raise ValueError(f"`{WIGGLE}` must be sampled itself. Give it a `prior`.")
            return Wiggle(model.prior.params.index(WIGGLE), smoothness.strength_at(1))
    return None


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


def _quick_response(posterior: Posterior, source: CambTheory, x: Array) -> Response:
    """One that never runs CAMB, wherever a trajectory goes."""
    response, cosmology = posterior.response, posterior.parameters.split(x)[1]
    if isinstance(response, ObservedResponse):
        response = response.quick(cosmology)
    if isinstance(source.linear, EmulatedResponse):
        return with_kernels(response, source.linear.table)
    if isinstance(response, ObservedResponse):
        return response
    rows = posterior.likelihood.n_spectra if posterior.likelihood and not posterior.opaque else 3
    return FixedResponse(source.linear.at(cosmology).quick(rows))
