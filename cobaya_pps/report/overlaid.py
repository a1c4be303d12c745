"""Stored deconvolutions in one figure. It needs neither Cobaya nor CAMB."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from cobaya_pps.bridge.guest import public
from cobaya_pps.inference.results import Deconvolution
from cobaya_pps.inference.storage import load_deconvolution
from cobaya_pps.io import files
from cobaya_pps.report import estimates
from cobaya_pps.report.style import FORMATS, save_figure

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
