"""GetDist's triangle plots."""

import contextlib
import io
from collections.abc import Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest import mock

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cobaya_pps.chains.chain import Chain
from cobaya_pps.plots.parameters import Marginal
from cobaya_pps.plots.style import COLOURS
from cobaya_pps.plots.text import for_figure


def plot_triangle(chains: Sequence[Chain], shown: Sequence[Marginal]) -> Figure:
    """The 68% and 95% contours of the parameters `shown`, with the chains overlaid."""
    with contextlib.redirect_stdout(io.StringIO()):  # GetDist announces each chain.
        samples = [chain.to_getdist() for chain in chains]
    for one in samples:
        for row in shown:
            if (parameter := one.paramNames.parWithName(row.name)) is not None:
                parameter.label = row.label
    with mock.patch("matplotlib.use"):  # GetDist would switch the backend as it is imported.
        plots = import_module("getdist.plots")
    plotter = plots.get_subplot_plotter(width_inch=min(8, 1.5 + 1.2 * len(shown)))
    plotter.settings.figure_legend_frame = False
    plotter.settings.axes_fontsize, plotter.settings.axes_labelsize = 10, 13
    plotter.settings.scaling = False
    colours = list(COLOURS[: len(chains)])
    with mock.patch.object(plots, "plt", SimpleNamespace(figure=_figure)):
        plotter.triangle_plot(
            samples,
            [row.name for row in shown],
            filled=[True] + [False] * (len(chains) - 1),
            contour_colors=colours,
            legend_labels=[for_figure(chain.name) for chain in chains],
        )
    return plotter.fig


def _figure(**options: Any) -> Figure:
    """In place of pyplot's, which would open a window and become the caller's current figure."""
    return FigureCanvasAgg(Figure(**options)).figure
