"""Fit several models of the same data, and tabulate their AIC, BIC and evidence."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from cobaya_pps.bridge.run.guest import public
from cobaya_pps.commands.arguments import Outcome, add_paths
from cobaya_pps.io import files
from cobaya_pps.models import inputs
from cobaya_pps.plots.comparison import as_latex, as_text
from cobaya_pps.workflows.comparison import Comparison, compare_models


@public
def compare(
    *sources: inputs.Input,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
) -> Comparison:
    """Fit several models of the same data, and give their AIC, BIC and evidence.

    Parameters
    ----------
    sources
        Cobaya inputs: dictionaries or YAML files.
    output
        If given, write ``OUTPUT.compare.json``, ``.txt`` and ``.tex``.
    force
        Replace those files.
    """
    paths = files.output_paths(output, "compare.json", "compare.txt", "compare.tex")
    with files.writing(paths, force):
        result = compare_models(sources, packages_path)
        if paths:
            files.write_json(paths[0], result.summary())
            files.write_text(paths[1], as_text(result) + "\n")
            files.write_text(paths[2], as_latex(result) + "\n")
    return result


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="YAML", help="Cobaya input files")
    add_paths(parser, "the first file's `output`")


def run(args: Namespace) -> Outcome:
    output = args.output or inputs.load(args.inputs[0]).get("output")
    result = compare(
        *args.inputs, output=output, packages_path=args.packages_path, force=args.force
    )
    return result.summary(), as_text(result) + f"\nWrote compare.* under {output}" * bool(output)
