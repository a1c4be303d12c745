"""Find the penalised best fit of a model, and a proposal covariance."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from cobaya_pps.analysis.goodness import leading
from cobaya_pps.bridge.best_fit import FitResult, fit_model
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome, add_paths
from cobaya_pps.io import files
from cobaya_pps.models import inputs


@public
def fit(
    source: inputs.Input,
    *,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
) -> FitResult:
    """Find the penalised best fit of a model, cosmology and bounds included.

    Parameters
    ----------
    source
        A Cobaya input: a dictionary or a YAML file.
    output
        If given, write ``OUTPUT.fit.json`` and the proposal ``OUTPUT.fit.covmat``.
    force
        Overwrite those files.

    Raises
    ------
    ValueError
        If the model cannot be fitted, or the fit does not converge.
    """
    info = inputs.load(source)
    paths = files.output_paths(output, "fit.json", "fit.covmat")
    with files.writing(paths, force), inputs.build_model(info, packages_path) as model:
        result = fit_model(model)
        if paths:
            files.write_json(paths[0], result.summary())
            with files.replacing(paths[1]) as scratch:
                np.savetxt(scratch, result.covariance, header=" ".join(result.sampled))
    return result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file")
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    info = inputs.load(args.input)
    output = args.output or info.get("output")
    result = fit(info, output=output, packages_path=args.packages_path, force=args.force)
    data = "simulated data" if result.simulated else "the data"
    lines = leading(result.warnings)
    lines.append(f"Fit to {data}: {result.describe_fit()}; penalty {result.penalty:.3g}")
    width, sd = max(map(len, result.params)), result.sd
    for name, value in result.params.items():
        error = f" +- {sd[name]:.2g}" if name in sd else ""
        lines.append(
            f"{name:{width}}  {value:.6g}{error}{' (at a bound)' * (name in result.at_bound)}"
        )
    if output:
        lines.append(f"Wrote fit.json and fit.covmat under {output}")
    return result.summary(), "\n".join(lines)
