"""Whether a model is still the one that made a chain, by computing one of its rows again.

That catches what no component records: other packages' likelihoods and their data, functions among
the priors and the parameters, an edited CAMB, and the inputs of a chain of release 0.1.0.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.conventions import get_chi2_name, get_minuslogpior_name
from cobaya.model import Model

from cobaya_pps.bridge.bases.smoothness import ROUGHNESS
from cobaya_pps.bridge.internals import current_run

BURN_IN = 0.3
"""The fraction to drop of a chain that did not start at the best fit."""

_SAME_MODEL = 1.0  # In chi-squared. An emulator that is trained again differs by far less.


def check_row(model: Model, row: Mapping[str, float], allowed: float) -> None:
    """Raise ValueError if any likelihood or prior in `row` is off by `allowed` in chi-squared."""
    point = {name: row[name] for name in model.prior.params}
    found = model.logposterior(point, as_dict=True, cached=False)
    if not found["loglikes"]:
        raise ValueError(
            "The priors have changed since the chain was run: one of its samples fails them."
        )
    terms = [
        (f"the likelihood `{name}`", row.get(get_chi2_name(name)), value)
        for name, value in found["loglikes"].items()
    ]
    terms += [
        (f"the prior `{name}`", 2 * row.get(get_minuslogpior_name(name), np.nan), value)
        for name, value in found["logpriors"].items()
        if name in model.prior.external
    ]
    for what, stored, value in terms:
        if stored is not None and abs(-2 * value - stored) > allowed + 1e-7 * abs(stored):
            raise ValueError(
                f"The inputs have changed since the chain was run: at one of its samples {what} "
                f"gave a chi-squared of {stored:.1f}, and now gives {-2 * value:.1f}. Restore the "
                "data, table, function or CAMB that it depends on, or run a new chain."
            )


def check_last_row(model: Model, collection: Any) -> None:
    """`check_row`, for a chain that is being resumed."""
    run = current_run()
    if len(collection) and not (run and run.allows_changes):
        check_row(model, collection.data.iloc[-1], _SAME_MODEL)


def prepare_to_resume(output: Any) -> None:
    """Leave only whole rows in this rank's chain, if the run is being resumed."""
    if output.is_resuming():
        drop_unfinished_row(Path(output.prepare_collection(name=str(1 + mpi.rank()))[0]))


def drop_unfinished_row(path: Path) -> bool:
    """Say whether any sample is left. Cobaya would read a line that a kill cut short as one."""
    content = path.read_bytes() if path.is_file() else b""
    if content.count(b"\n") < 2:  # Cobaya writes the header anew.
        path.unlink(missing_ok=True)
        return False
    os.truncate(path, content.rindex(b"\n") + 1)
    return True


def is_statistic(name: str) -> bool:
    """Whether a derived column is a sum of squares, and says nothing of the model itself."""
    return name.startswith("chi2__") or name == ROUGHNESS
