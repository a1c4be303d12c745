"""Arguments that several commands take."""

from argparse import ArgumentParser
from typing import Any, TypeAlias

Outcome: TypeAlias = tuple[dict[str, Any], str]
"""A command's summary for JSON, and the same for people."""


def add_paths(parser: ArgumentParser, default_output: str) -> None:
    """Where to write, and where the data are."""
    parser.add_argument(
        "-o", "--output", help=f"prefix of the files to write (default: {default_output})"
    )
    parser.add_argument("-p", "--packages-path", help="Cobaya's packages folder, with the data")


def add_burn_in(parser: ArgumentParser) -> None:
    """How much of a chain to skip."""
    parser.add_argument(
        "--burn-in",
        type=float,
        metavar="FRACTION",
        help="part of the chain to skip (default: 0 if it began at the best fit, otherwise 0.3)",
    )


def add_mocks(parser: ArgumentParser, meaning: str) -> None:
    """How many skies to draw, and from which seed."""
    parser.add_argument("-n", "--mocks", type=int, help=f"{meaning} (default: as in the file)")
    parser.add_argument("--seed", type=int, help="of the random numbers (default: as in the file)")


def add_cosmology(parser: ArgumentParser) -> None:
    """Values at which to hold parameters."""
    parser.add_argument(
        "--cosmology",
        metavar="YAML",
        default="",
        help="values in place of entries of `params`, such as '{tau: 0.1}'",
    )
