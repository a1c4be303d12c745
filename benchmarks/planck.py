"""Planck and ACT: accuracy against stock CAMB, and the example files from a cold start.

Name some of `PARTS` on the command line to run only those. All of them take half an hour.
"""

import json
from pathlib import Path

import numpy as np
from common import INPUTS, cold_chain, run, run_parts, target

from cobaya_pps import load_chain
from cobaya_pps.boltzmann.sampling import EVERY_L, K_BOOST
from cobaya_pps.bridge.best_fit import fit_model
from cobaya_pps.inference.chains import moments
from cobaya_pps.models import inputs

COSMOLOGY = {"ombh2": 0.02237, "omch2": 0.12, "cosmomc_theta": 0.0104092, "tau": 0.0544}
PLANCK = {
    **dict.fromkeys(f"planck_2018_highl_plik.{x}_lite_native" for x in ("TT", "TTTEEE")),
    **dict.fromkeys(f"planck_2018_lensing.{x}" for x in ("native", "CMBMarged")),
    **dict.fromkeys(["planck_2018_lowl.EE", "bao.desi_dr2", "bao.desi_2024_bao_all"]),
    "cobaya_pps.WMAP1": {"tt_off_diagonal": False, "lensed": True},
}
ACT = {"cobaya_pps.BandPowers": {"dataset": "act_dr6"}}
FEATURES = {
    "3% cos(100 ln k)": {"log_oscillation": {"amplitude": 0.03, "frequency": 100}},
    "10% bump of width 0.01 at 0.06": {"bump": {"amplitude": 0.1, "k": 0.06, "width": 0.01}},
    "30% dip of width 0.1 at 0.002": {"bump": {"amplitude": -0.3, "k": 0.002, "width": 0.1}},
}
PUBLISHED = {0.0629: (1.880, 0.017), 0.0981: (1.824, 0.017), 0.2056: (1.860, 0.040)}


def evaluated(theory: inputs.Info, likelihood: inputs.Info, params: inputs.Info):
    """The model, and the chi-squared of each likelihood."""
    info = {"theory": theory, "likelihood": likelihood, "params": COSMOLOGY | params}
    model = inputs.build_model(info, quiet=True)
    return model, -2 * model.loglikes([], return_derived=False)


def accuracy(_: Path) -> None:
    """Against CAMB at every multipole; for ACT, where that takes too much memory, at every 7th."""
    power_law = {"amplitude": 21, "n_s": 0.965}
    fast = {"cobaya_pps.TemplatePPS": power_law, "cobaya_pps.FastCl": None}
    for data, nuisance, boost in (
        (PLANCK, {"A_planck": 1}, EVERY_L),
        (ACT, {"A_act": 1, "P_act": 1}, 8),
    ):
        stock = {"camb": {"extra_args": {"lSampleBoost": boost}}}
        expected = evaluated(stock, data, nuisance | {"As": 2.1e-9, "ns": 0.965})[1]
        for name, error in zip(data, evaluated(fast, data, nuisance)[1] - expected, strict=True):
            target(f"{name}, error in chi2", abs(error), at_most=0.1)

    probe = {"probe": {"external": lambda _self: 0.0, "requires": {"Cl": {"tt": 2500, "pp": 2500}}}}
    dense = {"lSampleBoost": EVERY_L, K_BOOST: 3}
    stock = {"camb": {"external_primordial_pk": True, "extra_args": dense}}
    for title, feature in FEATURES.items():
        spectra = []
        for theory in ({"cobaya_pps.FastCl": None}, stock):
            model = evaluated({"cobaya_pps.TemplatePPS": power_law | feature} | theory, probe, {})[
                0
            ]
            cls = model.provider.get_Cl()
            spectra.append(
                np.array([[cls[x][2:2501] for x in row] for row in (("tt", "te"), ("te", "ee"))]).T
            )
        error = np.linalg.solve(spectra[1], spectra[0] - spectra[1])
        chi2 = (np.arange(2, 2501) + 0.5) @ np.einsum("lij,lji->l", error, error)
        target(f"{title}, cosmic-variance chi2 of TT, TE and EE", chi2, at_most=0.1)


def starts(_: Path) -> None:
    """`fit` on 30 nodes, from five points scattered by 20% in P and by 5 sigma in the rest."""
    model = inputs.build_model(inputs.load(INPUTS / "planck_act_nodes30.yaml"), quiet=True)
    first, rng, found = fit_model(model), np.random.default_rng(0), []
    for _ in range(5):
        start = {
            name: 1.9 * rng.uniform(0.8, 1.2)
            if name.startswith("pps_")
            else first.params[name] + rng.uniform(-1, 1) * min(5 * sd, first.params[name] / 2)
            for name, sd in first.sd.items()
        }
        model.prior.set_reference(start)
        found.append(fit_model(model).chi2)
    print("chi2 from five starts:", np.round(found, 3))
    target("  their range", np.ptp(found), at_most=0.1)


def spline(folder: Path) -> None:
    cold_chain(folder, "planck_spline", 500, 1200)


def nodes(folder: Path) -> None:
    samples = load_chain(cold_chain(folder, "planck_act_nodes30", 500, 1800)[0])
    knots = np.array(samples.info["theory"]["cobaya_pps.SplinePPS"]["k_knots"])
    for k, (value, error) in PUBLISHED.items():
        mean, sd = moments(samples[f"pps_{np.abs(knots - k).argmin() + 1}"], samples.weights)
        print(f"  k = {k}: {mean:.3f} +- {sd:.3f}; published {value:.3f} +- {error:.3f}")


def deconvolution(folder: Path) -> None:
    line = (
        "deconvolve",
        INPUTS / "planck_deconvolution.yaml",
        "-o",
        folder / "bins",
        "-f",
        "--json",
    )
    for state, limit in (("an empty", 600), ("a warm", 60)):
        cost = run("cobaya-pps", *line, cache=folder / "bins_cache")
        target(f"planck_deconvolution from {state} cache, seconds", cost.wall, at_most=limit)
        target("  GB", cost.memory, at_most=4)
    print("  global p:", json.loads(cost.output)["global_p"])


PARTS = (accuracy, starts, spline, nodes, deconvolution)

if __name__ == "__main__":
    run_parts(PARTS)
