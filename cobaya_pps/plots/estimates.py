"""Figures of deconvolved spectra, of the kinds in Tocchini-Valentini, Hoffman and Silk (2006)."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cobaya_pps.analysis.results import Deconvolution, Ensemble, Estimate, NullTest
from cobaya_pps.arrays import Array, stretches
from cobaya_pps.plots.style import COLOURS, K_LABEL, MOST_MARKERS, POWER_LABEL, hatch
from cobaya_pps.plots.text import for_figure
from cobaya_pps.spectrum.coverage import describe_width

_BLUE, _RED = COLOURS[:2]


def plot_estimate(result: Deconvolution) -> Figure:
    """The reconstruction with both kinds of error, and the first null: the paper's figure 3."""
    figure, (axes,) = _panels(1)
    _draw_estimate(axes, result, result.nulls[0].name)
    if result.truth is not None:
        _line(axes, result, result.truth, color="black", ls="--", lw=1.1, label="truth")
    _fill(axes, result, result.power, 1.96 * result.sigma_I, alpha=0.08, label="95% band, type I")
    if result.feature_width is not None:
        axes.set_title(describe_width(result.feature_width), fontsize="medium", loc="left")
    return _finish(figure, axes)


def plot_variants(result: Deconvolution) -> Figure:
    """Each variant beside the reconstruction that it varies: figures 6 to 8."""
    figure, panels = _panels(len(result.variants))
    for axes, variant in zip(panels, result.variants, strict=True):
        _draw_estimate(axes, variant, result.nulls[0].name)
        _line(axes, result, result.power, color="black", ls=":", lw=1, label="unchanged")
        axes.set_title(for_figure(variant.name), fontsize="medium")
        axes.minorticks_off()
    return _finish(figure, panels[0])


def plot_overlay(estimates: Sequence[Estimate]) -> Figure:
    """Several reconstructions in one frame, with the type II errors of the first."""
    figure, (axes,) = _panels(1)
    first, styles = estimates[0], itertools.product(("-", "--", ":"), COLOURS)
    for one, (style, colour) in zip(estimates, styles, strict=False):
        _line(axes, one, one.power, color=colour, ls=style, lw=1, label=for_figure(one.name))
    _fill(axes, first, first.power, first.sigma_II, alpha=0.2, label="type II errors of the first")
    _frame(axes, first, *(edge for x in estimates for edge in _seen(x, x.power, x.sigma_II)))
    limits = [k_limits(one) for one in estimates]
    axes.set_xlim(np.min(limits), np.max(limits))
    return _finish(figure, axes, columns=2)


def plot_null(result: Deconvolution, null: NullTest) -> Figure:
    """The mocks of `null` and the data, above a check of the mocks: figures 1, 2 and 4."""
    assert null.mocks is not None
    figure = Figure(figsize=(6.5, 5.4), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=[2.6, 1])
    _draw_mocks(upper, result, null.power, null.mocks, for_figure(null.name))
    _line(upper, result, result.power, color=_RED, lw=1.3, label="data")
    band = _seen(result, null.mocks.mean, 2 * null.mocks.scatter)
    _frame(upper, result, *band, *_seen(result, result.power, 0 * result.power))
    for i, one in enumerate(null.ranges):
        height, place = 0.93 - 0.07 * (i % 4), upper.get_xaxis_transform()
        label, ends = None if i else "confidence of a departure", [one.k_min, one.k_max]
        upper.plot(ends, [height] * 2, "|-", color="0.3", lw=0.8, transform=place, label=label)
        text = f"{one.confidence:.1%}"
        left = max(one.k_min, upper.get_xlim()[0])
        upper.text(left, height + 0.015, f" {text}", size="small", transform=place, clip_on=True)
    bias, scatter = result.mock_checks(null)
    lower.plot(result.k, scatter, color=COLOURS[2], lw=1, label="scatter of the mocks")
    lower.plot(result.k, bias, color=COLOURS[3], lw=1, label="their bias")
    for level in (0, 1):
        lower.axhline(level, color="0.5", lw=0.5)
    hatch(lower, stretches(result.k, result.unconstrained))
    low, high = np.clip(lower.get_ylim(), -5, 5)
    lower.set(xlabel=K_LABEL, ylabel=r"in units of $\sigma_\mathrm{II}$", ylim=(low, high))
    upper.set_ylabel(POWER_LABEL)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def plot_injections(result: Deconvolution) -> Figure:
    """Each injected spectrum, and what comes back of it."""
    figure, panels = _panels(len(result.injections))
    for axes, one in zip(panels, result.injections, strict=True):
        title, edges = for_figure(one.name), [one.power, one.noiseless]
        if one.mocks is None:
            _line(axes, result, one.power, color="black", lw=0.8, label="injected")
        else:
            _draw_mocks(axes, result, one.power, one.mocks, "injected")
            edges += result.band(one.mocks.mean, one.mocks.scatter)
        _line(axes, result, one.noiseless, color=_RED, ls=":", label="recovered without noise")
        if one.detection_rate is not None:
            title += f": detected in {one.detection_rate:.0%} of mocks"
        axes.set_title(title, fontsize="medium")
        _frame(axes, result, *(edge[_framed(result)] for edge in edges))
    return _finish(figure, panels[0])


def k_limits(one: Estimate) -> tuple[float, float]:
    """The range of k that is worth drawing: little beyond what the data constrain."""
    seen = one.k[_framed(one)]
    return max(one.k[0], seen[0] / 5), min(one.k[-1], seen[-1] * 5)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    size = (6.5, 4.1) if count == 1 else (9, 0.9 + 2.5 * rows)
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for axes in panels[-columns:]:
        axes.set_xlabel(K_LABEL)
    for axes in panels[::columns]:
        axes.set_ylabel(POWER_LABEL)
    return figure, panels


def _finish(figure: Figure, axes: Axes, columns: int = 3) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=columns)
    return figure


def _draw_estimate(axes: Axes, one: Estimate, null_name: str) -> None:
    marker = "o" if len(one.k) <= MOST_MARKERS else ""
    _line(axes, one, one.power, color=_BLUE, lw=1.3, marker=marker, ms=3, label="reconstruction")
    _fill(axes, one, one.power, one.sigma_I, alpha=0.15, label="type I errors")
    _fill(axes, one, one.power, one.sigma_II, alpha=0.25, label="type II errors")
    _line(axes, one, one.null_power, color=_RED, lw=1, label=for_figure(null_name))
    if one.negative.any():
        axes.axhline(0, color="black", lw=0.5)
        negative = np.where(one.negative, one.power, np.nan)
        _line(axes, one, negative, color="#b00020", ls="", marker=".", ms=3, label="negative")
    _frame(axes, one, *_seen(one, one.power, one.sigma_I))


def _draw_mocks(axes: Axes, result: Estimate, truth: Array, mocks: Ensemble, name: str) -> None:
    _line(axes, result, truth, color="black", lw=0.8, label=name)
    _line(
        axes, result, mocks.mean, color=_BLUE, ls="--", lw=1.2, label=f"mean of {mocks.count} mocks"
    )
    _fill(axes, result, mocks.mean, mocks.scatter, alpha=0.25, label=r"$1\sigma$ and $2\sigma$")
    _fill(axes, result, mocks.mean, 2 * mocks.scatter, alpha=0.12)


def _line(axes: Axes, one: Estimate, power: Array, **style: Any) -> None:
    axes.plot(one.k, 1e9 * power, **style)


def _fill(axes: Axes, one: Estimate, centre: Array, sigma: Array, **style: Any) -> None:
    # Where the data say nothing a band can be too tall for a PDF to hold.
    low, high = np.clip(1e9 * np.array(one.band(centre, sigma)), -1e3, 1e3)
    axes.fill_between(one.k, low, high, color=_BLUE, lw=0, **style)


def _framed(one: Estimate) -> Array:
    """The constrained nodes and their neighbours, which bracket all that is measured."""
    return np.convolve(one.constrained, [1, 1, 1], "same") > 0


def _seen(one: Estimate, centre: Array, sigma: Array) -> list[Array]:
    return [edge[_framed(one)] for edge in one.band(centre, sigma)]


def _frame(axes: Axes, one: Estimate, *values: Array) -> None:
    """Frame `values`, up to four times the typical P, and hatch what the data do not constrain."""
    shown, typical = 1e9 * np.concatenate(values), 1e9 * np.median(one.null_power)
    low, high = max(shown.min(), -2 * typical), min(shown.max(), 4 * typical)
    margin = 0.12 * max(high - low, 0.02 * typical)
    bottom = max(low - margin, 0) if one.logarithmic else low - margin
    axes.set(xscale="log", xlim=k_limits(one), ylim=(bottom, high + margin))
    hatch(axes, stretches(one.k, one.unconstrained), "unconstrained")
