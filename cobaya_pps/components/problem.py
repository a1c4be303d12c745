"""A Cobaya model as a `Problem`."""

from dataclasses import replace

from cobaya.model import Model

from cobaya_pps.components import priors
from cobaya_pps.components.base import find_all
from cobaya_pps.components.camb_inputs import CambInputs
from cobaya_pps.components.cmb import CmbComponent
from cobaya_pps.components.sampled import ModelParameters, drivers, input_values
from cobaya_pps.components.smoothness import WIGGLE, Smoothness
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.inference.problem import Problem
from cobaya_pps.likelihoods.base import Joint
from cobaya_pps.response.kernel import Response


def own_problem(model: Model, inputs: CambInputs, response: Response) -> Problem:
    """The posterior of `model` without other packages' likelihoods. It never runs the model."""
    theory = spectrum_theory(model)
    spectrum = theory.spectrum(model)
    parameters = ModelParameters(model, theory.inputs, spectrum, inputs.varying, inputs.coordinates)
    cores = [component.core for component in find_all(model, CmbComponent)]
    terms = priors.prior_terms(model, parameters)
    problem = Problem(parameters, spectrum, response, Joint(cores) if cores else None, priors=terms)
    for smoothness in find_all(model, Smoothness):
        problem = replace(problem, penalty=smoothness.penalty(model), strength=smoothness.strength)
        if smoothness.sampled:
            # The joint peak lies at infinite strength, and says nothing. Fit at the `ref`.
            (wiggle,) = input_values(model, [WIGGLE], parameters.start)
            own = drivers(model, [WIGGLE])
            terms = [term for term in terms if not set(term.indices) <= set(own)]
            held = [priors.holding(parameters, i) for i in own]
            problem = replace(problem, strength=smoothness.strength_at(wiggle), priors=terms + held)
    return problem


def whole_problem(model: Model, inputs: CambInputs, response: Response) -> Problem:
    """The whole posterior of `model`."""
    problem = own_problem(model, inputs, response)
    others = [
        name
        for name, likelihood in model.likelihood.items()
        if not isinstance(likelihood, CmbComponent | Smoothness) and name != "one"
    ]
    terms = priors.likelihood_terms(model, problem.parameters, others)
    return replace(problem, priors=[*problem.priors, *terms])
