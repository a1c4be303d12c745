"""A model with its cosmology held at one point, for the commands that work outside the sampler."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from cobaya.model import Model

from cobaya_pps import checks
from cobaya_pps.analysis.goodness import DataSet, Goodness, assess
from cobaya_pps.analysis.null import Null
from cobaya_pps.arrays import Array
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.bridge.bases.smoothness import WIGGLE
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.best_fit import camb_theory, failure
from cobaya_pps.bridge.boltzmann.theory import CambTheory
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.parameters import prior_box
from cobaya_pps.bridge.posterior import make_posterior, needing_whole_model
from cobaya_pps.bridge.templates import read_template
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.components.wmap1 import WMAP1
from cobaya_pps.inference.peaks import find_peak
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.models import inputs
from cobaya_pps.models.camb_run import CambRun
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.template import FREE_POWER_LAW, FixedSpectrum, Template


@dataclass(frozen=True)
class FiducialModel:
    """A model with a power law, or its own template, in place of any nodes.

    Attributes
    ----------
    x
        The best fit of `posterior`, if there was any need to find it.
    sampled
        The indices in `x` of the input's own sampled parameters.
    is_own
        Whether the template is the input's.
    """

    model: Model
    source: CambTheory
    posterior: Posterior
    x: Array
    sampled: list[int]
    is_own: bool
    is_fitted: bool

    @property
    def components(self) -> list[CmbComponent]:
        return find_all(self.model, CmbComponent)

    @property
    def likelihood(self) -> CmbLikelihood | None:
        """All the CMB data but the posterior's black boxes, with the nuisance parameters at `x`."""
        joint = self.posterior.likelihood
        joint = joint and joint.given(self.posterior.nuisance(self.x))
        return joint.parts[0] if isinstance(joint, Joint) and len(joint.parts) == 1 else joint

    @property
    def simulated(self) -> bool:
        return any(component.simulated for component in self.components)

    @property
    def truth(self) -> FixedSpectrum | None:
        """The spectrum behind simulated data."""
        return next((sky.truth for sky in self.components if sky.truth), None)

    @property
    def template(self) -> tuple[Spectrum, Array]:
        """The template, and its parameters at `x`."""
        return self.posterior.spectrum, self.posterior.parameters.split(self.x).spectrum

    @property
    def held(self) -> dict[str, float]:
        """The sampled parameters at `x`, by their names in the input."""
        return {self.posterior.parameters.names[i]: float(self.x[i]) for i in self.sampled}

    @property
    def free(self) -> list[int]:
        """Those of `sampled` that do not rest on a bound."""
        resting = self.posterior.parameters.at_bound(self.x)
        return [i for i in self.sampled if not resting[i]]

    def assess(self, chi2: float, n_data: int, dof: float) -> Goodness:
        """The goodness of a fit of the nodes to these data."""
        noiseless = sum(component.noiseless for component in self.components)
        return assess([DataSet("the data", chi2, n_data, noiseless)], dof)

    def notes(self, held: bool) -> list[str]:
        """What a reader must know of the data, and of the sampled parameters if they are `held`."""
        notes = []
        if held and self.held:
            values = ", ".join(f"{name} = {value:.5g}" for name, value in self.held.items())
            notes.append(
                f"Held at the best fit with {'the template' if self.is_own else 'a power law'}: "
                f"{values}. The results leave out their uncertainty."
            )
        if names := [other.name for other in self.posterior.black_boxes]:
            notes.append(
                f"Taken as Gaussian about the fit, in the directions measured: {', '.join(names)}. "
                "Their mocks are Gaussian, and they are never held out."
            )
        return notes

    def cosmology_at(self, x: Array) -> dict[str, float]:
        """CAMB's parameters, and those of the tensors and the likelihoods, at the point `x`."""
        inputs, values = self.source.inputs, self.posterior.parameters.split(x)
        args, tensors = inputs.args(values.cosmology), spectrum_theory(self.model).tensor_inputs
        found = {name: args[name] for name in inputs.parameters}
        found |= dict(zip(tensors, values.tensors, strict=True)) | dict(self.posterior.nuisance(x))
        return {name: float(value) for name, value in found.items()}

    def run(
        self, resolutions: Iterable[Resolution], x: Array | None = None, lmax: int = 0
    ) -> CambRun:
        """The spectra at `x`. Given an `lmax`, they have TE and EE whatever the data."""
        inputs = self.posterior.parameters.split(self.x if x is None else x)
        known = None if lmax or self.posterior.black_boxes else self.likelihood
        return CambRun(self.source, inputs, resolutions, lmax, known.n_spectra if known else 3)

    def smooth(self, run: CambRun) -> tuple[Spectrum, Array]:
        """A featureless spectrum that fits the data: `template`, fitted now if need be."""
        if self.is_fitted or self.likelihood is None:
            return self.template
        null = power_law(run, self.likelihood)
        return null.template, null.params

    def prior_about(self, x: Array, free: list[int]) -> tuple[Array, Array]:
        """All but the CMB as a Gaussian in the steps from `x` of `free`: its root and target.

        A flat prior counts as one of the same variance about `x`, where it pulls no way.
        """
        parameters, own = self.posterior.parameters, np.ix_(free, free)
        box = 12 / (parameters.upper - parameters.lower) ** 2 + 1e-6 / parameters.spread**2
        gradient, precision = np.zeros(len(free)), np.diag(box[free])
        if free:
            slope, curvature = self.posterior.term_derivatives(x)
            gradient, precision = slope[free], precision + curvature[own]
        lower = np.linalg.cholesky(precision)
        return lower.T, -np.linalg.solve(lower, gradient) / 2


def power_law(run: CambRun, likelihood: CmbLikelihood) -> Null:
    """The power law that fits best."""
    template = Template(read_template("", {}, FREE_POWER_LAW))
    return Null("power law", template, run.kernel(template.basis), likelihood)


def fit_fiducial(
    info: inputs.Info, cosmology: Mapping[str, Any], packages_path: str | None
) -> FiducialModel:
    """Hold the parameters of `info` at `cosmology`, and find the best fit of any still sampled.

    A power law stands in for a spline or bins in that fit, and spares Cobaya their parameters.
    """
    nodes = inputs.blocks(info, "theory", NodeTheory)
    smoothing = inputs.blocks(info, "likelihood", Smoothness)
    theory = {
        name: block for name, block in (info.get("theory") or {}).items() if name not in nodes
    }
    theory |= {
        f"power_law{i or ''}": {"class": "cobaya_pps.TemplatePPS"} for i in range(len(nodes))
    }
    likelihood = {
        name: block for name, block in info["likelihood"].items() if name not in smoothing
    }
    params = fixed_params(info, cosmology)
    params.pop(WIGGLE, None)
    if found := re.search(
        r"\bpps_(\d+|roughness)\b", repr([params, info.get("prior"), likelihood])
    ):
        raise ValueError(
            f"The input sets or uses `{found[0]}`, which works only in a chain or in `fit`. Here "
            "the nodes take no priors but the spectrum's `bounds` and `Smoothness`."
        )
    if not likelihood or not params:
        raise ValueError("The input needs a CMB likelihood, and the cosmology under `params`.")
    changed = {**info, "theory": theory, "likelihood": likelihood, "params": params}
    # A few lensed runs about the best fit cost far less than an emulator.
    model = inputs.build_model(inputs.without_emulator(changed), packages_path, quiet=True)
    _check_data(model)
    if not camb_theory(model).is_costly and inputs.emulates(changed):
        model = inputs.build_model(changed, packages_path, quiet=True)
    source = camb_theory(model).for_fits()
    posterior, x = make_posterior(model, source), prior_box(model).mean(axis=1)
    names = list(posterior.parameters.names)
    sampled = [i for i, name in enumerate(names) if name not in spectrum_theory(model).own_inputs]
    is_plain = not (posterior.black_boxes or posterior.response.effects)
    if is_fitted := bool(names) and bool(sampled or not nodes or not is_plain):
        if not (best := find_peak(posterior, source.is_costly)).converged:
            raise ValueError(failure(best))
        x = best.x
    return FiducialModel(model, source, posterior, x, sampled, not nodes, is_fitted or not names)


def _check_data(model: Model) -> None:
    others, components = external_likelihoods(model), find_all(model, CmbComponent)
    if names := needing_whole_model(others):
        raise ValueError(
            f"`{names[0]}` needs more of CAMB than either the CMB spectra or the distances, so "
            "there is no quick way to follow it as P(k) changes. Leave it out, or run a chain."
        )
    if not (components or any(other.product for other in others)):
        raise ValueError("The input needs a CMB likelihood.")
    if not any(other.product for other in others) and all(
        isinstance(part, WMAP1) and "tt" not in checks.words("spectra", part.spectra)
        for part in components
    ):
        raise ValueError(
            "WMAP's TE likelihood has no determinant, and alone it favours an ever larger P. "
            "Add `tt` to `spectra`."
        )


def over_power_law(name: str, options: Any, fitted: Null | None = None) -> FixedSpectrum:
    """A fixed template, whose amplitude and tilt default to those of a `fitted` power law."""
    template = read_template(name, options, {"amplitude": 23})
    if fitted is not None:
        (power,) = fitted.template.power(fitted.params, np.array([template.k_pivot]))
        defaults = {"amplitude": power / template.scale.unit, "n_s": fitted.params[1]}
        template = read_template(name, options, defaults)
    return FixedSpectrum(name, template)


def fixed_params(info: inputs.Info, cosmology: Mapping[str, Any]) -> dict[str, Any]:
    """The ``params`` of `info`, with the values `cosmology` in place of their entries."""
    params = checks.mapping("params", info.get("params"))
    for name, value in checks.mapping("cosmology", cosmology, list(params)).items():
        dropped = isinstance(params[name], Mapping) and params[name].get("drop")
        params[name] = {"value": checks.number(f"cosmology.{name}", value), "drop": bool(dropped)}
    # Giving tau, say, leaves nothing for a sampled exp(-2 tau) to do.
    if cosmology and not any(callable(_value(spec)) for spec in params.values()):
        users = [*map(_value, params.values()), info.get("prior")]
        used = set(re.findall(r"\w+", repr(users)))
        idle = [k for k, spec in params.items() if isinstance(spec, Mapping) and spec.get("drop")]
        return {k: spec for k, spec in params.items() if k in used or k not in idle}
    return params


def _value(spec: Any) -> Any:
    return spec.get("value", spec.get("derived")) if isinstance(spec, Mapping) else spec
