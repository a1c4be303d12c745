"""Whether a stored chain has converged, by its sampler's word and by its own rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from cobaya.yaml import yaml_load_file

from cobaya_pps.bridge.run.stored_rows import is_statistic
from cobaya_pps.chains.chain import Chain
from cobaya_pps.inference.chains import rank_diagnostics, systematic_picks
from cobaya_pps.io import files

MAX_RHAT = 1.1
_LEAST_ESS = 100  # For a chain whose sampler left no verdict.
_MOST_ROWS = 20_000  # Of each chain for R-hat, which more would not change.


@dataclass(frozen=True)
class Convergence:
    """The worst R-hat, which nested samples lack, and any `reasons` to doubt the chain."""

    max_rhat: float | None
    reasons: list[str]

    @property
    def converged(self) -> bool:
        return not self.reasons


def convergence(chain: Chain, ess: Mapping[str, float]) -> Convergence:
    """Of `chain`, whose parameters that vary have these effective samples."""
    names = [name for name in ess if not is_statistic(name)]
    reasons = [f"`{name}` never moved" for name in chain.sampled if name not in ess][:1]
    if (verdict := _verdict(chain.root)) is False:
        reasons.append("its sampler was stopped, or is still running, short of its target")
    least = min((ess[name] for name in names), default=0)
    if verdict is not True and least < min(_LEAST_ESS, 0.9 * chain.sampler.get("min_ess", np.inf)):
        reasons.append(f"it has only {least:.0f} effective samples")
    if not (chain.is_markov and names):
        return Convergence(None, reasons)
    series = []
    for part in chain.collections:
        weights = part.data["weight"].to_numpy(float)
        picks = systematic_picks(weights, int(np.clip(len(weights), 8, _MOST_ROWS)))
        series.append(part.data[names].to_numpy(float)[picks])
    # It is not finite if a parameter stands still in every piece of the chain.
    rhat = float(np.nan_to_num(rank_diagnostics(series)[1], nan=1, posinf=99).max())
    if rhat > MAX_RHAT:
        reasons.append(f"its R-hat is {rhat:.2f}")
    return Convergence(rhat, reasons)


def _verdict(root: str) -> bool | None:
    """What the checkpoint says. One that ``post`` has made can only be worse than its parent."""
    for prefix in (root, root.partition(".post.")[0]):
        if (path := files.output_path(prefix, "checkpoint")).is_file():
            states = ((yaml_load_file(str(path)) or {}).get("sampler") or {}).values()
            verdict = next((state.get("converged") for state in states), None)
            return verdict if prefix == root or verdict is False else None
    return None
