"""A Cobaya model as a `Posterior`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cobaya.model import Model

from cobaya_pps.bridge import priors
from cobaya_pps.bridge.adapters import as_bands, as_black_box
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.smoothness import WIGGLE, SmoothnessComponent
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.provided import LENSED
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import ExternalLikelihood, external_likelihoods
from cobaya_pps.bridge.parameters import ModelParameters, drivers, input_values
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.emulator.training import EmulatedResponse


def make_posterior(model: Model, source: CambTheory, whole: bool = True) -> Posterior:
    """The posterior of `model`.

    Unless `whole`, it leaves out those `needing_whole_model`, and so never runs the model.
    """
    theory, inputs = spectrum_theory(model), source.inputs
    spectrum, others = theory.spectrum(model), external_likelihoods(model)
    own, of_spectra = _in_kind(model, source, others, whole)
    nuisance = [name for part in own for name in part.nuisance]
    nuisance = list(dict.fromkeys([*nuisance, *(p for other in of_spectra for p in other.params)]))
    if len(nuisance) > source.exact.shape[1]:
        raise ValueError(f"A fit takes at most lmax + 1 nuisance parameters, not {len(nuisance)}.")
    further = [*theory.tensor_inputs, *nuisance]
    parameters = ModelParameters(model, theory.inputs, spectrum, inputs, further)
    if isinstance(source.linear, EmulatedResponse) and source.centre is not None:
        moving = drivers(model, inputs.varying)
        if not source.linear.emulated(input_values(model, inputs.varying, parameters.start)):
            parameters.start[moving] = source.centre[moving]
    for other in others:
        other.prepare()

    cores = [part.core_reading(_slots(nuisance, part.nuisance)) for part in own]
    opaque = _adopt(of_spectra, cores, nuisance, parameters)
    terms = priors.prior_terms(model, parameters)
    for other in others:
        if other.needs_only_background:
            moving = drivers(model, [*other.params, *inputs.varying * bool(other.needs)])
            chi2 = partial(other.of_background, source)
            terms += priors.background_terms(other.name, chi2, moving, parameters)
    if whole:
        terms += priors.likelihood_terms(model, parameters, needing_whole_model(others))
    likelihood, response = Joint(cores) if cores else None, source.response(nuisance)
    posterior = Posterior(parameters, spectrum, response, likelihood, priors=terms, opaque=opaque)
    return _penalised(model, posterior, terms)


def needing_whole_model(others: Sequence[ExternalLikelihood]) -> list[str]:
    """The likelihoods that need more of CAMB than either its spectra or its background."""
    return [one.name for one in others if not (one.product or one.needs_only_background)]


def _in_kind(
    model: Model, source: CambTheory, others: Sequence[ExternalLikelihood], strict: bool
) -> tuple[list[CmbComponent], list[ExternalLikelihood]]:
    """The likelihoods of the spectra alone, all of which a posterior gives the same ``dl``."""
    own, of_spectra = find_all(model, CmbComponent), [one for one in others if one.product]
    if strict and source.exact.products.lensed:
        unlensed = [part.get_name() for part in own if not part.lensed]
        if unlensed := unlensed + [one.name for one in of_spectra if one.product != LENSED]:
            raise ValueError(
                f"`{unlensed[0]}` reads unlensed spectra, and another likelihood lensed ones. "
                "A fit needs them to agree: set `lensed: true`."
            )
    return own, of_spectra


def _adopt(
    others: Sequence[ExternalLikelihood],
    cores: list[CmbLikelihood],
    nuisance: list[str],
    parameters: ModelParameters,
) -> list[BlackBox]:
    """Add to `cores` those of `others` that are band powers, and return the rest."""
    by_x = abs(parameters.split_jacobian(parameters.start)[1])
    spreads = (by_x @ parameters.spread)[by_x.shape[0] - len(nuisance) :]
    opaque = []
    for other in others:
        slots = _slots(nuisance, other.params)
        if (bands := as_bands(other)) is not None:
            cores.append(bands.reading(slots))
        else:
            opaque.append(as_black_box(other, slots, (0.2 * spreads[slots]).tolist()))
    return opaque


def _slots(nuisance: list[str], names: Sequence[str]) -> list[int]:
    return [nuisance.index(name) for name in names]


def _penalised(model: Model, posterior: Posterior, terms: list[priors.Differenced]) -> Posterior:
    for smoothness in find_all(model, SmoothnessComponent):
        posterior = replace(
            posterior, penalty=smoothness.penalty(model), strength=smoothness.strength
        )
        if smoothness.sampled:
            # The joint peak lies at infinite strength, and says nothing. Fit at the `ref`.
            (wiggle,) = input_values(model, [WIGGLE], posterior.parameters.start)
            own = drivers(model, [WIGGLE])
            held = [term for term in terms if not set(term.indices) <= set(own)]
            held += [priors.holding(posterior.parameters, i) for i in own]
            strength = smoothness.strength_at(wiggle)
            posterior = replace(posterior, strength=strength, priors=held, unheld=terms)
    return posterior
