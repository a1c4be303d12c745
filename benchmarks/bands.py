"""How often the default band of `deconvolve` holds the truth at a feature."""

import sys

import numpy as np
from common import finish, target

from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import fit_fiducial, over_power_law
from cobaya_pps.parallel import run_all
from cobaya_pps.workflows.deconvolution_options import Options


def bump(amplitude, k, width):
    return {"bump": {"amplitude": amplitude, "k": k, "width": width}}, k


TRUTHS = {
    "no feature": ({}, 0.02),
    "-30% at 0.002, width 0.3": bump(-0.3, 0.002, 0.3),
    "-40% at 0.002, width 0.2": bump(-0.4, 0.002, 0.2),
    "-30% at 0.002, width 0.15": bump(-0.3, 0.002, 0.15),
    "+50% at 0.001, width 0.15": bump(0.5, 0.001, 0.15),
    "+15% at 0.01, width 0.3": bump(0.15, 0.01, 0.3),
    "+25% at 0.01, width 0.15": bump(0.25, 0.01, 0.15),
    "-40% at 0.005, width 0.15": bump(-0.4, 0.005, 0.15),
    "+10% at 0.04, width 0.15": bump(0.1, 0.04, 0.15),
    "half the power below 0.0005": ({"step": {"amplitude": 1, "k": 5e-4, "width": 0.2}}, 5e-4),
    "a cut-off at 0.0005": ({"cutoff": {"k": 5e-4, "steepness": 3.35}}, 5e-4),
    "0.1 cos(10 ln k)": (
        {"log_oscillation": {"amplitude": 0.1, "frequency": 10}},
        np.exp(-1.4 * np.pi),
    ),
}
EXPERIMENTS = {"wmap": ({"spectra": ["tt"]}, 0.1), "planck": ({}, 0.25)}
SKIES = int(sys.argv[1]) if len(sys.argv) > 1 else 200


def measure(experiment):
    """For each truth, its coverage by the default and by the evidence, and the default's error."""
    sky, k_max = EXPERIMENTS[experiment]
    info = {
        "theory": {
            "cobaya_pps.BinnedPPS": {"n_bins": 150, "k_max": k_max},
            "cobaya_pps.FastCl": {"extra_args": {"DoLensing": False, "max_eta_k": 6000}},
        },
        "likelihood": {"cobaya_pps.Simulated": {"experiment": experiment, **sky}},
        "params": {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06},
    }
    options = Options(info, {})
    truths = {
        name: over_power_law(
            name, {"amplitude": 10.5 if "step" in own else 21, "n_s": 0.965, **own}
        )
        for name, (own, _) in TRUTHS.items()
    }
    resolutions = [truth.resolution for truth in truths.values()]
    setting = AtCosmology(options.model, fit_fiducial(info, {}, None), [], resolutions)
    deconvolver, found = setting.deconvolver, {}
    for seed, (name, truth) in enumerate(truths.items()):
        dl = setting.run.spectra(truth.template, truth.params)
        skies = setting.likelihood.mocks(dl, np.random.default_rng(seed), SKIES)
        node = np.argmin(np.abs(np.log(deconvolver.k / TRUTHS[name][1])))
        wanted, results = (
            deconvolver.spectrum.parameters_for(truth(np.log(deconvolver.k)))[node],
            [],
        )
        for rule in (options.strength, "evidence"):
            choice = deconvolver.choose(rule, skies, SKIES)
            assert choice.fits.converged.all()
            sigma = np.array(
                [
                    deconvolver.about(y).modes.sigmas(strength)[0][node]
                    for y, strength in zip(choice.fits.y, choice.strengths, strict=True)
                ]
            )
            results += [
                np.mean(np.abs(choice.fits.y[:, node] - wanted) < 1.96 * sigma),
                sigma.mean(),
            ]
        found[name] = results[:3]
    return found


if __name__ == "__main__":
    for experiment, found in zip(
        EXPERIMENTS, run_all(measure, list(EXPERIMENTS), "Experiments"), strict=True
    ):
        for name, (share, error, by_evidence) in found.items():
            what = f"{experiment}, {name} (error {error:.3f}; `evidence` covers {by_evidence:.2f})"
            target(what, share, at_least=0.88)
        if experiment == "wmap":
            target("wmap, the error of ln P at k = 0.02", found["no feature"][1], at_most=0.04)
    finish()
