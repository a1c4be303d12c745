"""Deconvolve P(k) and fit the cosmology, with errors, null tests and a scan for features."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_cosmology, add_mocks, add_paths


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
    from cobaya.yaml import yaml_load

    from cobaya_pps.components import inputs
    from cobaya_pps.report.deconvolution import deconvolve
    from cobaya_pps.report.deconvolution_text import as_text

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
