"""The look of the figures."""

from typing import Any

from matplotlib.figure import Figure

COLOURS = ("#0b5cad", "#d55e00", "#009e73", "#cc79a7", "#555555", "#e69f00")
"""One for each chain; they stay distinct under colour blindness."""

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


def mark_simulated(figure: Figure) -> None:
    """Say above `figure` that it does not show real data."""
    figure.text(0.995, 1.0, "Simulated data", ha="right", va="bottom", color="#b00020")
