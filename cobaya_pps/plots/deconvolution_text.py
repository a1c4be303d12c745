"""A deconvolution as text: its table, and its summary for people."""

import numpy as np

from cobaya_pps.analysis.goodness import leading
from cobaya_pps.analysis.results import Deconvolution, Departure, Estimate, NullTest
from cobaya_pps.arrays import stretches
from cobaya_pps.spectrum.coverage import describe_width

_CANDIDATES_SHOWN = 3


def as_table(result: Deconvolution) -> str:
    """A row for each node."""
    title = result.name + (" (simulated data)" if result.simulated else "")
    columns = result.k, result.power, result.sigma_I, result.sigma_II, result.resolution_width
    lines = [
        *(f"# {line}" for line in leading(result.warnings)),
        f"# {title}: the dimensionless P, with k in 1/Mpc and the resolution in ln k",
        "# k P sigma_I sigma_II resolution unconstrained negative",
    ]
    lines += [
        " ".join(f"{value:.6e}" for value in row) + f" {unconstrained:d} {negative:d}"
        for row, unconstrained, negative in zip(
            np.transpose(columns),
            result.unconstrained.tolist(),
            result.negative.tolist(),
            strict=True,
        )
    ]
    return "\n".join([*lines, ""])


def as_text(result: Deconvolution) -> str:
    """The findings: any warning first, and then the global p-value."""
    lines = [*leading(result.warnings), *_features(result), "", f"Fit: {_fit(result)}"]
    if result.feature_width is not None:
        lines.append(f"{describe_width(result.feature_width)}.")
    if blind := stretches(result.k, result.unconstrained):
        lines.append("Unconstrained: k = " + " and ".join(f"{a:.2g} to {b:.2g}" for a, b in blind))
    lines += result.notes
    for null in result.nulls:
        lines += ["", *_null(null)]
    for one in result.injections:
        if one.detection_rate is not None:
            rate = f"{one.detection_rate:.1%} +- {one.error:.1%}"
            lines += ["", f"Injected {one.name}: global p below 0.05 in {rate} of its mocks"]
    for variant in result.variants:
        lines += ["", f"Variant {variant.name}: {_fit(variant)}"]
        lines += [f"  {note}" for note in variant.notes if note not in result.notes]
        lines += [_departure(departure) for departure in variant.departures]
    return "\n".join(lines)


def _features(result: Deconvolution) -> list[str]:
    null, data = result.nulls[0], "SIMULATED data" if result.simulated else "the data"
    if (scan := null.scan) is None:
        if result.warnings:
            return ["No feature is sought, as whatever is wrong would pass for one."]
        return [f"No global p for {data}: that needs `mocks` and `scan`."]
    floor = " (no mock went as far)" if scan.maxima.max() < abs(scan.candidates[0].sigma) else ""
    lines = [
        f"Global p = {scan.global_p:.2g} +- {scan.error:.1g}{floor} for the strongest feature in "
        f"{data}, from {len(scan.maxima)} mocks of {null.name}"
    ]
    for one in scan.candidates[:_CANDIDATES_SHOWN]:
        kind = "excess" if one.sigma > 0 else "deficit"
        lines.append(
            f"  {kind} at k = {one.k_min:.3g} to {one.k_max:.3g}: {abs(one.sigma):.1f} sigma, "
            f"local p {one.local_p:.2g}, global p {one.global_p:.2g}"
        )
    return lines


def _fit(one: Estimate) -> str:
    return (
        f"chi2 {one.chi2:.1f} for {one.n_data} data (PTE {one.pte:.2g}), "
        f"{one.dof:.1f} degrees of freedom, "
        f"strength {one.strength:.4g}"
    )


def _null(null: NullTest) -> list[str]:
    lines = [f"Null {null.name}: chi2 {null.chi2:.1f}, n_s {null.params['n_s']:.3f}"]
    for one in null.ranges:
        tested = (
            ""
            if one.confidence is None
            else f"; confidence {one.confidence:.1%} +- {one.error:.1%}"
        )
        lines.append(_departure(one) + tested)
    return lines


def _departure(one: Departure) -> str:
    return (
        f"  k = {one.k_min:g} to {one.k_max:g}: up to {one.n_sigma_I:+.1f} sigma I, "
        f"{one.n_sigma_II:+.1f} sigma II"
    )
