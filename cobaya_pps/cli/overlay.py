"""Draw several stored deconvolutions in one figure."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "results", nargs="+", metavar="RESULT", help="a deconvolution's prefix, or its .npz file"
    )
    parser.add_argument("-o", "--output", help="prefix of the figure (default: the first RESULT)")


def run(args: Namespace) -> Outcome:
    from cobaya_pps.report.overlaid import overlay

    output = args.output or args.results[0].removesuffix("deconvolve.npz").removesuffix(".")
    paths = [str(path) for path in overlay(*args.results, output=output or "./", force=args.force)]
    return {"files": paths}, f"Wrote {' and '.join(paths)}"
