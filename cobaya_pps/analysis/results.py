"""What a deconvolution returns. Arrays over k hold the dimensionless P, or its errors.

The names of these classes and of their fields are the layout of the result file: see `storage`.
"""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cobaya_pps.analysis import goodness
from cobaya_pps.arrays import Array, stretches
from cobaya_pps.inference.modes import Modes
from cobaya_pps.likelihoods.base import Measurement
from cobaya_pps.spectrum.penalty import Penalty


@dataclass(frozen=True)
class Departure:
    """The largest departure from a null within a range, signed, in that null's two errors."""

    k_min: float
    k_max: float
    n_sigma_I: float
    n_sigma_II: float


@dataclass(frozen=True)
class RangeTest(Departure):
    """The distance D(k1, k2) from a null, and one minus its p-value, with the Monte Carlo error.

    The confidence holds only for a range that was chosen without looking at the data.
    """

    distance: float
    confidence: float | None = None
    error: float | None = None


@dataclass(frozen=True)
class Candidate:
    """A window of the scan that stands out.

    Attributes
    ----------
    dof
        The degrees of freedom of the strength at which it does.
    amplitude
        The smoothed dP/P over the window, to first order.
    sigma
        The same in standard deviations of the null, less any part that stronger candidates explain.
    local_p, global_p
        How often the null gives as much in this window, and anywhere in the scan.
    """

    k_min: float
    k_max: float
    dof: float
    amplitude: float
    sigma: float
    local_p: float
    global_p: float


@dataclass(frozen=True, eq=False)
class ScanTest:
    """The scan of the data against one null.

    Attributes
    ----------
    error
        The Monte Carlo error of `global_p`.
    k_min, k_max, dof, sigma
        For every window: its range, its degrees of freedom and its statistic.
    maxima
        The largest size of `sigma` in each mock.
    """

    candidates: list[Candidate]
    error: float
    k_min: Array
    k_max: Array
    dof: Array
    sigma: Array
    maxima: Array

    @property
    def global_p(self) -> float:
        return self.candidates[0].global_p


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The reconstructions of a set of mocks, without the `failed` that did not converge.

    For a fit of ln P, `mean` is geometric and `scatter` is `mean` times the scatter of ln P.
    `strengths` and `chi2` have an entry for each mock.
    """

    failed: int
    mean: Array
    scatter: Array
    strengths: Array
    chi2: Array

    @property
    def count(self) -> int:
        return len(self.chi2)


@dataclass(frozen=True, eq=False)
class NullTest:
    """The data against one null spectrum.

    Attributes
    ----------
    params, chi2, power, dl
        The null at its best fit to the data.
    noiseless, sigma_I, sigma_II
        Its reconstruction without noise, and the errors there, by which a departure from it must
        be judged. They are None if there are neither mocks nor ranges to judge.
    """

    name: str
    params: dict[str, float]
    chi2: float
    power: Array
    dl: Array
    ranges: list[RangeTest]
    noiseless: Array | None = None
    sigma_I: Array | None = None
    sigma_II: Array | None = None
    mocks: Ensemble | None = None
    scan: ScanTest | None = None


@dataclass(frozen=True, eq=False)
class Injection:
    """A known spectrum `power`, and what comes back of it.

    Attributes
    ----------
    noiseless
        Its reconstruction without noise.
    detection_rate, error
        The fraction of its mocks with a global p below 0.05 against the first null.
    """

    name: str
    power: Array
    noiseless: Array
    mocks: Ensemble | None = None
    detection_rate: float | None = None
    error: float | None = None


@dataclass(frozen=True, eq=False)
class Estimate:
    """One reconstruction, with its errors taken at itself.

    Attributes
    ----------
    logarithmic
        Whether ln P was fitted. Errors are then P times those of ln P.
    unconstrained
        The nodes where the data say nothing, or leave a type I error as large as P itself.
    dl
        The CMB spectra of `power`: TT alone, or TT, TE and EE.
    null_power, departures
        The first null, fitted at this cosmology, and the departure from it in each range.
    cosmology
        The arguments that CAMB was given.
    notes
        Whatever a reader of the result must know, such as that S = N had no solution.
    """

    name: str
    k: Array
    power: Array
    sigma_I: Array
    sigma_II: Array
    logarithmic: bool
    unconstrained: Array
    dl: Array
    chi2: float
    n_data: int
    dof: float
    strength: float
    null_power: Array
    departures: list[Departure]
    cosmology: dict[str, float]
    notes: list[str]

    @property
    def pte(self) -> float:
        """The probability to exceed `chi2`."""
        return goodness.pte(self.chi2, self.n_data, self.dof)

    @property
    def negative(self) -> Array:
        """The nodes where a fit of P itself is below zero."""
        return self.power < 0

    @property
    def constrained(self) -> Array:
        """The nodes by which to judge the result: all of them, if the data constrain none."""
        return ~self.unconstrained | self.unconstrained.all()

    def band(self, centre: Array, sigma: Array) -> tuple[Array, Array]:
        """One `sigma` below and above `centre`, in the quantity that was fitted."""
        if not self.logarithmic:
            return centre - sigma, centre + sigma
        factor = np.exp(np.minimum(sigma / centre, 100))
        return centre / factor, centre * factor

    def summary(self) -> dict[str, Any]:
        """The numbers, in types that JSON takes."""
        scalars = ("name", "chi2", "n_data", "pte", "dof", "strength", "notes", "cosmology")
        return {
            **{name: getattr(self, name) for name in scalars},
            "departures": [asdict(departure) for departure in self.departures],
            "unconstrained": stretches(self.k, self.unconstrained),
            "negative": stretches(self.k, self.negative),
            **{
                name: getattr(self, name).tolist() for name in ("k", "power", "sigma_I", "sigma_II")
            },
        }


@dataclass(frozen=True, eq=False)
class Deconvolution(Estimate):
    """The reconstruction of the data, with all its tests.

    Attributes
    ----------
    resolution_width
        The full width at half height, in ln k, of each row of `resolution`.
    jacobian, penalty
        A and L such that, in the quantity fitted, the curvature is A'A + 2 strength L'L. The full
        covariances and `resolution` are made from them when first read.
    unit_power
        The P at each node that the fitted quantity measures from, with any fiducial shape.
    measurements
        The data, with their errors under the first null.
    truth
        The true P of a mock sky, if it is known.
    inputs, version
        The input as YAML text, with the options as they were used, and the package's version.
    feature_width
        The standard deviation in ln k of the narrowest bump or dip that the type I errors hold.
        It is infinite if they hold none, and None if the model does not fit or in a file of
        format 1.
    warnings
        Why the model does not fit, if it does not. No test is made then, unless it would fit at
        the default strength.
    provenance
        The versions, files and functions that it was made from.
    """

    resolution_width: Array
    jacobian: Array
    penalty: Penalty
    unit_power: Array
    nulls: list[NullTest]
    injections: list[Injection]
    variants: list[Estimate]
    measurements: list[Measurement]
    simulated: bool
    truth: Array | None
    inputs: str
    version: str
    feature_width: float | None
    warnings: list[str]
    provenance: dict[str, Any]

    @property
    def global_p(self) -> float | None:
        """How often the first null gives a feature as strong as the data's strongest."""
        scan = self.nulls[0].scan
        return scan.global_p if scan else None

    @cached_property
    def modes(self) -> Modes:
        return Modes(self.jacobian, self.penalty)

    @cached_property
    def covariance_I(self) -> Array:
        """Of the true P about `power`, in the Bayesian sense."""
        return self._of_power(self.modes.covariance_I(self.strength))

    @cached_property
    def covariance_II(self) -> Array:
        """Of `power` about its own mean, over repeated experiments."""
        return self._of_power(self.modes.covariance_II(self.strength))

    @cached_property
    def resolution(self) -> Array:
        """Row i is the response of node i to the truth at each node, in the quantity fitted."""
        return self.modes.resolution(self.strength)

    def smoothing_bias(self, true_power: Array) -> Array:
        """The mean estimate less the truth, to first order, for a true P given at `k`."""
        true_power = np.asarray(true_power, dtype=float)
        if true_power.shape != self.k.shape or (self.logarithmic and true_power.min() <= 0):
            raise ValueError(f"Give a positive P at each of the {len(self.k)} values of `k`.")
        ratio = true_power / self.unit_power
        if self.logarithmic:
            return self.unit_power * np.exp(self.resolution @ np.log(ratio)) - true_power
        return self.unit_power * (self.resolution @ ratio) - true_power

    def mock_checks(self, null: NullTest) -> tuple[Array, Array]:
        """The bias and the scatter of the mocks of `null`, over its type II error."""
        if (mocks := null.mocks) is None or null.sigma_II is None or null.noiseless is None:
            raise ValueError(f"`{null.name}` has no mocks.")
        if not self.logarithmic:
            return (mocks.mean - null.power) / null.sigma_II, mocks.scatter / null.sigma_II
        sigma, floor = null.sigma_II / null.noiseless, np.finfo(float).tiny
        bias = np.log(mocks.mean) - np.log(np.maximum(null.power, floor))
        return bias / sigma, mocks.scatter / mocks.mean / sigma

    def summary(self) -> dict[str, Any]:
        scan = self.nulls[0].scan
        return {
            "warnings": self.warnings,
            "misfit": bool(self.warnings),
            "feature_width": None if self.feature_width == np.inf else self.feature_width,
            "global_p": self.global_p,
            "global_p_error": scan.error if scan else None,
            "candidates": [asdict(one) for one in scan.candidates] if scan else [],
            "ranges": [
                {"null": null.name, "null_ns": null.params["n_s"], **asdict(one)}
                for null in self.nulls
                for one in null.ranges
            ],
            "nulls": [
                {
                    "name": null.name,
                    "params": null.params,
                    "chi2": null.chi2,
                    "global_p": null.scan.global_p if null.scan else None,
                    **self._of_mocks(null),
                }
                for null in self.nulls
            ],
            "injections": [
                {
                    "name": one.name,
                    "detection_rate": one.detection_rate,
                    "error": one.error,
                    "mocks": one.mocks.count if one.mocks else 0,
                }
                for one in self.injections
            ],
            "simulated": self.simulated,
            "provenance": self.provenance,
            **super().summary(),
            "variants": [variant.summary() for variant in self.variants],
        }

    def _of_power(self, covariance: Array) -> Array:
        slope = self.power if self.logarithmic else self.unit_power
        covariance *= slope
        return np.multiply(covariance, slope[:, None], out=covariance)

    def _of_mocks(self, null: NullTest) -> dict[str, Any]:
        if null.mocks is None:
            return {"mocks": 0}
        bias, scatter = (values[self.constrained] for values in self.mock_checks(null))
        return {
            "mocks": null.mocks.count,
            "failed": null.mocks.failed,
            "largest_bias_in_sigma_II": float(np.abs(bias).max()),
            "scatter_over_sigma_II": float(np.median(scatter)),
        }
