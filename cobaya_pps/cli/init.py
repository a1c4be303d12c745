"""Copy the example input files into a folder."""

from argparse import ArgumentParser, Namespace

from cobaya_pps.cli.arguments import Outcome
from cobaya_pps.io.examples import copy_examples


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", default=".", metavar="DIR", help="default: here")


def run(args: Namespace) -> Outcome:
    paths = [str(path) for path in copy_examples(args.folder, force=args.force)]
    return {"files": paths}, "\n".join([*paths, "Start by giving quickstart.yaml to cobaya-run."])
