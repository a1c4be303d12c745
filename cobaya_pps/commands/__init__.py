"""The ``cobaya-pps`` command: a module for each subcommand, with its function and its flags."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib import import_module

from cobaya_pps import __version__

FAILED_CHECK = 3
"""The exit status of a check that ran and failed. Bad input gives 1, and bad flags 2."""

_COMMANDS = {
    "init": "Copy the example input files into a folder.",
    "fit": "Find the penalised best fit of a model, and a proposal covariance.",
    "report": "Draw the figures and tables of a chain, or of several overlaid.",
    "verify": "Recompute samples of a chain with stock CAMB, sampled densely in l.",
    "cv": "Score a range of strengths by cross-validation or the evidence, and find the best.",
    "reweight": "Move a stored chain to another strength.",
    "compare": "Fit several models of the same data, and tabulate their AIC, BIC and evidence.",
    "deconvolve": "Deconvolve P(k) and fit the cosmology, with errors, null tests and a scan.",
    "overlay": "Draw several stored deconvolutions in one figure.",
    "simulate": "Write mock skies as files that WMAP1 reads.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status."""
    words = sys.argv[1:] if argv is None else list(argv)
    args = _parser(words[:1]).parse_args(words)
    if args.command in ("init", "overlay"):  # They need not wait for Cobaya and MPI to load.
        return _run(args)
    from cobaya_pps.bridge.run.ranks import on_all_ranks

    return on_all_ranks(_run, args)


def _run(args: argparse.Namespace) -> int:
    try:
        with _logs_to_stderr():
            summary, text = args.run(args)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _is_bad_input(error):
            raise
        print(f"cobaya-pps {args.command}: {error}", file=sys.stderr)
        return 1
    print(json.dumps(summary, indent=2) if args.json else text)
    return 0 if summary.get("passed", True) else FAILED_CHECK


def _parser(chosen: Sequence[str]) -> argparse.ArgumentParser:
    """Only a `chosen` subcommand is imported, as most take a second to load."""
    parser = argparse.ArgumentParser(
        prog="cobaya-pps", description="Reconstruct the primordial power spectrum from CMB data."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name in chosen:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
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
