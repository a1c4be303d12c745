"""The CPU time of `wmap1_spline5.yaml` to 1000 effective samples, against stock CAMB and mcmc.

The stock run takes hours, so it is costed: its measured time per call, times its calls per
effective sample. Those are counted by running stock `mcmc` on the emulator, with the blocking that
it chooses for stock CAMB and a converged proposal. Stock is charged no burn-in and no learning.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from cobaya.sampler import get_sampler
from cobaya.yaml import yaml_dump_file
from common import INPUTS, finish, least_ess, run, step_time, target
from threadpoolctl import threadpool_limits

from cobaya_pps import load_chain
from cobaya_pps.chains.chain import Chain
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.models import inputs

COUNTED_ROWS = 60_000


def stock_cpu(chain: Chain) -> float:
    """The CPU seconds that stock Cobaya would take for 1000 effective samples."""
    stock = inputs.build_model(inputs.load(INPUTS / "wmap1_spline5_camb.yaml"), quiet=True)
    slow, fast = step_time(stock, "ombh2", 4, 5), step_time(stock, "pps_3", 200, 5)
    stock.measure_and_set_speeds()
    blocks, factors = stock.get_param_blocking_for_sampler(oversample_power=0.4)

    model = inputs.build_model(inputs.load(INPUTS / "wmap1_spline5.yaml"), quiet=True)
    x = chain[chain.sampled]
    model.prior.set_reference(dict(zip(chain.sampled, x[-1], strict=True)))
    options = {
        "blocking": [[int(factor), block] for factor, block in zip(factors, blocks, strict=True)],
        "covmat": np.cov(x.T, aweights=chain.weights),
        "covmat_params": chain.sampled,
        "learn_proposal": False,
        "learn_every": 10 * COUNTED_ROWS,
        "max_samples": COUNTED_ROWS,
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
    return float(1000 * (n_slow * slow + n_fast * fast))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cache, costs = Path(scratch, "cache"), {}
        for state, limit in (("empty", 180), ("warm", 60)):
            root = Path(scratch, state)
            cost = run("cobaya-run", INPUTS / "wmap1_spline5.yaml", "-o", root, cache=cache)
            chain, costs[state] = load_chain(root), cost
            print(f"{state} cache: {cost.cpu:.1f} s of CPU")
            target("  seconds", cost.wall, at_most=limit)
            target("  effective samples", min(chain.effective_samples().values()), at_least=1000)
            target("  peak memory in GB", cost.memory, at_most=1)
        info = inputs.load(INPUTS / "wmap1_spline5.yaml") | {"sampler": {"cobaya_pps.HMC": None}}
        yaml_dump_file(changed := f"{scratch}/hmc.yaml", info)
        hmc = run("cobaya-run", changed, "-o", f"{scratch}/gradients", cache=cache)
        print(f"HMC, warm cache: {hmc.cpu:.1f} s of CPU, {hmc.wall:.1f} s, {hmc.memory:.2f} GB")
        target("  effective samples", least_ess(load_chain(f"{scratch}/gradients")), at_least=1000)
        os.environ["COBAYA_PPS_CACHE"] = str(cache)
        with threadpool_limits(1):
            stock = stock_cpu(chain)
    print(f"Stock: {stock / 3600:.1f} hours of CPU")
    target("Times less CPU, with training", stock / costs["empty"].cpu, at_least=80)
    target("Times less CPU, with a warm cache", stock / costs["warm"].cpu, at_least=250)
    target("Times less CPU, with HMC and a warm cache", stock / hmc.cpu, at_least=1500)
    finish()


if __name__ == "__main__":
    main()
