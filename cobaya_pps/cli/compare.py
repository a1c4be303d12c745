"""Fit several models of the same data, and tabulate their AIC, BIC and evidence."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="YAML", help="Cobaya input files")
    add_paths(parser, "the first file's `output`")


def run(args: Namespace) -> Outcome:
    from cobaya_pps.components import inputs
    from cobaya_pps.report.comparison import as_text, compare

    output = args.output or inputs.load(args.inputs[0]).get("output")
    result = compare(
        *args.inputs, output=output, packages_path=args.packages_path, force=args.force
    )
    return result.summary(), as_text(result) + f"\nWrote compare.* under {output}" * bool(output)
