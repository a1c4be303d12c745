"""A Cobaya model as a `Problem`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cobaya.model import Model

from cobaya_pps.components import priors
from cobaya_pps.components.adapters import as_bands, as_opaque
from cobaya_pps.components.base import find_all
from cobaya_pps.components.cmb import CmbComponent
from cobaya_pps.components.foreign import Foreign, foreign_likelihoods
from cobaya_pps.components.provided import LENSED
from cobaya_pps.components.sampled import ModelParameters, drivers, input_values
from cobaya_pps.components.smoothness import WIGGLE, Smoothness
from cobaya_pps.components.source import Source
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.inference.problem import Problem
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.likelihoods.opaque import Opaque
from cobaya_pps.response.emulator import EmulatedResponse


def make_problem(model: Model, source: Source, whole: bool = True) -> Problem:
    """The posterior of `model`.

    Unless `whole`, it leaves out the `entangled` likelihoods, and so never runs the model.
    """
    theory, inputs = spectrum_theory(model), source.inputs
    spectrum, others = theory.spectrum(model), foreign_likelihoods(model)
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
        terms += priors.likelihood_terms(model, parameters, entangled(others))
    likelihood, response = Joint(cores) if cores else None, source.response(nuisance)
    problem = Problem(parameters, spectrum, response, likelihood, priors=terms, opaque=opaque)
    return _penalised(model, problem, terms)


def entangled(others: Sequence[Foreign]) -> list[str]:
    """The likelihoods that need more of CAMB than either its spectra or its background."""
    return [one.name for one in others if not (one.product or one.needs_only_background)]


def _in_kind(
    model: Model, source: Source, others: Sequence[Foreign], strict: bool
) -> tuple[list[CmbComponent], list[Foreign]]:
    """The likelihoods of the spectra alone, all of which a problem gives the same ``dl``."""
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
    others: Sequence[Foreign],
    cores: list[CmbLikelihood],
    nuisance: list[str],
    parameters: ModelParameters,
) -> list[Opaque]:
    """Add to `cores` those of `others` that are band powers, and return the rest."""
    by_x = abs(parameters.split_jacobian(parameters.start)[1])
    spreads = (by_x @ parameters.spread)[by_x.shape[0] - len(nuisance) :]
    opaque = []
    for other in others:
        slots = _slots(nuisance, other.params)
        if (bands := as_bands(other)) is not None:
            cores.append(bands.reading(slots))
        else:
            opaque.append(as_opaque(other, slots, (0.2 * spreads[slots]).tolist()))
    return opaque


def _slots(nuisance: list[str], names: Sequence[str]) -> list[int]:
    return [nuisance.index(name) for name in names]


def _penalised(model: Model, problem: Problem, terms: list[priors.Differenced]) -> Problem:
    for smoothness in find_all(model, Smoothness):
        problem = replace(problem, penalty=smoothness.penalty(model), strength=smoothness.strength)
        if smoothness.sampled:
            # The joint peak lies at infinite strength, and says nothing. Fit at the `ref`.
            (wiggle,) = input_values(model, [WIGGLE], problem.parameters.start)
            own = drivers(model, [WIGGLE])
            held = [term for term in terms if not set(term.indices) <= set(own)]
            held += [priors.holding(problem.parameters, i) for i in own]
            strength = smoothness.strength_at(wiggle)
            problem = replace(problem, strength=strength, priors=held, unheld=terms)
    return problem
