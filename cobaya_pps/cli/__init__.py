"""The ``cobaya-pps`` command. Each subcommand's module imports what it needs only when it runs."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence

from cobaya_pps import __version__
from cobaya_pps.cli import (
    compare,
    cv,
    deconvolve,
    fit,
    init,
    overlay,
    report,
    reweight,
    simulate,
    verify,
)

FAILED_CHECK = 3
"""The exit status of a check that ran and failed. Bad input gives 1, and bad flags 2."""

_COMMANDS = {
    "init": init,
    "fit": fit,
    "report": report,
    "verify": verify,
    "cv": cv,
    "reweight": reweight,
    "compare": compare,
    "deconvolve": deconvolve,
    "overlay": overlay,
    "simulate": simulate,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status."""
    args = _parser().parse_args(argv)
    if args.command in ("init", "overlay"):  # They need not wait for Cobaya and MPI to load.
        return _run(args)
    from cobaya_pps.components.ranks import on_all_ranks

    return on_all_ranks(_run, args)


def _run(args: argparse.Namespace) -> int:
    try:
        with _logs_to_stderr():
            summary, text = _COMMANDS[args.command].run(args)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _is_bad_input(error):
            raise
        print(f"cobaya-pps {args.command}: {error}", file=sys.stderr)
        return 1
    print(json.dumps(summary, indent=2) if args.json else text)
    return 0 if summary.get("passed", True) else FAILED_CHECK


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cobaya-pps", description="Reconstruct the primordial power spectrum from CMB data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument("-f", "--force", action="store_true", help="overwrite existing files")
        command.add_argument("--json", action="store_true", help="print only a summary, as JSON")
    return parser


def _is_bad_input(error: Exception) -> bool:
    """Whether the message says it all, so that a traceback would only hide it."""
    return isinstance(error, ValueError | OSError) or type(error).__module__.startswith("cobaya.")


@contextlib.contextmanager
def _logs_to_stderr() -> Iterator[None]:
    """Keep standard output for the result. Cobaya, CAMB and the workers all write to it."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
