"""The default band holds the truth at a feature, and says down to which width."""

import cobaya
import numpy as np
import pytest
from helpers import INPUTS, deconvolution_input

from cobaya_pps import cross_validate, deconvolve, fit, load_chain, reweight
from cobaya_pps.models import inputs
from cobaya_pps.models.fiducial import over_power_law
from cobaya_pps.plots.deconvolution_text import as_text
from cobaya_pps.plots.estimates import plot_estimate
from cobaya_pps.spectrum import coverage
from cobaya_pps.workflows.deconvolution import Analysis
from cobaya_pps.workflows.deconvolution_options import Options

SKIES = 100
DIP = {"bump": {"amplitude": -0.3, "k": 0.002, "width": 0.3}}
BUMP = {"bump": {"amplitude": 0.25, "k": 0.01, "width": 0.15}}


def default_input(bins=None, smoothness=None, sky=None, **block):
    return deconvolution_input(bins, {"strength": None, **(smoothness or {})}, sky, **block)


@pytest.mark.parametrize(
    ("feature", "bins", "smoothness"),
    [(DIP, {}, {}), (BUMP, {}, {}), (DIP, {}, {"order": 1}), (DIP, {"quantity": "P"}, {})],
    ids=["dip", "bump", "order 1", "P"],
)
def test_the_default_band_covers_where_that_of_the_evidence_does_not(feature, bins, smoothness):
    options = Options(default_input(bins, smoothness, mocks=0, inject=[feature]), {})
    analysis = Analysis(options, {})
    deconvolver, truth = analysis.deconvolver, over_power_law("", feature, analysis.power_law)
    dl = analysis.setting.run.spectra(truth.template, truth.params)
    skies = analysis.likelihood.mocks(dl, np.random.default_rng(0), SKIES)
    node = np.argmin(np.abs(np.log(deconvolver.k / feature["bump"]["k"])))
    wanted = deconvolver.spectrum.parameters_for(truth(np.log(deconvolver.k)))[node]

    def covered(rule):
        choice = deconvolver.choose(rule, skies, SKIES)
        fits = zip(choice.fits.y, choice.strengths, strict=True)
        sigmas = [deconvolver.about(y).modes.sigmas(strength)[0][node] for y, strength in fits]
        return np.mean(np.abs(choice.fits.y[:, node] - wanted) < 1.96 * np.array(sigmas))

    least = 0.95 - 3 * np.sqrt(0.95 * 0.05 / SKIES)
    assert covered("evidence") < least <= covered(options.strength)


def test_the_band_of_the_demo_holds_its_bump():
    result = deconvolve(INPUTS / "quickstart_deconvolution.yaml", mocks=0, inject=[])
    low, high = result.band(result.power, 1.96 * result.sigma_I)
    near = np.abs(np.log(result.k / 0.01)) < 0.3
    assert ((low < result.truth) & (result.truth < high))[near].all()


@pytest.mark.parametrize("width", [0.15, 0.3])
def test_the_ceiling_and_the_stated_width_follow_the_closed_form(width):
    block = {} if width == 0.15 else {"feature_width": width}
    result = deconvolve(default_input({"n_bins": 200}, sky={"scatter": False}, mocks=0, **block))
    roughness = 0.4**2 * 3 * np.sqrt(np.pi) / (4 * width**3)  # Of a Gaussian of height 0.4.
    assert result.strength == pytest.approx(0.5 / roughness, rel=0.03)
    assert result.feature_width == result.summary()["feature_width"] == width
    stated = f"down to a width of {width}"
    assert stated in as_text(result)
    assert stated in plot_estimate(result).axes[0].get_title("left")


def test_bins_too_coarse_for_a_feature_or_a_stiff_prior_state_a_greater_width():
    coarse = deconvolve(default_input({"n_bins": 8}, mocks=0))
    assert coarse.feature_width > np.diff(np.log(coarse.k))[0] / 2 > 0.3
    stiff = deconvolve(default_input(mocks=0), strength=1)
    assert stiff.feature_width == pytest.approx(0.15 * (1 / 0.0081) ** (1 / 3), rel=0.1)


def test_a_chain_with_no_strength_and_the_advice_of_cv_take_the_ceiling():
    info = default_input(sky={"scatter": False})
    strength, curve = deconvolve(info, mocks=0).strength, cross_validate(info, method="evidence")
    assert curve.band_strength == pytest.approx(strength) != curve.best_strength
    best = fit(info := default_input())
    assert best.penalty == pytest.approx(strength * best.params["pps_roughness"])


@pytest.mark.parametrize("name", ["wmap1_binned_joint", "wmap1_spline5_sampled"])
def test_the_examples_keep_a_sampled_strength_below_the_ceiling(name, real_wmap, caplog):
    info = inputs.without_emulator(inputs.load(INPUTS / f"{name}.yaml"))
    with inputs.build_model(info) as model:
        smoothness = model.likelihood["cobaya_pps.Smoothness"]
        least = model.prior.bounds()[model.prior.params.index("pps_wiggle"), 0]
        assert smoothness.strength_at(least) <= smoothness.ceiling
    assert "would miss a weak one" not in caplog.text
    del info["params"]["pps_wiggle"]
    inputs.build_model(info)
    assert "would miss a weak one" in caplog.text


def test_a_chain_keeps_its_default_strength_as_a_number(tmp_path, monkeypatch):
    info = default_input({"n_bins": 6}) | {"sampler": {"cobaya_pps.HMC": {"min_ess": 100}}}
    info["sampler"]["cobaya_pps.HMC"]["seed"] = 0
    cobaya.run(info, output=(root := str(tmp_path / "run")))
    chain = load_chain(root)
    strength = np.mean(chain["chi2__cobaya_pps.Smoothness"] / chain["pps_roughness"]) / 2
    assert reweight(root, 1.1 * strength).original_strength == pytest.approx(strength)
    monkeypatch.setattr(coverage, "_COST", 5)
    smoothness = inputs.build_model(chain.info).likelihood["cobaya_pps.Smoothness"]
    assert [smoothness.ceiling / 10, smoothness.strength] == pytest.approx([strength] * 2)
