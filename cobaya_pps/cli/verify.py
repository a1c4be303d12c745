"""Recompute samples of a chain with stock CAMB, sampled densely in l."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_burn_in, add_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a chain's prefix, or its YAML")
    parser.add_argument("-n", "--samples", type=int, default=50, help="how many (default: 50)")
    parser.add_argument(
        "--extra-args",
        metavar="YAML",
        default="",
        help="CAMB settings to use in place of the chain's, such as '{AccuracyBoost: 2}'",
    )
    add_burn_in(parser)
    add_paths(parser, "ROOT")


def run(args: Namespace) -> Outcome:
    from cobaya.yaml import yaml_load

    from cobaya_pps.components.chain import chain_root
    from cobaya_pps.components.verification import verify
    from cobaya_pps.inference.goodness import leading

    result = verify(
        args.root,
        samples=args.samples,
        extra_args=yaml_load(args.extra_args),
        burn_in=args.burn_in,
        output=args.output or chain_root(args.root),
        packages_path=args.packages_path,
        force=args.force,
    )
    lines = [
        *leading(result.warnings),
        f"chi2 of the chain minus stock CAMB's, over {len(result.delta_chi2)} samples"
        + (" of simulated data:" if result.simulated else ":"),
        f"  scatter {result.delta_chi2_sd:.3f}",
        f"  mean    {result.delta_chi2_mean:+.3f} (an offset leaves the posterior unchanged)",
    ]
    if result.derived_error:
        name, error = max(result.derived_error.items(), key=lambda item: item[1])
        lines.append(f"Largest error of a derived parameter: {error:.2g} sigma, in {name}")
    return result.summary(), "\n".join(lines)
