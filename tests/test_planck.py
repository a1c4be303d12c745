"""Today's real data: the manual's lines for a standard input, and each likelihood against CAMB."""

import re

import cobaya
import numpy as np
import pytest
from cobaya import get_model
from cobaya.cosmo_input import create_input
from cobaya.yaml import yaml_load
from helpers import INPUTS

from cobaya_pps import make_report
from cobaya_pps.bridge.adapters import as_bands, as_black_box
from cobaya_pps.bridge.best_fit import posterior_of
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.models import inputs

BEST = {"theta_MC_100": 1.04092, "ombh2": 0.02237, "omch2": 0.12, "tau": 0.0544}


def manual_input(without):
    """The input before the change if `without` is a plus, and after it if it is a minus."""
    page = (INPUTS.parent / "docs/planck.md").read_text("utf-8")
    (diff,) = re.findall(r"```diff\n(.*?)```", page, re.DOTALL)
    info = yaml_load("\n".join(line[1:] for line in diff.splitlines() if line[0] != without))
    for name, value in BEST.items():  # Which spares the emulator's minutes of CAMB.
        info["params"][name] = {"value": value, "drop": name == "theta_MC_100"}
    return info | {"debug": 30}


def test_the_manuals_lines_keep_each_chi2_and_run_a_chain(real_planck, tmp_path):
    before, after = manual_input("+"), manual_input("-")
    before["theory"]["camb"]["extra_args"] |= {"lSampleBoost": 8, "Accuracy.IntkAccuracyBoost": 2}
    stock = get_model(before).logposterior({"logA": 3.044, "ns": 0.965, "A_planck": 1}, True)
    after["sampler"]["cobaya_pps.HMC"] = {"max_samples": 30, "max_warm_up": 100, "seed": 1}
    model = cobaya.run(after, output=str(tmp_path / "run"))[1].model
    y = 3.044 - 0.035 * np.log(np.geomspace(1e-3, 0.25, 8) / 0.05)
    point = {f"pps_{i}": value for i, value in enumerate(y, start=1)} | {"A_planck": 1}
    ours = model.logposterior(point, as_dict=True)
    for name, expected in stock["loglikes"].items():
        assert 2 * ours["loglikes"][name] == pytest.approx(2 * expected, abs=0.1), name
    assert ours["derived"]["sigma8"] == pytest.approx(stock["derived"]["sigma8"], rel=1e-4)
    exact = [
        other.name for other in external_likelihoods(model) if other.product and as_bands(other)
    ]
    assert exact == ["planck_2018_highl_plik.TTTEEE_lite_native", "planck_2018_lensing.native"]
    (low,) = [other for other in external_likelihoods(model) if "lowl" in other.name]
    dl = model.theory["cobaya_pps.FastCl"].current_dl(True)
    smooth = as_black_box(low, {"A_planck": 1e-3}).given({"A_planck": 1.01})
    rng = np.random.default_rng(0)
    for gain in (0.7, 1, 1.5):
        value, (gradient, pulls) = smooth.chi2(sky := gain * dl), smooth.gradients(sky)
        assert value == pytest.approx(low.of_spectra(sky, np.array([1.01])), abs=0.2)
        step = 1e-8 * sky * rng.normal(size=sky.shape)
        found = smooth.given({"A_planck": 1.01 + 1e-9}).chi2(sky + step) - value
        assert found == pytest.approx(np.sum(gradient * step) + 1e-9 * pulls["A_planck"], rel=1e-3)
    # The end of that likelihood's table is a hard edge, which no shorter step would avoid.
    assert posterior_of(model).with_gradient(np.append(y, 1) + 4 * np.eye(9)[0])[0] == -np.inf
    (found,) = make_report(tmp_path / "run").chains
    assert {one.spectrum for one, _ in found.reconstruction.fits} == {0, 1, 2, 4}
    assert found.summary()["params"]["pps_6"]["mean"] == pytest.approx(y[5], abs=0.03)


@pytest.mark.parametrize("name", ["spline", "act_nodes30", "deconvolution"])
def test_the_example_files_describe_a_model(real_planck, real_act, name):
    info = inputs.without_emulator(inputs.load(INPUTS / f"planck_{name}.yaml"))
    info["likelihood"].pop("cobaya_pps.Smoothness", None)
    info["likelihood"].get("act", {})["path"] = str(real_act)
    with inputs.build_model(info, quiet=True) as model:
        assert {"tau", "omch2", "A_planck", "pps_12"} <= set(model.prior.params)
        assert model.theory["cobaya_pps.FastCl.cosmology"].source.exact.products.lensed


def test_cobayas_own_standard_input_runs_once_changed_as_the_manual_says(real_planck):
    info = create_input(preset="planck_2018_camb")
    info["likelihood"] = {"planck_2018_highl_plik.TTTEEE_lite_native": None}
    for name, value in BEST.items():
        info["params"][name] = {"value": value, "drop": name == "theta_MC_100"}
    point = {"logA": 3.044, "ns": 0.965, "A_planck": 1}
    stock = get_model(info).logposterior(point, as_dict=True)["derived"]
    info["theory"] = {"cobaya_pps.TemplatePPS": None, "cobaya_pps.FastCl": info["theory"]["camb"]}
    for name in ("logA", "As", "ns"):
        del info["params"][name]
    point = {"pps_amplitude": 3.044, "pps_n_s": 0.965, "A_planck": 1}
    ours = get_model(info).logposterior(point, as_dict=True)["derived"]
    shared = [name for name in stock if name in ours and not name.startswith("chi2")]
    assert {"A", "clamp", "sigma8", "rdrag"} <= set(shared)
    assert [ours[name] for name in shared] == pytest.approx([stock[x] for x in shared], rel=2e-4)
