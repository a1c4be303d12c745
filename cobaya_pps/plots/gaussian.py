"""A chain of bins beside the deconvolution of the same model: how good its Gaussian errors are."""

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.plots.power import draw_bands
from cobaya_pps.plots.style import COLOURS, K_LABEL, POWER_LABEL, hatch
from cobaya_pps.workflows.gaussian import GaussianComparison


def plot_gaussian(both: GaussianComparison) -> Figure:
    """The two bands, above their differences."""
    figure = Figure(figsize=(6.5, 5.6), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[2.6, 1])
    sampled, gaussian = both.sampled, both.gaussian
    draw_bands(upper, [sampled], [1e9 * sampled.power], None)
    upper.plot(gaussian.k, 1e9 * gaussian.power, color=COLOURS[1], lw=1, label="deconvolution")
    edges = 1e9 * np.array(gaussian.band(gaussian.power, gaussian.sigma_I))
    upper.plot(
        gaussian.k, edges.T, color=COLOURS[1], lw=0.8, ls="--", label=["its type I errors", None]
    )
    upper.set(ylabel=POWER_LABEL, ylim=np.maximum(upper.get_ylim(), 0))
    shift, width = both.differences()
    lower.plot(gaussian.k, width, color=COLOURS[2], lw=1, label="half the 68% band")
    lower.plot(gaussian.k, shift, color=COLOURS[3], lw=1, label="median less deconvolution")
    for level in (0, 1):
        lower.axhline(level, color="0.5", lw=0.5)
    hatch(lower, sampled.prior_dominated_ranges())
    lower.set(xlabel=K_LABEL, ylabel=r"in units of $\sigma_\mathrm{I}$")
    figure.legend(loc="outside lower center", ncols=4)
    return figure
