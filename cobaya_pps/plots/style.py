"""The look of the figures, and how they are saved."""

import logging
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cobaya_pps.analysis.goodness import leading
from cobaya_pps.io import files

FORMATS = ("pdf", "png")
K_LABEL = r"$k\ [\mathrm{Mpc}^{-1}]$"
POWER_LABEL = r"$10^9\,\mathcal{P}(k)$"
MOST_MARKERS = 60
_DPI, _LETTERS_PER_INCH = 200, 16
_ALERT = "#b00020"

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


def save_figure(
    draw: Callable[[], Figure], stem: Path, simulated: bool, warnings: Sequence[str] = ()
) -> None:
    """Draw a figure under any `warnings`, and write it to `stem` in each of `FORMATS`."""
    with matplotlib.rc_context(RC), _quiet_fonts():
        figure = draw()
        if simulated:
            figure.text(0.995, 1.0, "Simulated data", ha="right", va="bottom", color=_ALERT)
        if warnings:
            width = int(_LETTERS_PER_INCH * figure.get_figwidth())
            text = "\n".join(textwrap.fill(line, width) for line in leading(warnings))
            height = 1 + 0.2 * simulated / figure.get_figheight()
            figure.text(0.005, height, text, va="bottom", color=_ALERT, parse_math=False)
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


@contextmanager
def _quiet_fonts() -> Iterator[None]:
    """At Cobaya's level of logging, INFO, this library lists each table of each font."""
    level = (log := logging.getLogger("fontTools")).level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
