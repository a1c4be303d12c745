"""Write mock skies as files that WMAP1 reads."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome, add_mocks, add_paths


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="YAML", help="a Cobaya input file")
    add_mocks(parser, "how many skies")
    add_paths(parser, "the file's `output`")


def run(args: Namespace) -> Outcome:
    from cobaya_pps.components.simulation import simulate

    result = simulate(
        args.input,
        output=args.output,
        packages_path=args.packages_path,
        force=args.force,
        mocks=args.mocks,
        seed=args.seed,
    )
    first, count = result.folders[0], len(result.folders)
    where = f"a mock sky in {first}" if count == 1 else f"{count} mock skies in {first.parent}"
    lines = [*result.notes, f"Wrote {where}. Give a sky's folder to WMAP1 as its `path`."]
    return result.summary(), "\n".join(lines)
