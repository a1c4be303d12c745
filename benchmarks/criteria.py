"""Which way of choosing the strength recovers a known spectrum best."""

import sys

import numpy as np
from common import INPUTS, finish, target

from cobaya_pps.analysis.strength import EVIDENCE, RULES
from cobaya_pps.analysis.validation import EVEN_ODD, K_FOLD, LEAVE_ONE_OUT, Validator
from cobaya_pps.models import inputs
from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import fit_fiducial, over_power_law
from cobaya_pps.models.node_model import NodeModel
from cobaya_pps.parallel import run_all

TRUTHS = {
    "featureless": {},
    "running -0.1": {"running": -0.1},
    "bump, width 0.5": {"bump": {"amplitude": 0.25, "k": 0.01, "width": 0.5}},
    "bump, width 0.15": {"bump": {"amplitude": 0.25, "k": 0.015, "width": 0.15}},
    "bump, width 0.05": {"bump": {"amplitude": 0.4, "k": 0.02, "width": 0.05}},
    "oscillation": {"log_oscillation": {"amplitude": 0.1, "frequency": 10}},
}
VALIDATED = (LEAVE_ONE_OUT, K_FOLD, EVEN_ODD)
SKIES = int(sys.argv[1]) if len(sys.argv) > 1 else 50


def losses(name):
    """For each sky and method, the mean square error of ln P where WMAP measures it well."""
    info = inputs.load(INPUTS / "wmap1_deconvolution.yaml")
    # Bounds so wide that they never act.
    info["theory"]["cobaya_pps.BinnedPPS"] = {"n_bins": 150, "k_min": 3e-4, "k_max": 0.08}
    info["theory"]["cobaya_pps.BinnedPPS"]["bounds"] = [1e-9, 1e9]
    del info["likelihood"]["cobaya_pps.Smoothness"]
    truth, model = over_power_law(name, TRUTHS[name]), NodeModel(info, signed=True)
    setting = AtCosmology(model, fit_fiducial(model.info, {}, None), [], [truth.resolution])
    fit, k = setting.deconvolver.reference, setting.deconvolver.k
    dl = setting.run.spectra(truth.template, truth.params)
    skies = setting.likelihood.mocks(dl, np.random.default_rng(list(TRUTHS).index(name)), SKIES)
    wanted, measured = model.spectrum.parameters_for(truth(np.log(k))), (k > 2e-3) & (k < 0.05)

    def loss(fits):
        assert fits.converged.all()
        return np.mean((fits.y - wanted)[:, measured] ** 2, axis=1)

    found = {rule: loss(setting.deconvolver.choose(rule, skies, SKIES).fits) for rule in RULES}
    ladder = [fit.modes.strength_for(dof) for dof in np.geomspace(2.01, 45, 14)]
    table = np.array([loss(fit(skies, np.full(SKIES, strength))) for strength in ladder])
    for method in VALIDATED:
        best = []
        for i in range(SKIES):
            posterior = setting.deconvolver.posterior_of(skies.select(i))
            scores = map(Validator(posterior, fit.each, method, np.empty(0)), ladder)
            best.append(np.argmin([np.inf if score is None else score.value for score in scores]))
        found[method] = table[best, np.arange(SKIES)]
    return found | {"best strength": table.min(axis=0)}


if __name__ == "__main__":
    results = dict(zip(TRUTHS, run_all(losses, list(TRUTHS), "Truths"), strict=True))
    methods = [*RULES, *VALIDATED, "best strength"]
    print("Root-mean-square error of P in percent, with its Monte Carlo error")
    print("| truth | " + " | ".join(methods) + " |")
    for name, found in results.items():
        rms = {method: np.sqrt(found[method].mean()) for method in methods}
        errors = {m: found[m].std() / np.sqrt(SKIES) / (2 * rms[m]) for m in methods}
        cells = (f"{100 * rms[m]:.1f}({1000 * errors[m]:.0f})" for m in methods)
        print(f"| {name} | " + " | ".join(cells) + " |")
    excess = {
        m: np.exp(
            np.mean([np.log(x[m].mean() / x["best strength"].mean()) / 2 for x in results.values()])
        )
        for m in methods[:-1]
    }
    print("Over the best strength's:", ", ".join(f"{m} {ratio:.2f}" for m, ratio in excess.items()))
    target(
        "the evidence's error over the least", excess[EVIDENCE] / min(excess.values()), at_most=1
    )
    finish()
