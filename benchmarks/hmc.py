"""`HMC`: its example files from a cold start, its rate against `mcmc`, and its coverage.

Name some of `PARTS` on the command line to run only those. All of them take half an hour.
"""

import json
import os
import time
from pathlib import Path

import numpy as np
from cobaya.sampler import get_sampler
from common import INPUTS, cold_chain, run, run_parts, target
from threadpoolctl import threadpool_limits

from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.inference.hmc.progress import least_effective_samples
from cobaya_pps.models import inputs

SKIES = 200


def example(folder: Path, name: str, wanted: int, seconds: float) -> None:
    root, cache = cold_chain(folder, name, wanted, seconds)
    report = run("cobaya-pps", "report", root, "--json", cache=cache)
    print(f"  report: {report.wall:.0f} s; {json.loads(report.output)['gaussian']}")


def binned(folder: Path) -> None:
    example(folder, "wmap1_binned", 1000, 20)


def joint(folder: Path) -> None:
    example(folder, "wmap1_binned_joint", 400, 900)


def rates(folder: Path) -> None:
    """Effective samples for each second of sampling on one thread, once both are tuned.

    `mcmc` gets the covariance of a long chain and the better of two blockings. It is too slow at
    500 bins to measure its worst parameter, so there it is credited with its median one.
    """
    os.environ["COBAYA_PPS_CACHE"] = str(folder / "cache")
    for name, goal, rows, typical in (
        ("wmap1_binned", 100, 15_000, np.median),
        ("wmap1_spline17", 5, 60_000, np.min),
    ):
        model = inputs.build_model(inputs.load(INPUTS / f"{name}.yaml"), quiet=True)
        names = list(model.prior.params)
        with threadpool_limits(1):
            ours, x = hmc_rate(model)
            model.prior.set_reference(dict(zip(names, x[-1], strict=True)))
            blockings = [[[1, names]], None][: 1 + any(not p.startswith("pps_") for p in names)]
            theirs = max(typical(mcmc_rates(model, x, rows, blocks)) for blocks in blockings)
        print(f"{name}: {ours:.3g} effective samples a second against {theirs:.3g}")
        target("  times more", ours / theirs, at_least=goal)


def hmc_rate(model) -> tuple[float, np.ndarray]:
    sampler = get_sampler({"cobaya_pps.HMC": {"min_ess": 3000}}, model)
    start = time.process_time()
    sampler.run()
    seconds = time.process_time() - start
    x = sampler.collection.data[list(model.prior.params)].to_numpy()
    return least_effective_samples([x]).min() / seconds, x


def mcmc_rates(model, x: np.ndarray, rows: int, blocking) -> np.ndarray:
    options = {
        "blocking": blocking,
        "covmat": np.cov(x.T),
        "covmat_params": list(model.prior.params),
        "learn_proposal": False,
        "learn_every": 10 * rows,
        "max_samples": rows,
        "max_tries": np.inf,
    }
    sampler = get_sampler({"mcmc": options}, model)
    sampler.collection.cache_size = 5000  # By default it copies the whole chain far more often.
    sampler.collection._cache_reset()
    start = time.process_time()
    sampler.run()
    seconds, table = time.process_time() - start, sampler.collection.data
    values = table[options["covmat_params"]].to_numpy()
    return effective_samples([values], [table["weight"].to_numpy()]) / seconds


def coverage(_: Path) -> None:
    """Skies whose 100 bins and strength are drawn from the prior that their chains then use."""
    sky = {"experiment": {"preset": "wmap"}, "spectra": ["tt"]}
    info = {
        "theory": {
            "cobaya_pps.BinnedPPS": {"n_bins": 100, "k_max": 0.1},
            "cobaya_pps.FastCl": None,
        },
        "likelihood": {
            "cobaya_pps.Simulated": sky,
            "cobaya_pps.Smoothness": {"order": 1, "strength": "sampled"},
        },
        "params": {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06}
        | {"pps_1": {"prior": {"dist": "norm", "loc": 3, "scale": 0.3}}}
        | {"pps_wiggle": {"prior": {"dist": "expon", "scale": 0.15}}},
    }
    model, rng, ranks = inputs.build_model(info, quiet=True), np.random.default_rng(0), []
    data, smoothness = model.likelihood.values()
    names = [*(f"pps_{i + 1}" for i in range(100)), "pps_wiggle"]
    while len(ranks) < SKIES:
        wiggle = rng.exponential(0.15)
        step = np.sqrt(np.log(1e3) / 99 / (2 * smoothness.strength_at(wiggle)))
        truth = [*np.cumsum([rng.normal(3, 0.3), *rng.normal(0, step, 99)]), wiggle]
        if np.isfinite(model.logpost(dict(zip(names, truth, strict=True)))):
            data.core = data.core.mocks(data.current_dl(), rng, 1).select(0)
            options = {"min_ess": 150, "max_rhat": 1.2, "max_warm_up": 200, "seed": len(ranks)}
            model.theory["cobaya_pps.FastCl.cosmology"].pilot = None  # It was of the last sky.
            sampler = get_sampler({"cobaya_pps.HMC": options}, model)
            sampler.run()
            ranks.append(np.mean(sampler.collection.data[names].to_numpy() < truth, axis=0))
    for level in (0.68, 0.95):
        inside = (np.abs(np.array(ranks) - 0.5) < level / 2).mean(axis=0)
        error = 3 * np.sqrt(level * (1 - level) / SKIES)
        print(f"{level:.0%} bands: each bin covers {inside[:-1].min()} to {inside[:-1].max()}")
        for title, rate in (("all bins", inside[:-1].mean()), ("the strength", inside[-1])):
            target(f"  {title}", rate, at_least=level - error, at_most=level + error)


PARTS = (binned, joint, rates, coverage)

if __name__ == "__main__":
    run_parts(PARTS)
