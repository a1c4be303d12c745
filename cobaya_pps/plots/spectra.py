"""The figure of D_l against the binned data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.arrays import ALL_SPECTRA, PP, Array
from cobaya_pps.likelihoods.base import Measurement
from cobaya_pps.plots.style import COLOURS
from cobaya_pps.plots.text import for_figure

_TICKS = (2, 10, 40, 100, 200, 400, 600, 900, 1500, 2000, 3000, 5000)
_FEW_BANDS = 60
_SECOND: dict[str, Any] = {"color": COLOURS[1], "ls": "--", "lw": 1.2}


def bin_spectrum(measurement: Measurement, dl: Array) -> tuple[Array, Array, Array, Array]:
    """Multipole, data, error and model in bins, each weighted by the inverse variance.

    The errors leave out the correlations, which are strong between broad bands: those stay apart.
    """
    ell, weights = measurement.ell, 1 / measurement.variance
    edges = [int(ell[0])]
    while edges[-1] <= ell[-1]:
        edges.append(edges[-1] + int(np.clip(0.3 * edges[-1], 1, max(ell[-1] / 22, 10))))
    if len(edges) > 2 and ell[-1] + 1 - edges[-2] < (edges[-1] - edges[-2]) / 2:
        del edges[-2]  # A sliver at the end joins its neighbour.
    starts = np.unique(np.searchsorted(ell, edges[:-1]))
    if len(ell) <= _FEW_BANDS:
        starts = np.arange(len(ell))
    total = np.add.reduceat(weights, starts)
    centre, data, model = (
        np.add.reduceat(weights * values, starts) / total
        for values in (ell, measurement.data, dl[measurement.spectrum, ell])
    )
    return centre, data, total**-0.5, model


def plot_spectra(
    every_fit: Sequence[tuple[Measurement, Array]],
    name: str,
    other: tuple[str, Array] | None = None,
) -> Figure:
    """Each measured spectrum with the ``dl`` of the model `name`, above the residuals.

    `other` is the name and ``dl`` of a second model.
    """
    rows = sorted({measurement.spectrum for measurement, _ in every_fit})
    figure = Figure(figsize=(6.5, 0.5 + 2.9 * len(rows)), layout="constrained")
    grid = figure.subplots(2 * len(rows), sharex=True, height_ratios=[3, 1] * len(rows))
    lmax = max(int(measurement.ell[-1]) for measurement, _ in every_fit)
    for row, upper, lower in zip(rows, grid[::2], grid[1::2], strict=True):
        fits = [fit for fit in every_fit if fit[0].spectrum == row]
        ell = np.arange(2, max(measurement.ell[-1] for measurement, _ in fits) + 1)
        curve = fits[0][1][row, ell]
        upper.plot(ell, curve, color=COLOURS[0], lw=1.2, label=for_figure(name))
        for number, (measurement, dl) in enumerate(fits):
            centre, data, error, model = bin_spectrum(measurement, dl)
            style = {"fmt": "o", "ms": 2.5, "lw": 0.7, "color": "black"}
            # A bin's mean lies off a curved spectrum, so it is drawn as far off as its residual.
            shown = np.interp(centre, ell, curve) + data - model
            label = None if number else "binned data, without their correlations"
            upper.errorbar(centre, shown, error, label=label, **style)
            lower.errorbar(centre, (data - model) / error, 1, **style)
            if other:
                binned = bin_spectrum(measurement, other[1])[3]
                lower.plot(centre, (binned - model) / error, **_SECOND)
        if other:
            upper.plot(ell, other[1][row, ell], label=other[0], **_SECOND)
        # Noise-dominated bins must not flatten the model.
        reach, (low, high) = np.ptp(curve), upper.get_ylim()
        upper.set_ylim(max(low, curve.min() - reach), min(high, curve.max() + reach))
        upper.set_ylabel(_label(row))
        lower.axhline(0, color=COLOURS[0], lw=0.8)
        lower.set_ylabel(r"residual$/\sigma$")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    grid[-1].set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
    grid[-1].set(xlabel=r"$\ell$", xticks=[x for x in _TICKS if x <= lmax], xlim=(1.2, 1.02 * lmax))
    return figure


def _label(row: int) -> str:
    if row == PP:
        return r"$[\ell(\ell+1)]^2 C_\ell^{\phi\phi}/2\pi$"
    return rf"$D_\ell^{{{ALL_SPECTRA[row].upper()}}}\ [\mu\mathrm{{K}}^2]$"
