"""The figure of how well a chain mixes: traces and cusum paths."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.arrays import Array
from cobaya_pps.chains.chain import Chain
from cobaya_pps.plots.parameters import Marginal
from cobaya_pps.plots.style import COLOURS

_MOST_PARAMETERS = 10
_MOST_POINTS = 3000


def cusum(values: Array, weights: Array, mean: float, sd: float) -> Array:
    """The running sum of deviations from the mean, in units of sd times the total weight.

    This is the path of Yu and Mykland (1998). A chain that mixes well gives a jagged one, which
    strays by about one over the square root of its effective samples.
    """
    return np.cumsum(weights * (values - mean)) / (sd * weights.sum())


def plot_mixing(chain: Chain, marginals: Sequence[Marginal]) -> Figure:
    """The trace and cusum path of the sampled parameters; of many, those that mix worst."""
    sampled = [row for row in marginals if row.name in chain.sampled]
    worst = sorted(sampled, key=lambda row: row.ess)[:_MOST_PARAMETERS]
    shown = [row for row in sampled if row in worst]
    figure = Figure(figsize=(7, 0.8 + 0.85 * len(shown)), layout="constrained")
    grid = figure.subplots(len(shown), 2, sharex=True, squeeze=False)
    rng = np.random.default_rng(0)
    for row, (trace, path) in zip(shown, grid, strict=True):
        for number, part in enumerate(chain.collections):
            values, weights = (part.data[name].to_numpy(float) for name in (row.name, "weight"))
            some = slice(None, None, len(values) // _MOST_POINTS + 1)
            steps, colour = np.cumsum(weights)[some], COLOURS[number % len(COLOURS)]
            trace.plot(steps, values[some], color=colour, lw=0.3, rasterized=True)
            path.plot(steps, cusum(values, weights, row.mean, row.sd)[some], color=colour, lw=0.7)
        order = rng.permutation(len(values))
        ideal = cusum(values[order], weights[order], np.average(values, weights=weights), row.sd)
        path.plot(np.cumsum(weights[order])[some], ideal[some], color="0.6", lw=0.5, zorder=0)
        trace.set_ylabel(f"${row.label}$")
    grid[0, 0].set_title("trace")
    grid[0, 1].set_title("cusum (grey: the same samples, shuffled)")
    for axes in grid[-1]:
        axes.set_xlabel("accumulated weight")
    return figure
