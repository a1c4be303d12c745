"""The look of the figures, and how they are saved."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cobaya_pps import files

FORMATS = ("pdf", "png")
K_LABEL = r"$k\ [\mathrm{Mpc}^{-1}]$"
POWER_LABEL = r"$10^9\,\mathcal{P}(k)$"
MOST_MARKERS = 60
_DPI = 200

COLOURS = ("#0b5cad", "#d55e00", "#009e73", "#cc79a7", "#555555", "#e69f00")
"""One for each chain or curve; they stay distinct under colour blindness."""

RC: dict[Any, Any] = {
    "font.size": 10,
    "font.family": "STIXGeneral",
    "mathtext.fontset": "stix",
    "text.usetex": False,
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}


def hatch(axes: Axes, ranges: Sequence[Sequence[float]], label: str | None = None) -> None:
    """Mark `ranges` of k in which the curves should not be believed."""
    for number, (low, high) in enumerate(ranges):
        shown = None if number else label
        axes.axvspan(low, high, fc="none", ec="0.75", hatch="///", lw=0, zorder=0, label=shown)


def save_figure(draw: Callable[[], Figure], stem: Path, simulated: bool) -> None:
    """Draw a figure, and write it to `stem` with the suffix of each of `FORMATS`."""
    # Cobaya sets every logger to INFO, at which this one lists each table of each font.
    logging.getLogger("fontTools").setLevel(logging.WARNING)
    with matplotlib.rc_context(RC):
        figure = draw()
        if simulated:
            figure.text(0.995, 1.0, "Simulated data", ha="right", va="bottom", color="#b00020")
        # Lay it out once, and not twice for each format.
        figure.set_dpi(_DPI)
        renderer = FigureCanvasAgg(figure).get_renderer()
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        box = figure.get_tightbbox(renderer).padded(0.1)
        for kind in FORMATS:
            with files.replacing(stem.with_name(f"{stem.name}.{kind}")) as scratch:
                figure.savefig(scratch, dpi=_DPI, bbox_inches=box)
