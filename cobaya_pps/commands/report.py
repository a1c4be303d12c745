"""Draw the figures and tables of a chain, or of several overlaid."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from cobaya_pps.analysis.goodness import leading
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.bridge.run.stored_rows import is_statistic
from cobaya_pps.chains.chain import Chain, load_chain
from cobaya_pps.chains.convergence import Convergence, convergence
from cobaya_pps.chains.reconstruction import LEVELS, Reconstruction, reconstruct
from cobaya_pps.commands.arguments import Outcome, add_burn_in, add_paths
from cobaya_pps.io import files, provenance
from cobaya_pps.plots import parameters
from cobaya_pps.plots.gaussian import plot_gaussian
from cobaya_pps.plots.mixing import plot_mixing
from cobaya_pps.plots.parameters import Marginal
from cobaya_pps.plots.power import plot_index, plot_power
from cobaya_pps.plots.spectra import plot_spectra
from cobaya_pps.plots.style import COLOURS, FORMATS, save_figure
from cobaya_pps.plots.triangle import plot_triangle
from cobaya_pps.spectrum.coverage import describe_width
from cobaya_pps.workflows.gaussian import GaussianComparison, against_deconvolution

_MOST_IN_TRIANGLE = 7
_MOST_CHOSEN = 20
_MOST_NODES = 40
_LEAST_IN_TRIANGLE = 20  # Rows, below which GetDist's densities fail.


@dataclass(frozen=True)
class ChainReport:
    """What the report found in one chain."""

    chain: Chain
    estimates: list[Marginal]
    reconstruction: Reconstruction
    convergence: Convergence
    provenance: dict[str, Any]
    gaussian: GaussianComparison | None = None

    @property
    def title(self) -> str:
        return self.chain.name + (" (simulated data)" if self.reconstruction.simulated else "")

    @property
    def warnings(self) -> list[str]:
        """The reasons not to trust it."""
        reasons = "; ".join(self.convergence.reasons)
        found = [f"The chain has not converged: {reasons}."] if reasons else []
        found += self.reconstruction.goodness.warnings
        return found + self.chain.upgrades(self.provenance["camb"])

    def findings(self) -> list[str]:
        """A line on the fit, and one on the band."""
        width = self.reconstruction.feature_width
        fit = f"Most probable sample: {self.reconstruction.goodness.describe_fit()}"
        return [fit] if width is None else [fit, f"{describe_width(width)}."]

    def brief(self) -> tuple[str, list[Marginal]]:
        """A title and rows that fit on a page: of many nodes, a few at equal steps."""
        nodes = [row.name for row in self.estimates if re.fullmatch(r"pps_\d+", row.name)]
        if len(nodes) <= _MOST_NODES:
            return self.title, self.estimates
        left_out = set(nodes) - set(_evenly(nodes, _MOST_NODES // 2))
        title = f"{self.title}, with {_MOST_NODES // 2} of its {len(nodes)} nodes"
        return title, [row for row in self.estimates if row.name not in left_out]

    def summary(self) -> dict[str, Any]:
        """The numbers, in types that JSON takes."""
        width = self.reconstruction.feature_width
        return {
            "converged": self.convergence.converged,
            "max_rhat": self.convergence.max_rhat,
            **self.reconstruction.goodness.goodness(),
            "warnings": self.warnings,
            "feature_width": None if width == np.inf else width,
            "root": self.chain.root,
            "simulated": self.reconstruction.simulated,
            "params": {
                row.name: {
                    "mean": row.mean,
                    "sd": row.sd,
                    "quantiles": dict(zip(map(str, LEVELS), row.quantiles, strict=True)),
                    "ess": row.ess,
                }
                for row in self.estimates
            },
            "min_ess": min(row.ess for row in self.estimates if not is_statistic(row.name))
            if self.estimates
            else 0,
            "at_bound": {row.name: row.touches for row in self.estimates if row.touches},
            "prior_dominated": self.reconstruction.prior_dominated_ranges(),
            "gaussian": self.gaussian and self.gaussian.summary(),
            "provenance": self.provenance,
        }


@dataclass(frozen=True)
class Report:
    """The findings for each chain, and the files written."""

    chains: list[ChainReport]
    files: list[Path]

    @property
    def warnings(self) -> list[str]:
        """Those of every chain; of several, each under its name."""
        named = len(self.chains) > 1
        return [f"{x.chain.name}: " * named + text for x in self.chains for text in x.warnings]

    def summary(self) -> dict[str, Any]:
        """The first chain's summary, with any further chains' under ``others``."""
        first, *others = (chain.summary() for chain in self.chains)
        return {**first, "others": others, "files": [str(path) for path in self.files]}

    def table(self, brief: bool = False) -> str:
        """Any warnings, and each chain's parameters; if `brief`, with only some of many nodes."""
        lines = leading(self.warnings)
        for one in self.chains:
            table = parameters.as_text(*(one.brief() if brief else (one.title, one.estimates)))
            lines += [table.rstrip(), *one.findings(), ""]
        return "\n".join(lines)


@public
def make_report(
    *roots: str | Path,
    output: str | Path | None = None,
    params: Sequence[str] | None = None,
    burn_in: float | None = None,
    packages_path: str | None = None,
    force: bool = False,
) -> Report:
    """Write the figures and tables of a chain, or of several overlaid.

    Parameters
    ----------
    roots, burn_in
        As for `load_chain`.
    output
        Files go to ``OUTPUT.report.*``; by default beside the first chain.
    params
        The parameters of the main triangle plot; by default the cosmological ones.
    force
        Overwrite an earlier report.
    """
    if not 1 <= len(roots) <= len(COLOURS):
        raise ValueError(f"A report takes 1 to {len(COLOURS)} chains, not {len(roots)}.")
    chains = [load_chain(root, burn_in) for root in roots]
    path = partial(_path, chains[0].root if output is None else output)
    with files.writing([path(name) for name in _all_names()], force):
        return _write(chains, path, params, packages_path)


def _write(
    chains: list[Chain],
    path: Callable[[str], Path],
    params: Sequence[str] | None,
    packages_path: str | None,
) -> Report:
    found = [_examine(chain, packages_path) for chain in chains]
    if not found[0].reconstruction.goodness.misfit:
        found[0] = replace(
            found[0],
            gaussian=against_deconvolution(chains[0], found[0].reconstruction, packages_path),
        )
    figures = _figures(found, params)
    texts = {"params.tex": "\n".join(parameters.as_latex(*x.brief()) for x in found)}
    texts |= {f"power{_number(i)}.txt": _power_table(one) for i, one in enumerate(found)}
    names = [f"{name}.{kind}" for name in figures for kind in FORMATS]
    report = Report(found, [path(name) for name in (*names, *texts, "params.txt", "json")])
    texts["params.txt"] = report.table()
    texts["params.tex"] = (
        "".join(f"% {' '.join(x.split())}\n" for x in leading(report.warnings))
        + texts["params.tex"]
    )
    for name, draw in figures.items():
        save_figure(
            draw, path(name), any(one.reconstruction.simulated for one in found), report.warnings
        )
    for name, text in texts.items():
        files.write_text(path(name), text)
    files.write_json(path("json"), report.summary())
    return report


def _examine(chain: Chain, packages_path: str | None) -> ChainReport:
    estimates, reconstruction = parameters.marginals(chain), reconstruct(chain, packages_path)
    found = convergence(chain, {row.name: row.ess for row in estimates})
    return ChainReport(chain, estimates, reconstruction, found, provenance.summary())


def _all_names() -> list[str]:
    """Of every file that a report may have."""
    numbers = [_number(i) for i in range(len(COLOURS))]
    figures = ["power", "index", "gaussian", "triangle", "triangle_pps"]
    figures += [f"{name}{number}" for name in ("spectra", "mixing") for number in numbers]
    texts = ["json", "params.txt", "params.tex", *(f"power{number}.txt" for number in numbers)]
    return texts + [f"{name}.{kind}" for name in figures for kind in FORMATS]


def _path(prefix: str | Path, name: str) -> Path:
    return files.output_path(prefix, f"report.{name}")


def _number(index: int) -> str:
    return f"-{index + 1}" if index else ""


def _figures(
    found: list[ChainReport], params: Sequence[str] | None
) -> dict[str, Callable[[], Figure]]:
    first, curves = found[0], [one.reconstruction for one in found]
    figures: dict[str, Callable[[], Figure]] = {
        "power": partial(plot_power, curves),
        "index": partial(plot_index, curves),
    }
    if first.gaussian:
        figures["gaussian"] = partial(plot_gaussian, first.gaussian)
    for index, one in enumerate(found):
        if fits := one.reconstruction.fits:
            figures[f"spectra{_number(index)}"] = partial(
                plot_spectra, fits, "most probable sample"
            )
        if one.chain.is_markov and any(row.name in one.chain.sampled for row in one.estimates):
            figures[f"mixing{_number(index)}"] = partial(plot_mixing, one.chain, one.estimates)
    shown = _main_parameters(first, params)
    found = [one for one in found if len(one.chain.weights) >= _LEAST_IN_TRIANGLE]
    if not found or found[0] is not first:
        return figures
    if shown:
        names = {row.name for row in shown}
        having = [one.chain for one in found if names & {row.name for row in one.estimates}]
        figures["triangle"] = partial(plot_triangle, having, shown)
    own = [
        r for r in first.estimates if r.name in first.chain.sampled and r.name.startswith("pps_")
    ]
    if own:
        # pps_1 of one model is not pps_1 of another, so only chains of one spectrum go together.
        options = _spectrum_options(first.chain)
        alike = [one.chain for one in found if _spectrum_options(one.chain) == options]
        figures["triangle_pps"] = partial(plot_triangle, alike, _evenly(own, _MOST_IN_TRIANGLE))
    return figures


def _evenly(entries: list[Any], most: int) -> list[Any]:
    return [
        entries[i] for i in np.unique(np.linspace(0, len(entries) - 1, most).round().astype(int))
    ]


def _main_parameters(first: ChainReport, params: Sequence[str] | None) -> list[Marginal]:
    rows = {row.name: row for row in first.estimates}
    if params is None:
        wanted = dict.fromkeys([*first.chain.sampled, "H0", "tau"])
        shown = [rows[name] for name in wanted if name in rows and not name.startswith("pps_")]
        return shown[:_MOST_IN_TRIANGLE]
    if unknown := [name for name in params if name not in rows]:
        raise ValueError(
            f"`{unknown[0]}` does not vary in {first.chain.root}. See its parameters table."
        )
    if len(params) > _MOST_CHOSEN:
        raise ValueError(f"A triangle plot takes at most {_MOST_CHOSEN} parameters.")
    return [rows[name] for name in dict.fromkeys(params)]


def _spectrum_options(chain: Chain) -> list[Any]:
    theories = chain.info["theory"].values()
    return [options.get("version") for options in theories if "scale_by_tau" in (options or {})]


def _power_table(one: ChainReport) -> str:
    result = one.reconstruction
    lines = [
        *(f"# {' '.join(line.split())}" for line in leading(one.warnings)),
        f"# {' '.join(one.title.split())}: quantiles of the dimensionless P, with k in 1/Mpc",
        "# k " + " ".join(f"{100 * level:g}%" for level in LEVELS) + " prior_dominated",
    ]
    lines += [
        " ".join(f"{value:.5e}" for value in (k, *band)) + f" {int(flag)}"
        for k, band, flag in zip(result.k, result.power.T, result.prior_dominated, strict=True)
    ]
    return "\n".join([*lines, ""])


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("roots", nargs="+", metavar="ROOT", help="a chain's prefix, or its YAML")
    parser.add_argument("--params", nargs="+", metavar="NAME", help="for the triangle plot")
    add_burn_in(parser)
    add_paths(parser, "the first ROOT")


def run(args: Namespace) -> Outcome:
    report = make_report(
        *args.roots,
        output=args.output,
        params=args.params,
        burn_in=args.burn_in,
        packages_path=args.packages_path,
        force=args.force,
    )
    written = f"Wrote {len(report.files)} files; P(k) is in {report.files[1]}"
    return report.summary(), f"{report.table(brief=True)}\n{written}"
