"""Figures of P(k) and of its spectral index."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cobaya_pps.arrays import Array
from cobaya_pps.chains.reconstruction import K_REFERENCE, Reconstruction
from cobaya_pps.plots.style import COLOURS, K_LABEL, MOST_MARKERS, POWER_LABEL, hatch
from cobaya_pps.plots.text import for_figure
from cobaya_pps.spectrum.coverage import describe_width

_WIDEST = 10  # A band this many times wider than the best ones may leave the frame.


def plot_power(reconstructions: Sequence[Reconstruction]) -> Figure:
    """The median of P with its 68% and 95% bands, the knots, and any true spectrum."""
    figure = Figure(figsize=(6.5, 3.9), layout="constrained")
    axes, first = figure.subplots(), reconstructions[0]
    truth = None if first.truth is None else 1e9 * first.truth[0]
    draw_bands(axes, reconstructions, [1e9 * r.power for r in reconstructions], truth)
    for result, colour in zip(reconstructions, COLOURS, strict=False):
        if 0 < len(result.node_k) <= MOST_MARKERS:
            label = "knots" if result is first else None
            median = 1e9 * result.node_power[2]
            axes.plot(result.node_k, median, "o", ms=4, mfc="white", color=colour, label=label)
    axes.set(xlabel=K_LABEL, ylabel=POWER_LABEL)
    if len(reconstructions) == 1 and first.feature_width is not None:
        axes.set_title(describe_width(first.feature_width), fontsize="medium", loc="left")
    axes.set_ylim(bottom=max(0, axes.get_ylim()[0]))
    figure.legend(loc="outside lower center", ncols=3 if len(reconstructions) > 1 else 6)
    return figure


def plot_index(reconstructions: Sequence[Reconstruction]) -> Figure:
    """The spectral index of Sealfon et al., equation 6, above the local slope."""
    figure = Figure(figsize=(6.5, 5.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    truth = reconstructions[0].truth
    draw_bands(upper, reconstructions, [r.index for r in reconstructions], _row(truth, 1))
    draw_bands(lower, reconstructions, [r.slope for r in reconstructions], _row(truth, 2))
    for axes in (upper, lower):
        axes.axhline(1, color="black", lw=0.6, ls=":")
    upper.set_ylabel(rf"$\tilde n(k)$ about $k_0 = {K_REFERENCE}\,\mathrm{{Mpc}}^{{-1}}$")
    lower.set(xlabel=K_LABEL, ylabel=r"$1 + \mathrm{d}\ln\mathcal{P}/\mathrm{d}\ln k$")
    columns = 3 if len(reconstructions) > 1 else 5
    figure.legend(*upper.get_legend_handles_labels(), loc="outside lower center", ncols=columns)
    return figure


def _row(table: Array | None, index: int) -> Array | None:
    return None if table is None else table[index]


def draw_bands(
    axes: Axes,
    reconstructions: Sequence[Reconstruction],
    bands: Sequence[Array],
    truth: Array | None,
) -> None:
    """Each of `bands` about its median, framed where the data measure it."""
    first, alone = reconstructions[0], len(reconstructions) == 1
    for result, band, colour in zip(reconstructions, bands, COLOURS, strict=False):
        label = "median" if alone else for_figure(result.name)
        axes.plot(result.k, band[2], color=colour, lw=1.5, label=label)
        for (low, high), alpha, name in ((band[[1, 3]], 0.3, "68%"), (band[[0, 4]], 0.13, "95%")):
            named = name if result is first else None
            axes.fill_between(result.k, low, high, color=colour, alpha=alpha, lw=0, label=named)
    if truth is not None:
        axes.plot(first.k, truth, color="black", ls="--", lw=1.1, label="truth")
    whose = "" if alone else f" ({for_figure(first.name)})"
    hatch(axes, first.prior_dominated_ranges(), "prior-dominated" + whose)
    # Frame what the data measure: an unconstrained end can be a hundred times wider.
    measured = [b[:, ~r.prior_dominated] for r, b in zip(reconstructions, bands, strict=True)]
    everything = np.hstack(bands)
    core = np.hstack(measured) if any(part.size for part in measured) else everything
    core = core[:, core[3] - core[1] <= _WIDEST * np.quantile(core[3] - core[1], 0.1)]
    low, high = core[1].min(), core[3].max()
    span = max(high - low, 0.05)
    axes.set_ylim(
        max(everything.min(), low - 0.6 * span) - 0.06 * span,
        min(everything.max(), high + 0.6 * span) + 0.06 * span,
    )
    axes.set_xscale("log")
    ends = [result.k[[0, -1]] for result in reconstructions]
    axes.set_xlim(np.min(ends) / 1.08, np.max(ends) * 1.08)
