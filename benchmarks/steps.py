"""One step in P(k) alone, through `Model.logposterior`, against stock CAMB on one thread."""

import numpy as np
from common import INPUTS, finish, step_time, target
from threadpoolctl import threadpool_limits

from cobaya_pps.models import inputs

# Beyond the shipped file: spectra that no example uses, with the sampling that stock CAMB needs.
OTHERS = {
    "30 knots in ln P": ("SplinePPS", {"n_knots": 30}, 4),
    "500 bins in ln P": ("BinnedPPS", {"n_bins": 500}, 50),
}


def compare(title: str, ours: inputs.Info, stock: inputs.Info, calls: int) -> float:
    """Print the two times, and return their ratio."""
    models = [inputs.build_model(info, quiet=True) for info in (ours, stock)]
    with threadpool_limits(1):
        # In turns, so that a change in the machine's load falls on both.
        rounds = [[step_time(model, "pps_3", calls) for model in models] for _ in range(15)]
    fast, slow = np.median(rounds, axis=0)
    print(f"{title}: {1e6 * fast:.1f} us against {1e6 * slow:.0f} us, {slow / fast:.1f} times")
    return slow / fast


def main() -> None:
    ours, stock = (inputs.load(INPUTS / f"wmap1_spline5{end}.yaml") for end in ("", "_camb"))
    ours = inputs.without_emulator(ours)  # The step is the same, and this needs no training.
    target("wmap1_spline5, times faster", compare("wmap1_spline5", ours, stock, 1000), at_least=12)

    camb = stock["theory"]["camb"]
    usual = {**camb, "extra_args": {"mnu": 0, "YHe": 0.24, "lens_potential_accuracy": 0}}
    theory = {**stock["theory"], "camb": usual}
    compare(
        "the same, with CAMB left to lens as by default", ours, {**stock, "theory": theory}, 100
    )

    for title, (kind, options, boost) in OTHERS.items():
        spectrum = {f"cobaya_pps.{kind}": options}
        dense = {**camb, "extra_args": {**camb["extra_args"], "lSampleBoost": boost}}
        fast_cl = {"cobaya_pps.FastCl": ours["theory"]["cobaya_pps.FastCl"]}
        compare(
            title,
            {**ours, "theory": spectrum | fast_cl},
            {**stock, "theory": spectrum | {"camb": dense}},
            20,
        )
    finish()


if __name__ == "__main__":
    main()
