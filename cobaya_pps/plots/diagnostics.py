"""Figures of a deconvolution's resolution, its correlations and its scan for features."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from cobaya_pps.analysis.results import Deconvolution, ScanTest
from cobaya_pps.arrays import cell_edges, stretches
from cobaya_pps.inference.modes import spread_out
from cobaya_pps.plots.estimates import k_limits
from cobaya_pps.plots.style import COLOURS, K_LABEL, hatch

_MOST_CELLS = 300


def plot_resolution(result: Deconvolution) -> Figure:
    """A few of the kernels through which the estimate sees the truth, above the width of each."""
    figure = Figure(figsize=(6.5, 5.2), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True)
    k, seen = result.k, result.k[result.constrained]
    places = np.geomspace(seen[0], seen[-1], len(COLOURS) + 2)[1:-1]
    nodes = np.unique(np.searchsorted(k, places).clip(max=len(k) - 1))
    kernels = result.modes.resolution(result.strength, nodes)
    for node, kernel, colour in zip(nodes, kernels, COLOURS, strict=False):
        density = (kernel / np.gradient(np.log(k)))[1:-1]
        upper.plot(k[1:-1], density / np.abs(density).max(), color=colour, lw=1)
        upper.plot(k[node], 1.1, "v", color=colour, ms=4)
    upper.axhline(0, color="0.5", lw=0.5)
    upper.set_ylabel("kernel at each marked $k$")
    lower.loglog(k, result.resolution_width, color=COLOURS[0], label="width of the kernel")
    lower.loglog(k, np.gradient(np.log(k)), color="0.5", ls=":", label="spacing of the nodes")
    lower.set(xlabel=K_LABEL, ylabel=r"$\Delta\ln k$", xlim=k_limits(result))
    for axes, label in ((upper, None), (lower, "unconstrained")):
        hatch(axes, stretches(k, result.unconstrained), label)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_correlation(result: Deconvolution) -> Figure:
    """The correlation between nodes, for each kind of error."""
    figure = Figure(figsize=(8, 3.7), layout="constrained")
    panels, k = figure.subplots(1, 2, sharey=True), result.k
    nodes = spread_out(np.log(k), _MOST_CELLS)
    edges = cell_edges(k[nodes])
    kinds = {"I": result.modes.covariance_I, "II": result.modes.covariance_II}
    for axes, (kind, among) in zip(panels, kinds.items(), strict=True):
        covariance = among(result.strength, nodes)
        values = covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        mesh = axes.pcolormesh(
            edges, edges, values, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True
        )
        axes.set(xscale="log", yscale="log", xlabel=K_LABEL, title=f"type {kind}")
        axes.set(xlim=k_limits(result), ylim=k_limits(result))
    panels[0].set_ylabel(K_LABEL)
    figure.colorbar(mesh, ax=panels, label="correlation")
    return figure


def plot_scan(scan: ScanTest) -> Figure:
    """Every window's statistic, above the largest of them among the null's mocks."""
    figure = Figure(figsize=(6.5, 5.8), layout="constrained")
    upper, lower = figure.subplots(2, height_ratios=[1.7, 1])
    top, strongest = scan.candidates[0], np.argmax(np.abs(scan.sigma))
    centres, widths = np.sqrt(scan.k_min * scan.k_max), np.log(scan.k_max / scan.k_min)
    # A tile for each position and width, on which the strength that stands out most lies on top.
    across, up = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])
    corners = [
        centres[:, None] * np.exp(across * widths[:, None] / 6),
        widths[:, None] * 2 ** (up / 2),
    ]
    order, reach = np.argsort(np.abs(scan.sigma)), max(4, abs(top.sigma))
    tiles = PolyCollection(list(np.stack(corners, axis=-1)[order]), array=scan.sigma[order])
    tiles.set(cmap="RdBu_r", clim=(-reach, reach), linewidth=0, rasterized=True)
    upper.add_collection(tiles)
    upper.plot(centres[strongest], widths[strongest], "o", ms=10, mfc="none", color="black")
    upper.set_facecolor("0.85")
    upper.set(xscale="log", yscale="log", xlabel=K_LABEL, ylabel=r"width of the window in $\ln k$")
    figure.colorbar(tiles, ax=upper, label=r"departure from the null, in $\sigma$")
    lower.hist(scan.maxima, 30, color=COLOURS[0], alpha=0.5, label=f"{len(scan.maxima)} mocks")
    lower.axvline(abs(top.sigma), color=COLOURS[1], label=f"data: global $p$ = {top.global_p:.2g}")
    lower.set(xlabel=r"largest departure anywhere, in $\sigma$", ylabel="mocks")
    figure.legend(loc="outside lower center", ncols=2)
    return figure
