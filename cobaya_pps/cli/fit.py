"""Find the penalised best fit of a model, and a proposal covariance."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file")
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    from cobaya_pps.components import inputs
    from cobaya_pps.components.best_fit import fit
    from cobaya_pps.inference.goodness import leading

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
