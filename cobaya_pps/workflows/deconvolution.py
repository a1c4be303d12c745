"""From an input file to a `Deconvolution`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from cobaya.yaml import yaml_dump

from cobaya_pps import __version__
from cobaya_pps.analysis.deconvolver import Deconvolver, Solution
from cobaya_pps.analysis.mocks import Mocks
from cobaya_pps.analysis.null import Null
from cobaya_pps.analysis.reach import reach
from cobaya_pps.analysis.results import Deconvolution, Estimate, Injection, NullTest
from cobaya_pps.analysis.scan import WindowScan
from cobaya_pps.analysis.significance import Stretch, Tests
from cobaya_pps.analysis.strength import CAPPED_EVIDENCE
from cobaya_pps.arrays import TT, Array, stretches
from cobaya_pps.inference.modes import Modes
from cobaya_pps.io import provenance
from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import fit_fiducial, over_power_law, power_law
from cobaya_pps.parallel import blas_threads
from cobaya_pps.spectrum.coverage import feature_width
from cobaya_pps.workflows.deconvolution_options import HOLD, Options, Variant

_CALIBRATION, _NULLS, _INJECTIONS = range(3)


class Analysis:
    """The posterior that `options` describe, with its nulls and ranges.

    Every test is made with the model linearised at the best power law, for the data and the mocks
    alike. Only `estimate` goes on to the full model.
    """

    def __init__(
        self, options: Options, cosmology: Mapping[str, Any], packages_path: str | None = None
    ) -> None:
        self.fiducial = fiducial = fit_fiducial(options.model.info, cosmology, packages_path)
        self._fits_cosmology = options.fit_cosmology
        free = fiducial.free if options.fit_cosmology else []
        self.setting = setting = AtCosmology(options.model, fiducial, free, options.resolutions)
        self.deconvolver, self.likelihood = setting.deconvolver, setting.likelihood
        self.power_law = power_law(setting.run, self.likelihood)
        self.reach = reach(setting.run.kernel, self.power_law)
        self.nulls = [
            Null(name, template, setting.run.kernel(template.basis), self.likelihood)
            for name, template in options.nulls.items()
        ]
        self.stretches = [Stretch(self.deconvolver, *ends) for ends in options.ranges]

    def estimate(
        self, name: str, first: Solution, values: Array | None = None
    ) -> tuple[Estimate, Deconvolver, Modes]:
        """The reconstruction that starts from the solution `first`, and the fit that it ends with.

        `values` replace some of the data, and must have done so for `first` too.
        """
        try:
            setting, solution = self.setting.settle(first, values)
        except ValueError:
            dof = self.deconvolver.reference.modes.dof(first.strength)
            if not self.fiducial.assess(first.chi2, self.likelihood.size, dof).misfit:
                raise
            setting, solution = self.setting, first  # No cosmology fits, and the result says so.
        deconvolver, null, strength = setting.deconvolver, self.nulls[0], solution.strength
        data = setting.altered(values)
        k, modes = deconvolver.k, deconvolver.about(solution.y, setting.with_free(data)).modes
        power, slope = deconvolver.power(solution.y)
        sigma_I, sigma_II = (slope * sigma for sigma in modes.sigmas(strength))
        unseen = (k < self.reach[0]) | (k > self.reach[1])
        move, errors = setting.move(solution, data)
        notes = self.fiducial.notes(held=not self._fits_cosmology)
        notes += self._fitted(setting.x + move, errors) if self._fits_cosmology else []
        notes += dict.fromkeys([*first.notes, *solution.notes])
        if negative := stretches(k, power < 0):
            notes.append(
                f"P is negative at {np.sum(power < 0)} of {len(k)} nodes, between k = "
                f"{negative[0][0]:.3g} and {negative[-1][1]:.3g}. "
                "`quantity: lnP` keeps it positive."
            )
        estimate = Estimate(
            name=name,
            k=k,
            power=power,
            sigma_I=sigma_I,
            sigma_II=sigma_II,
            logarithmic=deconvolver.spectrum.scale.logarithmic,
            unconstrained=unseen | (sigma_I > slope * deconvolver.doubling),
            dl=solution.dl,
            chi2=solution.chi2,
            n_data=data.size,
            dof=modes.dof(strength),
            strength=strength,
            null_power=null.template.power(null.params, k),
            departures=[
                stretch.departure(first.y, self.deconvolver.expected(null.dl, strength), strength)
                for stretch in self.stretches
            ],
            cosmology=self.fiducial.cosmology_at(setting.x + move),
            notes=notes,
        )
        return estimate, deconvolver, modes

    def fits_if_smoothed_less(self, strength: float | str) -> bool:
        """Whether a misfit at this `strength` is gone at the default one."""
        if strength == CAPPED_EVIDENCE:
            return False
        try:
            one = self.estimate("", self.deconvolver.solve(self.likelihood, CAPPED_EVIDENCE))[0]
        except ValueError:
            return False
        return not self.fiducial.assess(one.chi2, one.n_data, one.dof).misfit

    def replacements(self, variant: Variant) -> Array | None:
        """The data that `variant` asks for in place of the measured ones, laid out like ``dl``."""
        if not (variant.replace_tt or variant.replace_by_model):
            return None
        model, data = self.nulls[0].dl, self.setting.measured
        values = np.full_like(model, np.nan)
        ell = [ell for ell in variant.replace_by_model if ell < model.shape[1]]
        values[:, ell] = model[:, ell]
        if variant.replace_by_model and data.replaced(values).chi2(model) == data.chi2(model):
            raise ValueError(f"`variants.{variant.name}`: `replace_by_model` covers no data.")
        for ell_tt, power in variant.replace_tt.items():
            probe = np.full_like(model, np.nan)
            probe[TT, ell_tt : ell_tt + 1] = 1.234 * model[TT, ell_tt : ell_tt + 1]
            if data.replaced(probe).chi2(model) == data.chi2(model):
                raise ValueError(f"`variants.{variant.name}`: the data have no TT at l = {ell_tt}.")
            values[TT, ell_tt] = power
        return values

    def _fitted(self, x: Array, errors: Array) -> list[str]:
        names, own = self.fiducial.posterior.parameters.names, self.fiducial.sampled
        free = [f"{names[i]} = {x[i]:.6g} +- {errors[i]:.2g}" for i in own if errors[i] < np.inf]
        held = [f"{names[i]} = {x[i]:.6g}" for i in own if errors[i] == np.inf]
        return [
            text.format(", ".join(values))
            for text, values in (
                ("Fitted with the nodes, and marginalised in the errors and mocks: {}.", free),
                ("Held on a bound of its prior, which the errors leave out: {}.", held),
            )
            if values
        ]


def run_deconvolution(options: Options, name: str, packages_path: str | None) -> Deconvolution:
    """Reconstruct the data, and make every test that `options` ask for."""
    with blas_threads(options.model.penalty.size):
        analysis = Analysis(options, options.cosmology, packages_path)
        solution = analysis.deconvolver.solve(analysis.likelihood, options.strength)
        (estimate, final, modes), strength = analysis.estimate(name, solution), solution.strength
        warnings = analysis.fiducial.assess(estimate.chi2, estimate.n_data, estimate.dof).warnings
        variants: list[Estimate] = []
        injections: list[Injection] = []
        if warnings and not analysis.fits_if_smoothed_less(options.strength):
            estimate = replace(estimate, departures=[])  # What is wrong would pass for a feature.
            untested = Tests(analysis.deconvolver, solution, [], None)
            nulls = [untested.of_null(null, None, Mocks(0, ())) for null in analysis.nulls]
        else:
            variants = [
                _vary(analysis, options, one, strength, packages_path) for one in options.variants
            ]
            nulls, injections = _test(analysis, options, solution)
    tested: list[NullTest | Injection] = [*nulls, *injections]
    left_out = [
        f"{one.mocks.failed} mocks of {one.name} did not converge, and are left out."
        for one in tested
        if one.mocks and one.mocks.failed
    ]
    truth, ln_k = analysis.fiducial.truth, np.log(estimate.k)
    errors = modes.sigmas(strength)[0] / final.doubling
    width = feature_width(final.spectrum, modes.penalty, strength, ln_k, errors)
    result = Deconvolution(
        **vars(replace(estimate, notes=estimate.notes + left_out)),
        resolution_width=modes.widths(strength, ln_k),
        jacobian=modes.duals,
        penalty=modes.penalty,
        unit_power=final.spectrum.unit_power,
        nulls=nulls,
        injections=injections,
        variants=variants,
        measurements=analysis.setting.measured.measurements(analysis.nulls[0].dl),
        simulated=analysis.fiducial.simulated,
        truth=None if truth is None else truth(ln_k),
        inputs=yaml_dump(options.info),
        version=__version__,
        feature_width=None if warnings else width,
        warnings=warnings,
        provenance=provenance.summary(),
    )
    vars(result)["modes"] = modes  # They would only be computed again.
    return result


def _vary(
    analysis: Analysis, options: Options, variant: Variant, held: float, packages_path: str | None
) -> Estimate:
    if variant.cosmology:
        analysis = Analysis(options, options.cosmology | variant.cosmology, packages_path)
    values, setting = analysis.replacements(variant), analysis.setting
    sky = setting.with_free(setting.altered(values))
    try:
        strength = held if variant.strength == HOLD else variant.strength
        return analysis.estimate(variant.name, setting.deconvolver.solve(sky, strength), values)[0]
    except ValueError as error:
        raise ValueError(f"`variants.{variant.name}`: {error}") from error


def _test(
    analysis: Analysis, options: Options, solution: Solution
) -> tuple[list[NullTest], list[Injection]]:
    deconvolver, mocks = analysis.deconvolver, Mocks(options.mocks, (options.seed,))
    tests = Tests(deconvolver, solution, analysis.stretches, options.rule)
    scans: list[WindowScan | None] = [None] * len(analysis.nulls)
    if options.scan and options.mocks:
        windows = analysis.setting.windows(analysis.reach, options.scan)
        scans = [
            WindowScan(windows, null, mocks.stream(_CALIBRATION, i))
            for i, null in enumerate(analysis.nulls)
        ]
    nulls = [
        tests.of_null(null, scan, mocks.stream(_NULLS, i))
        for i, (null, scan) in enumerate(zip(analysis.nulls, scans, strict=True))
    ]
    detector = (scans[0], nulls[0].scan) if scans[0] and nulls[0].scan else None
    injections = []
    for i, (name, block) in enumerate(options.injections.items()):
        truth = over_power_law("inject", block, analysis.power_law)
        dl = analysis.setting.run.spectra(truth.template, truth.params)
        power = truth(np.log(deconvolver.k))
        injections.append(
            tests.of_injection(name, power, dl, detector, mocks.stream(_INJECTIONS, i))
        )
    return nulls, injections
