"""Move a stored chain to another strength."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_burn_in


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("root", metavar="ROOT", help="a chain's prefix, or its YAML")
    parser.add_argument("-s", "--strength", type=float, required=True, help="the new strength")
    parser.add_argument("-o", "--output", help="the new chain's prefix (default: ROOT_strengthX)")
    add_burn_in(parser)


def run(args: Namespace) -> Outcome:
    from cobaya_pps.components.reweighted import reweight

    result = reweight(
        args.root, args.strength, output=args.output, burn_in=args.burn_in, force=args.force
    )
    low, high = result.supported
    return result.summary(), (
        f"Wrote {result.root} at strength {result.strength:g}, with {result.ess:.0f} of "
        f"{result.original_ess:.0f} effective samples.\n"
        f"The original, at {result.original_strength:g}, supports {low:.2g} to {high:.2g}."
    )
