"""From an input file to a `Deconvolution`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from cobaya.yaml import yaml_dump

from cobaya_pps import __version__
from cobaya_pps.arrays import TT, stretches
from cobaya_pps.components.deconvolution_options import HOLD, Options, Variant
from cobaya_pps.components.node_model import AtCosmology
from cobaya_pps.components.pinned import over_power_law
from cobaya_pps.inference.deconvolver import Solution
from cobaya_pps.inference.mocks import Mocks
from cobaya_pps.inference.modes import Modes
from cobaya_pps.inference.null import Null
from cobaya_pps.inference.reach import reach
from cobaya_pps.inference.results import Deconvolution, Estimate, Injection, NullTest
from cobaya_pps.inference.scan import Scan
from cobaya_pps.inference.significance import Stretch, Tests
from cobaya_pps.inference.windows import Windows
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.parallel import blas_threads

_CALIBRATION, _NULLS, _INJECTIONS = range(3)


class Analysis(AtCosmology):
    """The problem that `options` describe, with its nulls and ranges."""

    def __init__(
        self, options: Options, cosmology: Mapping[str, Any], packages_path: str | None = None
    ) -> None:
        super().__init__(options.model, cosmology, options.resolutions, packages_path)
        self.reach = reach(self.transfers, self.power_law)
        self.nulls = [
            Null(name, template, self.transfers.kernel(template.basis), self.likelihood)
            for name, template in options.nulls.items()
        ]
        self.stretches = [Stretch(self.deconvolver, *ends) for ends in options.ranges]

    def estimate(self, name: str, solution: Solution, modes: Modes) -> Estimate:
        """`solution`, with the errors of its own `modes`."""
        k, null, strength = self.deconvolver.k, self.nulls[0], solution.strength
        power, slope = self.deconvolver.power(solution.y)
        first, second = (slope * sigma for sigma in modes.sigmas(strength))
        unseen = (k < self.reach[0]) | (k > self.reach[1])
        notes = [*self.pinned.notes, *solution.notes]
        if negative := stretches(k, power < 0):
            notes.append(
                f"P is negative at {np.sum(power < 0)} of {len(k)} nodes, between k = "
                f"{negative[0][0]:.3g} and {negative[-1][1]:.3g}. "
                "`quantity: lnP` keeps it positive."
            )
        return Estimate(
            name=name,
            k=k,
            power=power,
            sigma_I=first,
            sigma_II=second,
            logarithmic=self.deconvolver.spectrum.scale.logarithmic,
            unconstrained=unseen | (first > slope * self.deconvolver.doubling),
            dl=solution.dl,
            chi2=solution.chi2,
            n_data=self.likelihood.size,
            dof=modes.dof(strength),
            strength=strength,
            null_power=null.template.power(null.params, k),
            departures=[
                stretch.departure(
                    solution.y, self.deconvolver.expected(null.dl, strength), strength
                )
                for stretch in self.stretches
            ],
            cosmology=self.pinned.cosmology,
            notes=notes,
        )

    def altered(self, variant: Variant) -> CmbLikelihood:
        """The data, with the replacements that `variant` asks for."""
        model = self.nulls[0].dl
        measured = self.likelihood.measurements(model)
        of_tt = {ell for one in measured if one.spectrum == TT for ell in one.ell.tolist()}
        if missing := sorted(set(variant.replace_tt) - of_tt):
            raise ValueError(f"`variants.{variant.name}`: the data have no TT at l = {missing[0]}.")
        ell = np.intersect1d(variant.replace_by_model, np.hstack([one.ell for one in measured]))
        if variant.replace_by_model and not ell.size:
            raise ValueError(f"`variants.{variant.name}`: `replace_by_model` covers no data.")
        values = np.full_like(model, np.nan)
        values[:, ell.astype(int)] = model[:, ell.astype(int)]
        values[TT, list(variant.replace_tt)] = list(variant.replace_tt.values())
        return self.likelihood.replaced(values)


def run_deconvolution(options: Options, name: str, packages_path: str | None) -> Deconvolution:
    """Reconstruct the data, and make every test that `options` ask for."""
    with blas_threads(options.model.penalty.size):
        analysis = Analysis(options, options.cosmology, packages_path)
        deconvolver = analysis.deconvolver
        solution = deconvolver.solve(analysis.likelihood, options.strength)
        modes, strength = deconvolver.about(solution.y).modes, solution.strength
        estimate = analysis.estimate(name, solution, modes)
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
    truth = analysis.pinned.truth
    result = Deconvolution(
        **vars(replace(estimate, notes=estimate.notes + left_out)),
        resolution_width=modes.widths(strength, np.log(estimate.k)),
        jacobian=modes.duals,
        penalty=modes.penalty,
        unit_power=deconvolver.spectrum.unit_power,
        nulls=nulls,
        injections=injections,
        variants=variants,
        measurements=analysis.likelihood.measurements(analysis.nulls[0].dl),
        simulated=analysis.pinned.simulated,
        truth=None if truth is None else truth(np.log(estimate.k)),
        inputs=yaml_dump(options.info),
        version=__version__,
    )
    vars(result)["modes"] = modes  # They would only be computed again.
    return result


def _vary(
    analysis: Analysis, options: Options, variant: Variant, held: float, packages_path: str | None
) -> Estimate:
    if variant.cosmology:
        analysis = Analysis(options, options.cosmology | variant.cosmology, packages_path)
    sky, deconvolver = analysis.altered(variant), analysis.deconvolver
    try:
        solution = deconvolver.solve(sky, held if variant.strength == HOLD else variant.strength)
    except ValueError as error:
        raise ValueError(f"`variants.{variant.name}`: {error}") from error
    return analysis.estimate(variant.name, solution, deconvolver.about(solution.y, sky).modes)


def _test(
    analysis: Analysis, options: Options, solution: Solution
) -> tuple[list[NullTest], list[Injection]]:
    deconvolver, mocks = analysis.deconvolver, Mocks(options.mocks, (options.seed,))
    tests = Tests(deconvolver, solution, analysis.stretches, options.rule)
    scans: list[Scan | None] = [None] * len(analysis.nulls)
    if options.scan and options.mocks:
        windows = Windows(deconvolver, analysis.reach, options.scan)
        scans = [
            Scan(windows, null, mocks.stream(_CALIBRATION, i))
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
        dl = analysis.transfers.spectra(truth.template, truth.params)
        power = truth(np.log(deconvolver.k))
        injections.append(
            tests.of_injection(name, power, dl, detector, mocks.stream(_INJECTIONS, i))
        )
    return nulls, injections
