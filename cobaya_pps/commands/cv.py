"""Score a range of strengths by cross-validation or the evidence, and find the best."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from cobaya.yaml import yaml_load

from cobaya_pps.analysis.curve import CrossValidation
from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome, add_cosmology, add_paths
from cobaya_pps.io import files
from cobaya_pps.models import inputs
from cobaya_pps.plots.scores import as_text, plot_scores
from cobaya_pps.plots.style import FORMATS, save_figure
from cobaya_pps.workflows.cross_validation import CHAINS, StrengthScan
from cobaya_pps.workflows.half_chains import HALVES


@public
def cross_validate(
    source: inputs.Input,
    *,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
    **options: Any,
) -> CrossValidation:
    """Score a range of strengths for a spline or bins, and find the best.

    Parameters
    ----------
    source
        A Cobaya input: a dictionary or a YAML file.
    output
        If given, write ``OUTPUT.cv.json`` and the figure ``OUTPUT.cv.*``, and keep any chains.
    force
        Replace those files.
    options
        Entries to use in place of those in the input's ``cv`` block, such as ``method``.
    """
    scan = StrengthScan(inputs.load(source), options)
    if output is None:
        return scan.run(None, packages_path, force)
    if scan.method == CHAINS:
        chains = files.output_paths(output, *(f"cv-{half}.updated.yaml" for half in HALVES))
        files.refuse_overwrite(chains, force)
    paths = files.output_paths(output, *(f"cv.{kind}" for kind in ("json", *FORMATS)))
    with files.writing(paths, force):
        result = scan.run(output, packages_path, force)
        files.write_json(paths[0], result.summary())
        if not result.misfit:
            save_figure(partial(plot_scores, result), paths[0].with_suffix(""), result.simulated)
    return result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file with bins or a spline")
    parser.add_argument(
        "-m",
        "--method",
        help="leave_one_out (the default), even_odd, k_fold, gcv, evidence or chains",
    )
    parser.add_argument("--strengths", nargs="+", type=float, metavar="X", help="which to score")
    add_cosmology(parser)
    parser.add_argument(
        "--refit-cosmology",
        action=BooleanOptionalAction,
        help="fit the sampled parameters with each fold, or hold them",
    )
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    info = inputs.load(args.input)
    output = args.output or info.get("output")
    result = cross_validate(
        info,
        output=output,
        packages_path=args.packages_path,
        force=args.force,
        method=args.method,
        strengths=args.strengths,
        cosmology=yaml_load(args.cosmology),
        refit_cosmology=args.refit_cosmology,
    )
    return result.summary(), as_text(result) + f"\nWrote cv.* under {output}" * bool(output)
