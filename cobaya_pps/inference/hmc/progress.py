"""How far the chains of `HMC` have come, and what is amiss with them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.inference.chains import effective_samples, rank_diagnostics
from cobaya_pps.inference.hmc.layout import separate
from cobaya_pps.inference.hmc.sampler import RARE, Tally
from cobaya_pps.inference.hmc.tuning import MOST_STEPS

# For each count of a `Tally`, the share of trajectories above which to warn.
_WARNINGS = {
    "divergent": (
        RARE,
        "diverged, so the chain may miss a narrow part of the posterior. "
        "Compare it with `cobaya_pps.MCMC`.",
    ),
    "cut_short": (0.1, f"ended at the limit of {MOST_STEPS} steps, which only costs time."),
    "refused": (0.3, "were refused by the true posterior, which only costs time."),
}


@dataclass(frozen=True)
class Progress:
    """Of all chains together.

    Attributes
    ----------
    ess, rhat, slowest
        The worst of any parameter, and the name of the one with that `ess`.
    tally
        Since the run started or was resumed.
    """

    samples: int
    ess: float
    rhat: float
    slowest: str
    tally: Tally

    def describe(self, wanted: float) -> str:
        """A line for the log."""
        return (
            f"{self.samples} samples: {self.ess:.0f} of {wanted:g} effective (least for "
            f"{self.slowest}), R-hat {self.rhat:.3f}, {self.tally.divergent} divergent, "
            f"{self.tally.gradients / max(self.tally.trajectories, 1):.0f} gradients each."
        )

    def append_to(self, path: Path) -> None:
        """Add a row to the table in `path`."""
        header = "" if path.exists() else f"# N ess rhat {' '.join(vars(self.tally))}\n"
        row = [self.samples, f"{self.ess:.1f}", f"{self.rhat:.4f}", *astuple(self.tally)]
        with path.open("a", encoding="utf-8") as file:
            file.write(header + " ".join(map(str, row)) + "\n")

    def warnings(self) -> list[str]:
        """What a user should know before trusting the chains."""
        count = self.tally.trajectories
        return [
            f"{found} of {count} trajectories {text}"
            for name, (share, text) in _WARNINGS.items()
            if (found := getattr(self.tally, name)) > share * count
        ]


def least_effective_samples(files: Sequence[Array], weights: Sequence[Array] = ()) -> Array:
    """The lower of those of the rows as they are stored, and chain by chain."""
    apart = ([chain for rows in own for chain in separate(rows)] for own in (files, weights))
    return np.minimum(effective_samples(files, weights), effective_samples(*apart))


def assess(
    names: Sequence[str], n_sampled: int, chains: Sequence[Array], tallies: Sequence[Tally]
) -> Progress:
    """For the `chains` of each process, with a column for each of `names`, the sampled first."""
    ess, rhat = least_effective_samples(chains), np.empty(0)
    if (varies := np.isfinite(ess)).any():  # Ranks would take a constant's rounding for a drift.
        ranked, rhat = rank_diagnostics([one[:, varies] for one in chains], separate)
        ess[varies] = np.minimum(ess[varies], ranked)
    ess[:n_sampled][~varies[:n_sampled]] = 0
    tally = Tally(*np.sum([astuple(one) for one in tallies], axis=0).tolist())
    worst = float(rhat.max(initial=1))
    return Progress(sum(map(len, chains)), float(ess.min()), worst, names[int(ess.argmin())], tally)
