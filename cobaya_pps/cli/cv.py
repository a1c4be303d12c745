"""Score a range of strengths by cross-validation or the evidence, and find the best."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from cobaya_pps.cli.arguments import Outcome, add_cosmology, add_paths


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
    from cobaya.yaml import yaml_load

    from cobaya_pps.components import inputs
    from cobaya_pps.report.smoothing import as_text, cross_validate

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
