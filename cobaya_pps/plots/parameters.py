"""The table of a chain's parameters, in text and in LaTeX."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cobaya.tools import get_scipy_1d_pdf

from cobaya_pps.bridge.bases.smoothness import ROUGHNESS
from cobaya_pps.chains.chain import Chain
from cobaya_pps.chains.reconstruction import LEVELS
from cobaya_pps.inference.chains import moments, quantiles
from cobaya_pps.plots.text import for_latex, math_label


@dataclass(frozen=True)
class Marginal:
    """One parameter's marginal posterior.

    Attributes
    ----------
    quantiles
        At `LEVELS`.
    ess
        Effective samples.
    touches
        ``lower``, ``upper``, both or neither: the bounds with over 1% of the posterior within a
        quarter of a standard deviation. A Gaussian has that at 2.3 sigma.
    """

    name: str
    label: str
    mean: float
    sd: float
    quantiles: list[float]
    ess: float
    touches: list[str]


def marginals(chain: Chain) -> list[Marginal]:
    """The marginals of every parameter that varies in `chain`."""
    result = []
    for name, ess in chain.effective_samples().items():
        if not math.isfinite(ess):
            continue
        values, info = chain[name], chain.info["params"][name]
        mean, sd = moments(values, chain.weights)
        if "prior" in info:
            bounds = get_scipy_1d_pdf(info["prior"]).support()
        else:
            bounds = (None, None) if name == ROUGHNESS else (info.get("min"), info.get("max"))
        touches = [
            side
            for side, bound in zip(("lower", "upper"), bounds, strict=True)
            if bound is not None
            and np.average(np.abs(values - bound) < sd / 4, weights=chain.weights) > 0.01
        ]
        levels = quantiles(values, chain.weights, LEVELS).tolist()
        label = math_label(name, info.get("latex"))
        result.append(Marginal(name, label, float(mean), float(sd), levels, ess, touches))
    return result


def as_text(title: str, rows: Sequence[Marginal]) -> str:
    """An aligned table, and a line that names the parameters at a bound."""
    cells = [["parameter", "mean", "sd", *(f"{100 * level:g}%" for level in LEVELS), "ESS"]]
    cells += [
        [row.name, *_rounded(row, [row.mean, row.sd, *row.quantiles]), f"{row.ess:.0f}"]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])
        for name, *numbers in cells
    ]
    touching = [f"{row.name} ({' and '.join(row.touches)})" for row in rows if row.touches]
    return "\n".join([title, *lines, f"Touching a bound: {', '.join(touching) or 'none'}", ""])


def as_latex(title: str, rows: Sequence[Marginal]) -> str:
    """A ``tabular`` that needs no package."""
    lines = [
        r"\begin{tabular}{lccc}",
        rf"\multicolumn{{4}}{{c}}{{{for_latex(title)}}} \\ \hline",
        r"Parameter & Mean & Median, 68\% & 95\% interval \\ \hline",
    ]
    for row in rows:
        lowest, low, median, high, highest = row.quantiles
        numbers = [row.mean, row.sd, median, high - median, median - low, lowest, highest]
        mean, sd, centre, up, down, first, last = _rounded(row, numbers, latex=True)
        mark = r"\,$^\dagger$" if row.touches else ""
        lines.append(
            rf"${row.label}${mark} & ${mean} \pm {sd}$ & ${{{centre}}}^{{+{up}}}_{{-{down}}}$ & "
            rf"$[{first}, {last}]$ \\[2pt]"
        )
    lines.append(r"\hline")
    if any(row.touches for row in rows):
        lines.append(r"\multicolumn{4}{l}{$^\dagger$ The posterior touches a bound of the prior.}")
    return "\n".join([*lines, r"\end{tabular}", ""])


def _rounded(row: Marginal, numbers: Sequence[float], latex: bool = False) -> list[str]:
    """`numbers` to the second significant digit of the standard deviation."""
    decimals = 1 - math.floor(math.log10(row.sd))
    if decimals <= 7:
        return [f"{number:.{max(decimals, 0)}f}" for number in numbers]
    exponent = math.floor(math.log10(max(abs(row.mean), row.sd)))
    suffix = rf"\times10^{{{exponent}}}" if latex else f"e{exponent}"
    return [f"{number / 10**exponent:.{decimals + exponent}f}{suffix}" for number in numbers]
