"""A Cobaya model as a `Posterior`."""

from collections.abc import Sequence
from functools import partial

from cobaya.model import Model

from cobaya_pps.bridge import priors
from cobaya_pps.bridge.adapters import as_bands, as_black_box
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.smoothness import WIGGLE, SmoothnessComponent
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.provided import UNLENSED
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import ExternalLikelihood, external_likelihoods
from cobaya_pps.bridge.parameters import ModelParameters, drivers
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.posteriors.parameters import Inputs
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.posteriors.terms import density_terms


def make_posterior(model: Model, source: CambTheory, whole: bool = True) -> Posterior:
    """The posterior of `model`.

    Unless `whole`, it leaves out those `needing_whole_model`, and so never runs the model.
    """
    theory, inputs = spectrum_theory(model), source.inputs
    spectrum, others = theory.spectrum(model), external_likelihoods(model)
    own, of_spectra = find_all(model, CmbComponent), [one for one in others if one.product]
    if whole:
        check_lensing(model, source)
    nuisance = [name for part in own for name in part.nuisance]
    nuisance = list(dict.fromkeys([*nuisance, *(p for other in of_spectra for p in other.params)]))
    smoothing = find_all(model, SmoothnessComponent)[-1:]
    wiggle = [WIGGLE for part in smoothing if part.sampled]
    names = Inputs(theory.inputs, inputs.varying, theory.tensor_inputs, nuisance, wiggle)
    parameters = ModelParameters(model, names, spectrum, inputs.coordinates)
    kernels = source.response.kernels
    if source.centre is not None and not kernels.covers(
        parameters.split(parameters.start).cosmology
    ):
        moving = drivers(model, inputs.varying)
        parameters.start[moving] = source.centre[moving]
    for other in others:
        other.prepare()

    cores = [part.core for part in own]
    black_boxes = _adopt(of_spectra, cores, parameters)
    terms = priors.prior_terms(model, parameters)
    for other in others:
        if other.needs_only_background:
            moving = drivers(model, [*other.params, *inputs.varying * bool(other.needs)])
            chi2 = partial(other.of_background, source)
            terms += priors.background_terms(other.name, chi2, moving, parameters)
    if whole:
        terms += priors.likelihood_terms(model, parameters, needing_whole_model(others))
    return Posterior(
        parameters,
        spectrum,
        source.response,
        Joint(cores) if cores else None,
        smoothing[0].penalty(model) if smoothing else None,
        smoothing[0].strength_at(1) if smoothing else 0.0,
        density_terms(parameters),
        terms,
        black_boxes,
    )


def needing_whole_model(others: Sequence[ExternalLikelihood]) -> list[str]:
    """The likelihoods that need more of CAMB than either its spectra or its background."""
    return [one.name for one in others if not (one.product or one.needs_only_background)]


def check_lensing(model: Model, source: CambTheory) -> None:
    """Raise ValueError unless all likelihoods take the same ``dl``, as in a posterior."""
    if source.exact.products.lensed:
        unlensed = [part.get_name() for part in find_all(model, CmbComponent) if not part.lensed]
        unlensed += [one.name for one in external_likelihoods(model) if one.product == UNLENSED]
        if unlensed:
            raise ValueError(
                f"`{unlensed[0]}` reads unlensed spectra, and another likelihood lensed ones. "
                "A fit needs them to agree: set `lensed: true`."
            )


def _adopt(
    others: Sequence[ExternalLikelihood], cores: list[CmbLikelihood], parameters: ModelParameters
) -> list[BlackBox]:
    """Add to `cores` those of `others` that are band powers, and return the rest."""
    spreads = abs(parameters.jacobian(parameters.start).nuisance) @ parameters.spread
    scales, black_boxes = dict(zip(parameters.nuisance, 0.2 * spreads, strict=True)), []
    for other in others:
        if (bands := as_bands(other)) is not None:
            cores.append(bands)
        else:
            black_boxes.append(as_black_box(other, scales))
    return black_boxes
