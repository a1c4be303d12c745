"""Deconvolve P(k) and fit the cosmology, with errors, null tests and a scan for features."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from cobaya.yaml import yaml_load
from matplotlib.figure import Figure

from cobaya_pps.analysis.results import Deconvolution
from cobaya_pps.analysis.storage import save_deconvolution
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome, add_cosmology, add_mocks, add_paths
from cobaya_pps.io import files
from cobaya_pps.models import inputs
from cobaya_pps.plots import diagnostics, estimates
from cobaya_pps.plots.deconvolution_text import as_table, as_text
from cobaya_pps.plots.spectra import plot_spectra
from cobaya_pps.plots.style import FORMATS, save_figure
from cobaya_pps.workflows.deconvolution import run_deconvolution
from cobaya_pps.workflows.deconvolution_options import MAX_ENTRIES, Options

_FIGURES = (
    *("power", "spectra", "resolution", "correlation", "scan", "injections", "variants", "overlay"),
    *(f"null-{i + 1}" for i in range(MAX_ENTRIES)),
)


@public
def deconvolve(
    source: inputs.Input,
    *,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
    **options: Any,
) -> Deconvolution:
    """Reconstruct P(k) and any sampled parameters, with its errors and its tests against mocks.

    Parameters
    ----------
    source
        A Cobaya input with bins or a spline: a dictionary or a YAML file.
    output
        If given, write the result, its table and its figures as ``OUTPUT.deconvolve.*``.
    force
        Replace those files.
    options
        Entries to use in place of those in the input's ``deconvolve`` block, such as ``mocks``,
        and ``strength`` in place of that of `Smoothness`.

    Raises
    ------
    ValueError
        For bad input, or if the fit does not converge. Nothing is written then.
    """
    info = inputs.load(source)
    settings = Options(info, options)
    name = " ".join(Path(output or info.get("output") or "").name.split()) or "deconvolution"
    with files.writing(_all_paths(output), force):
        result = run_deconvolution(settings, name, packages_path)
        if output is not None:
            _write(result, output)
    return result


@public
def write_deconvolution(result: Deconvolution, output: str | Path, *, force: bool = False) -> None:
    """Write `result`, its table, its summary and its figures as ``OUTPUT.deconvolve.*``."""
    with files.writing(_all_paths(output), force):
        _write(result, output)


def _write(result: Deconvolution, output: str | Path) -> None:
    save_deconvolution(result, _path(output, "npz"))
    files.write_text(_path(output, "txt"), as_table(result))
    files.write_json(_path(output, "json"), result.summary())
    for name, draw in _figures(result).items():
        save_figure(draw, _path(output, name), result.simulated, result.warnings)


def _path(output: str | Path, name: str) -> Path:
    return files.output_path(output, f"deconvolve.{name}")


def _all_paths(output: str | Path | None) -> list[Path]:
    figures = (f"{name}.{kind}" for name in _FIGURES for kind in FORMATS)
    return files.output_paths(
        output, *(f"deconvolve.{x}" for x in ("npz", "txt", "json", *figures))
    )


def _figures(result: Deconvolution) -> dict[str, Callable[[], Figure]]:
    first = result.nulls[0]
    fits = [(measurement, first.dl) for measurement in result.measurements]
    figures: dict[str, Callable[[], Figure]] = {
        "power": partial(estimates.plot_estimate, result),
        "spectra": partial(plot_spectra, fits, first.name, ("reconstruction", result.dl)),
        "resolution": partial(diagnostics.plot_resolution, result),
        "correlation": partial(diagnostics.plot_correlation, result),
    }
    if first.mocks:
        for i, null in enumerate(result.nulls, start=1):
            figures[f"null-{i}"] = partial(estimates.plot_null, result, null)
    if first.scan:
        figures["scan"] = partial(diagnostics.plot_scan, first.scan)
    if result.injections:
        figures["injections"] = partial(estimates.plot_injections, result)
    if result.variants:
        figures["variants"] = partial(estimates.plot_variants, result)
        figures["overlay"] = partial(estimates.plot_overlay, [result, *result.variants])
    return figures


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file with bins or a spline")
    parser.add_argument(
        "--strength",
        type=_number_or_rule,
        help="a number, capped_evidence, evidence, gcv or discrepancy "
        "(default: that of Smoothness, or capped_evidence)",
    )
    add_mocks(parser, "mocks of each null and injection, or 0 for none")
    add_cosmology(parser)
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    info = inputs.load(args.input)
    output = args.output or info.get("output")
    result = deconvolve(
        info,
        output=output,
        packages_path=args.packages_path,
        force=args.force,
        strength=args.strength,
        mocks=args.mocks,
        seed=args.seed,
        cosmology=yaml_load(args.cosmology),
    )
    written = f"Wrote deconvolve.* under {output}" if output else "Wrote nothing: give --output."
    return result.summary(), f"{as_text(result)}\n\n{written}"


def _number_or_rule(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
