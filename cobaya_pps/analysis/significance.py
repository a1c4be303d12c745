"""Mocks of a known spectrum, reconstructed like the data: null tests and injections."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cobaya_pps.analysis.deconvolver import Deconvolver, Solution
from cobaya_pps.analysis.mocks import Mocks
from cobaya_pps.analysis.null import Null
from cobaya_pps.analysis.results import (
    Candidate,
    Departure,
    Ensemble,
    Injection,
    NullTest,
    RangeTest,
    ScanTest,
)
from cobaya_pps.analysis.scan import WindowScan
from cobaya_pps.arrays import Array
from cobaya_pps.inference.batch import BatchFit
from cobaya_pps.likelihoods.base import CmbLikelihood

DETECTION_LEVEL = 0.05
_MOST_FAILED = 0.01

Statistics = Callable[[CmbLikelihood, Array], tuple[Array, Array]]
"""From skies and their fitted parameters to a row of numbers for each, and whether it is valid."""


def p_value(observed: Array | float, of_mocks: Array) -> Array:
    """(1 + exceedances)/(1 + mocks), for one statistic."""
    exceeding = len(of_mocks) - np.searchsorted(np.sort(of_mocks), observed, side="left")
    return (1 + exceeding) / (1 + len(of_mocks))


def binomial_error(fraction: float, count: int) -> float:
    """The Monte Carlo error of a `fraction` of `count` mocks, never less than one mock."""
    return max(float(np.sqrt(fraction * (1 - fraction) / count)), 1 / (count + 1))


class Stretch:
    """A range of k, as points and weights for integrals over it."""

    def __init__(self, deconvolver: Deconvolver, k_min: float, k_max: float) -> None:
        self.k_min, self.k_max = k_min, k_max
        inside = np.sum((deconvolver.k > k_min) & (deconvolver.k < k_max))
        edges = np.geomspace(k_min, k_max, np.clip(4 * inside, 64, 1024) + 1)
        self._ln_k, self._dk = np.log(edges[1:] * edges[:-1]) / 2, np.diff(edges)
        self._rows = deconvolver.spectrum.curve.matrix(self._ln_k)
        self._power = deconvolver.spectrum.at(self._ln_k)

    def distance(self, y: Array, null: Null, params: Array) -> Array:
        """D(k1, k2), the integral of (P - P_null)^2 dk: equation 33 of the paper."""
        return (self._power(y) - null.template.at(self._ln_k)(params)) ** 2 @ self._dk

    def departure(self, y: Array, expected: BatchFit, strength: float) -> Departure:
        """How far `y` strays from what a null would give, in the errors at that null."""
        change = self._rows @ (y - expected.y)
        pulls = (change / sigma for sigma in expected.modes.sigmas(strength, self._rows))
        first, second = (float(pull[np.argmax(np.abs(pull))]) for pull in pulls)
        return Departure(self.k_min, self.k_max, first, second)


@dataclass(frozen=True)
class Tests:
    """The tests of one `solution` of the data.

    Attributes
    ----------
    rule
        If given, each mock gets its own strength by this rule, in place of the solution's.
    """

    deconvolver: Deconvolver
    solution: Solution
    stretches: Sequence[Stretch]
    rule: str | None

    def of_null(self, null: Null, scan: WindowScan | None, mocks: Mocks) -> NullTest:
        """Test the data against `null`."""
        y, strength = self.solution.y, self.solution.strength
        params, ranges = null.template.options.describe(null.params), []
        power = null.template.power(null.params, self.deconvolver.k)
        if not (mocks.count or self.stretches):
            return NullTest(null.name, params, null.chi2, power, null.dl, [])
        expected = self.deconvolver.expected(null.dl, strength)
        for stretch in self.stretches:
            departure = vars(stretch.departure(y, expected, strength))
            distance = float(stretch.distance(y, null, null.params))
            ranges.append(RangeTest(**departure, distance=distance))
        noiseless, slope = self.deconvolver.power(expected.y)
        first, second = (slope * sigma for sigma in expected.modes.sigmas(strength))
        result = NullTest(
            null.name, params, null.chi2, power, null.dl, ranges, noiseless, first, second
        )
        if not mocks.count:
            return result
        sigmas, chosen = scan.of_data() if scan else (np.empty(0), {})

        def statistics(skies: CmbLikelihood, fitted: Array) -> tuple[Array, Array]:
            columns, valid = [np.empty((len(fitted), 0))], np.ones(len(fitted), dtype=bool)
            if self.stretches:
                params, valid = null.refit(skies, len(fitted), released=False)
                columns += [s.distance(fitted, null, params) for s in self.stretches]
            if scan:
                values, converged = scan(skies, len(fitted))
                sizes, valid = np.abs(values), valid & converged
                columns += [sizes.max(axis=1), sizes[:, list(chosen)]]
            return np.column_stack(columns), valid

        ensemble, table = self._ensemble(null.name, null.dl, expected, statistics, mocks)
        for i, one in enumerate(ranges):
            p = float(p_value(one.distance, table[:, i]))
            ranges[i] = replace(one, confidence=1 - p, error=binomial_error(p, len(table)))
        scanned = _scan_test(scan, sigmas, chosen, table[:, len(ranges) :]) if scan else None
        return replace(result, mocks=ensemble, scan=scanned)

    def of_injection(
        self,
        name: str,
        power: Array,
        dl: Array,
        scan: tuple[WindowScan, ScanTest] | None,
        mocks: Mocks,
    ) -> Injection:
        """Reconstruct skies of the spectrum `power`, and count those in which `scan` finds it."""
        deconvolver, strength = self.deconvolver, self.solution.strength
        if self.rule:  # A rule needs noise to work on, so take what it typically gives.
            pilot = replace(mocks.stream(0), count=25)
            job = partial(deconvolver.choose, self.rule)
            (choice,) = pilot.run(job, deconvolver.likelihood, dl, name)
            strength = float(np.median(choice.strengths))
        expected = deconvolver.expected(dl, strength)
        result = Injection(name, power, self.deconvolver.power(expected.y)[0])
        if not mocks.count:
            return result

        def statistics(skies: CmbLikelihood, fitted: Array) -> tuple[Array, Array]:
            if scan is None:
                return np.empty((len(fitted), 0)), np.ones(len(fitted), dtype=bool)
            values, converged = scan[0](skies, len(fitted))
            return np.abs(values).max(axis=1, keepdims=True), converged

        ensemble, table = self._ensemble(name, dl, expected, statistics, mocks)
        if scan is None:
            return replace(result, mocks=ensemble)
        rate = float(np.mean(p_value(table[:, 0], scan[1].maxima) < DETECTION_LEVEL))
        error = binomial_error(rate, len(table))
        return replace(result, mocks=ensemble, detection_rate=rate, error=error)

    def _ensemble(
        self, name: str, dl: Array, fit: BatchFit, statistics: Statistics, mocks: Mocks
    ) -> tuple[Ensemble, Array]:
        """The reconstructions of mocks of `dl`, and a table of their `statistics`."""

        def job(skies: CmbLikelihood, count: int) -> tuple[Array, Array]:
            strengths = np.full(count, self.solution.strength)
            if self.rule:  # With the modes that chose for the data.
                choice = self.deconvolver.choose(self.rule, skies, count)
                fits, strengths = choice.fits, choice.strengths
            else:
                fits = fit(skies, strengths)
            table, valid = statistics(skies, fits.y)
            offsets = (fits.y - fit.y)[kept := valid & fits.converged]
            moments = np.array([offsets.sum(axis=0), np.sum(offsets**2, axis=0)])
            return moments, np.column_stack([strengths, fits.chi2, table])[kept]

        total, tables = np.zeros((2, len(fit.y))), []
        for moments, rows in mocks.run(job, self.deconvolver.likelihood, dl, f"Mocks of {name}"):
            total += moments
            tables.append(rows)
        table = np.concatenate(tables)
        if (failed := mocks.count - len(table)) > _MOST_FAILED * mocks.count:
            raise ValueError(
                f"{failed} of the {mocks.count} mocks of `{name}` did not converge, too many to "
                "leave out. Give a larger strength."
            )
        offset, square = total / len(table)
        mean, slope = self.deconvolver.power(fit.y + offset)
        variance = np.maximum(square - offset**2, 0) * len(table) / (len(table) - 1)
        scatter = slope * np.sqrt(variance)
        return Ensemble(failed, mean, scatter, table[:, 0], table[:, 1]), table[:, 2:]


def _scan_test(scan: WindowScan, sigmas: Array, chosen: dict[int, float], table: Array) -> ScanTest:
    """`table` holds each mock's largest statistic, then its statistics in the windows `chosen`."""
    windows, maxima = scan.windows, table[:, 0]
    candidates = [
        Candidate(
            k_min=float(windows.k_min[i]),
            k_max=float(windows.k_max[i]),
            dof=float(windows.dof[i]),
            amplitude=float(sigmas[i] * scan.scatter[i]),
            sigma=sigma,
            local_p=float(p_value(abs(sigma), of_mocks)),
            global_p=float(p_value(abs(sigma), maxima)),
        )
        for (i, sigma), of_mocks in zip(chosen.items(), table.T[1:], strict=True)
    ]
    top = abs(candidates[0].sigma)
    shifted = p_value(top + scan.error(top) * np.array([-1, 1]), maxima)
    error = math.hypot(binomial_error(candidates[0].global_p, len(maxima)), np.ptp(shifted) / 2)
    return ScanTest(candidates, error, windows.k_min, windows.k_max, windows.dof, sigmas, maxima)
