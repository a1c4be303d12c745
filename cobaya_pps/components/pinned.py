"""A model with its cosmology held at one point, for the commands that work outside the sampler."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
from cobaya.parameterization import is_sampled_param

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.components import inputs
from cobaya_pps.components.base import find_all
from cobaya_pps.components.best_fit import fit_model, spectra_source
from cobaya_pps.components.cmb import CmbComponent, foreign_spectra
from cobaya_pps.components.node_theory import NodeTheory
from cobaya_pps.components.sampled import input_values, prior_box
from cobaya_pps.components.smoothness import WIGGLE, Smoothness
from cobaya_pps.components.spectrum_theory import spectrum_theory
from cobaya_pps.components.templates import read_template
from cobaya_pps.inference.null import Null
from cobaya_pps.likelihoods.base import CmbLikelihood, Joint
from cobaya_pps.response.exact import LEAST_LMAX, ExactResponse
from cobaya_pps.response.transfers import Transfers
from cobaya_pps.spectrum.base import Spectrum
from cobaya_pps.spectrum.resolution import Resolution
from cobaya_pps.spectrum.template import FREE_POWER_LAW, FixedSpectrum, Template


@dataclass(frozen=True)
class Pinned:
    """The data of a model, and its cosmology.

    Attributes
    ----------
    args
        All the keyword arguments of ``camb.set_params``.
    cosmology
        The parameters among them.
    held
        The sampled parameters' best fit, by their names in the input.
    template
        If the model's own spectrum is a template: it, and its parameters at the best fit.
    """

    components: list[CmbComponent]
    args: dict[str, Any]
    cosmology: dict[str, float]
    held: dict[str, float]
    template: tuple[Spectrum, Array] | None
    notes: list[str]

    @property
    def likelihood(self) -> CmbLikelihood:
        cores = [component.core for component in self.components]
        return cores[0] if len(cores) == 1 else Joint(cores)

    @property
    def simulated(self) -> bool:
        return any(component.simulated for component in self.components)

    @property
    def truth(self) -> FixedSpectrum | None:
        """The spectrum behind simulated data."""
        return next((sky.truth for sky in self.components if sky.truth), None)

    def transfers(self, resolutions: Iterable[Resolution], lmax: int, n_spectra: int) -> Transfers:
        """One run of CAMB, fine enough for a spectrum of any of these `resolutions`."""
        basis = replace(_power_law().basis, resolution=reduce(or_, resolutions))
        exact = ExactResponse(basis, max(lmax, LEAST_LMAX), self.args, n_spectra=n_spectra)
        return Transfers(exact.args, exact.grid)

    def power_law(self, transfers: Transfers) -> Null:
        """The power law that fits the data best."""
        template = _power_law()
        return Null("power law", template, transfers.kernel(template.basis), self.likelihood)


def pin(info: inputs.Info, cosmology: Mapping[str, Any], packages_path: str | None) -> Pinned:
    """Hold the parameters of `info` at `cosmology`, and any still sampled at their best fit.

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
    with inputs.build_model(changed, packages_path, quiet=True) as model:
        components, notes = find_all(model, CmbComponent), []
        if foreign_spectra(model) or not components:
            raise ValueError("This needs its CMB data from `WMAP1` or `Simulated`, and no others.")
        if all("tt" not in checks.words("spectra", part.spectra) for part in components):
            raise ValueError(
                "WMAP's TE likelihood has no determinant, and alone it favours an ever larger P. "
                "Add `tt` to `spectra`."
            )
        camb, x = spectra_source(model)[0], prior_box(model).mean(axis=1)
        free = [name for name, spec in params.items() if is_sampled_param(spec)]
        held: dict[str, float] = {}
        if free or (model.prior.d() and not nodes):
            best = fit_model(model)
            x = np.array([best.params[name] for name in best.sampled])
            if held := {name: best.params[name] for name in free}:
                values = ", ".join(f"{name} = {value:.5g}" for name, value in held.items())
                notes.append(
                    f"Held at the best fit with {'a power law' if nodes else 'the template'}: "
                    f"{values}. The results leave out their uncertainty."
                )
        args = camb.args(input_values(model, camb.varying, x))
        own = spectrum_theory(model)
        return Pinned(
            components=components,
            args=args,
            cosmology={name: float(args[name]) for name in camb.parameters},
            held=held,
            template=None if nodes else (own.spectrum(model), input_values(model, own.inputs, x)),
            notes=notes,
        )


def over_power_law(name: str, options: Any, power_law: Null | None = None) -> FixedSpectrum:
    """A fixed template, whose amplitude and tilt default to those of a fitted `power_law`."""
    template = read_template(name, options, {"amplitude": 23})
    if power_law is not None:
        (power,) = power_law.template.power(power_law.params, np.array([template.k_pivot]))
        defaults = {"amplitude": power / template.scale.unit, "n_s": power_law.params[1]}
        template = read_template(name, options, defaults)
    return FixedSpectrum(name, template)


def _power_law() -> Template:
    return Template(read_template("", {}, FREE_POWER_LAW))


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
