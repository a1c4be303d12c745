"""Draw several stored deconvolutions in one figure."""

import os
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path

from cobaya_pps.analysis.results import Deconvolution
from cobaya_pps.analysis.storage import load_deconvolution
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome
from cobaya_pps.io import files
from cobaya_pps.plots import estimates
from cobaya_pps.plots.style import FORMATS, save_figure

MAX_RESULTS = 12


@public
def overlay(
    *results: Deconvolution | str | os.PathLike[str], output: str | Path, force: bool = False
) -> list[Path]:
    """Draw several deconvolutions, or their files, as ``OUTPUT.overlay.*``. Return those paths."""
    if not 1 <= len(results) <= MAX_RESULTS:
        raise ValueError(f"An overlay takes 1 to {MAX_RESULTS} results, not {len(results)}.")
    paths = files.output_paths(output, *(f"overlay.{kind}" for kind in FORMATS))
    loaded = [
        x if isinstance(x, Deconvolution) else load_deconvolution(os.fspath(x)) for x in results
    ]
    names = [one.name for one in loaded]
    if len(set(names)) < len(names):
        loaded = [replace(one, name=f"{i}: {one.name}") for i, one in enumerate(loaded, start=1)]
    simulated = any(one.simulated for one in loaded)
    warnings = [f"{one.name}: {warning}" for one in loaded for warning in one.warnings]
    with files.writing(paths, force):
        save_figure(
            partial(estimates.plot_overlay, loaded), paths[0].with_suffix(""), simulated, warnings
        )
    return paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="+", metavar="RESULT", help="a deconvolution's prefix, or its .npz file"
    )
    parser.add_argument("-o", "--output", help="prefix of the figure (default: the first RESULT)")


def run(args: Namespace) -> Outcome:
    output = args.output or args.results[0].removesuffix("deconvolve.npz").removesuffix(".")
    paths = [str(path) for path in overlay(*args.results, output=output or "./", force=args.force)]
    return {"files": paths}, f"Wrote {' and '.join(paths)}"
