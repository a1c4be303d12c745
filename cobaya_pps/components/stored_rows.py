"""Whether a model is still the one that made a chain, by computing one of its rows again.

That catches what no component records: other packages' likelihoods and their data, functions among
the priors and the parameters, an edited CAMB, and the inputs of a chain of release 0.1.0.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from cobaya.conventions import get_chi2_name, get_minuslogpior_name
from cobaya.model import Model

from cobaya_pps.bridge.internals import current_run
from cobaya_pps.components import inputs
from cobaya_pps.components.chain import Chain
from cobaya_pps.components.fast_cl import FastCl

_SAME_MODEL = 1.0  # In chi-squared. An emulator that is trained again differs by far less.
_SAME_INPUTS = 5.0  # Another release of CAMB differs by less, and an emulator from CAMB.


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


def check_best_row(model: Model, chain: Chain, best: int) -> None:
    """`check_row`, for the most probable row of a chain and its model without any emulator."""
    blocks = inputs.blocks(chain.info, "theory", FastCl).values()
    allowed = max(
        [_SAME_INPUTS, *(10 * block["tolerance"] for block in blocks if block["emulate"])]
    )
    columns = list(chain.collections[0].data.columns)
    check_row(model, {name: chain[name][best] for name in columns}, allowed)


def check_last_row(model: Model, collection: Any) -> None:
    """`check_row`, for a chain that is being resumed."""
    run = current_run()
    if len(collection) and not (run and run.allows_changes):
        check_row(model, collection.data.iloc[-1], _SAME_MODEL)
