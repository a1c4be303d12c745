"""The scores of a range of strengths, as a table and as a figure."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.analysis.curve import CrossValidation
from cobaya_pps.analysis.goodness import leading
from cobaya_pps.analysis.strength import EVIDENCE
from cobaya_pps.plots.style import COLOURS


def as_text(result: CrossValidation) -> str:
    """The verdict, then a row for each strength."""
    data = "SIMULATED data" if result.simulated else "the data"
    if result.misfit:
        return "\n".join([*leading(result.warnings), "No strength is scored.", *result.notes])
    lines = [
        f"By {result.method}, {data} prefer {result.verdict()}",
        f"For a band that allows for features {result.feature_width:g} wide in ln k, "
        f"use nodes at most that far apart and strength = {result.band_strength:.2g}",
        f"Fit: {result.describe_fit()}",
        *result.notes,
        "",
    ]
    lines.append(f"{'strength':>10}{'dof':>8}{'score':>11}{'error':>8}")
    errors = (
        [""] * len(result.dof) if result.errors is None else map("{:.2f}".format, result.errors)
    )
    for row in zip(result.strengths, result.dof, result.scores, errors, strict=True):
        lines.append("{:10.3g}{:8.2f}{:11.2f}{:>8}".format(*row))
    return "\n".join(lines)


def plot_scores(result: CrossValidation) -> Figure:
    """Each score above the lowest, with its error, over the degrees of freedom."""
    figure = Figure(figsize=(6.5, 4.8), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[2.4, 1])
    least, excess = (
        result.strengths[result.strengths > 0].min(),
        result.scores - result.scores.min(),
    )
    # A strength of zero stands one decade left of the rest.
    places = np.maximum(result.strengths, least / 10)
    style: dict[str, Any] = {"marker": "o", "ms": 3, "color": COLOURS[0]}
    upper.errorbar(places, excess, result.errors, lw=1.2, elinewidth=0.6, **style)
    lower.semilogx(places, result.dof, lw=1.2, **style)
    if result.strengths[0] == 0:
        upper.annotate(r"$\lambda = 0$", (places[0], excess[0]), (4, 5), textcoords="offset points")
    assert result.interval
    low, high = np.maximum(result.interval, places[0])
    upper.axvspan(low, high, color=COLOURS[1], alpha=0.15, lw=0, label=result.verdict())
    if places[0] <= result.ceiling <= places[-1]:
        label = f"the most that allows for features {result.feature_width:g} wide"
        upper.axvline(result.ceiling, color=COLOURS[2], ls="--", lw=1, label=label)
    upper.axhline(0, color="0.5", lw=0.5)
    name = r"$-2\ln$ evidence" if result.method == EVIDENCE else rf"$\chi^2$ by {result.method}"
    upper.set_ylabel(name.replace("_", "-") + ", less the lowest")
    figure.legend(loc="outside lower center")
    lower.set(xlabel=r"strength $\lambda$", ylabel="degrees of freedom")
    return figure
