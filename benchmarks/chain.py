"""The CPU time of whole chains on one thread, against stock Cobaya with its own `camb` and `mcmc`.

The stock run takes hours, so it is costed: its measured time per call, times its calls per
effective sample. Those are counted by running stock `mcmc` on the emulator, with the blocking that
it chooses for stock CAMB and a converged proposal. Stock is charged no burn-in and no learning.
"""

import os
from pathlib import Path

import numpy as np
from cobaya import get_model
from cobaya.sampler import get_sampler
from cobaya.yaml import yaml_dump_file
from common import INPUTS, least_ess, run, run_parts, step_time, target
from threadpoolctl import threadpool_limits

from cobaya_pps import load_chain
from cobaya_pps.chains.chain import Chain
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.models import inputs


def stock_cpu(chain: Chain, stock_info: inputs.Info, rows: int, fast_calls: int) -> float:
    """The CPU seconds that stock Cobaya would take for each effective sample of `chain`."""
    stock, x = inputs.build_model(stock_info, quiet=True), chain[chain.sampled]
    start = next(
        row for row in x if np.isfinite(stock.logpost(dict(zip(chain.sampled, row, strict=True))))
    )
    stock.prior.set_reference(dict(zip(chain.sampled, start, strict=True)))
    slow, fast = step_time(stock, "ombh2", 4, 5), step_time(stock, "pps_3", fast_calls, 5)
    stock.measure_and_set_speeds()
    blocks, factors = stock.get_param_blocking_for_sampler(oversample_power=0.4)

    model = get_model(chain.info | {"debug": 30})
    model.prior.set_reference(dict(zip(chain.sampled, x[-1], strict=True)))
    options = {
        "blocking": [[int(factor), block] for factor, block in zip(factors, blocks, strict=True)],
        "covmat": np.cov(x.T, aweights=chain.weights),
        "covmat_params": chain.sampled,
        "learn_proposal": False,
        "learn_every": 10 * rows,
        "max_samples": rows,
        "max_tries": np.inf,
    }
    sampler = get_sampler({"mcmc": options}, model)
    model.set_timing_on(True)
    sampler.run()
    table = sampler.collection.data
    ess = effective_samples([table[chain.params].to_numpy()], [table["weight"].to_numpy()]).min()
    n_slow = model.theory["cobaya_pps.FastCl.cosmology"].timer.n / ess
    n_fast = model.theory["cobaya_pps.FastCl"].timer.n / ess - n_slow
    print(
        f"Stock, oversampling {[int(f) for f in factors]}: an effective sample takes {n_slow:.0f} "
        f"calls of {slow:.3f} s and {n_fast:.0f} of {1e3 * fast:.2f} ms (from {ess:.0f} samples)"
    )
    return float(n_slow * slow + n_fast * fast)


def timed(folder: Path, name: str, sampler: str, wanted: int) -> tuple[float, Chain]:
    """The median CPU of three seeds, and the last chain. The cache is as earlier calls left it."""
    os.environ |= {"OMP_NUM_THREADS": "1", "COBAYA_PPS_CACHE": str(folder / "cache")}
    costs, info = [], inputs.load(INPUTS / f"{name}.yaml")
    for seed in range(4):
        root = folder / f"{name}_{sampler}_{seed}"
        options = {"min_ess": wanted, "seed": seed}
        yaml_dump_file(f"{root}.yaml", info | {"sampler": {f"cobaya_pps.{sampler}": options}})
        costs.append(run("cobaya-run", f"{root}.yaml", "-o", root, cache=folder / "cache").cpu)
    print(f"{name}, {sampler}: {costs[0]:.1f} s of CPU at first, then {np.median(costs[1:]):.1f} s")
    target("  effective samples", least_ess(chain := load_chain(root)), at_least=wanted)
    return float(np.median(costs[1:])), chain


def wmap(folder: Path) -> None:
    hmc, chain = timed(folder, "wmap1_spline5", "HMC", 1000)
    mcmc = timed(folder, "wmap1_spline5", "MCMC", 1000)[0]
    with threadpool_limits(1):
        stock = 1000 * stock_cpu(
            chain, inputs.load(INPUTS / "wmap1_spline5_camb.yaml"), 60_000, 200
        )
    print(f"Stock: {stock / 3600:.2f} hours of CPU")
    target("Times less CPU with MCMC", stock / mcmc, at_least=250)
    target("Times less CPU with HMC", stock / hmc, at_least=1500)


def planck(folder: Path) -> None:
    """Stock CAMB keeps its default sampling, which is its fastest."""
    hmc, chain = timed(folder, "planck_spline", "HMC", 500)
    info = inputs.with_stock_camb(inputs.load(INPUTS / "planck_spline.yaml"), {})
    with threadpool_limits(1):
        stock = 500 * stock_cpu(chain, info, 10_000, 4)
    print(f"Stock: {stock / 3600:.2f} hours of CPU, or {stock / hmc:.0f} times as much")


if __name__ == "__main__":
    run_parts((wmap, planck))
