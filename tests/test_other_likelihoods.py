"""The commands on band powers and on other packages' likelihoods, with the cosmology free."""

import copy
import logging

import camb
import numpy as np
import pytest
from cobaya import get_model
from cobaya.likelihood import Likelihood
from cobaya.theory import Theory
from helpers import (
    COSMOLOGY,
    deconvolution_input,
    small_input,
    stock_camb,
    toy_spectra,
    write_bands,
)
from scipy import stats

from cobaya_pps import compare, cross_validate, deconvolve, fit
from cobaya_pps.analysis.mocks import Mocks
from cobaya_pps.analysis.scan import WindowScan
from cobaya_pps.analysis.significance import p_value
from cobaya_pps.analysis.validation import Validator
from cobaya_pps.analysis.windows import ScanOptions
from cobaya_pps.bridge.best_fit import fit_model
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.workflows.deconvolution import Analysis
from cobaya_pps.workflows.deconvolution_options import Options

SETTINGS = {"mnu": 0, "lens_potential_accuracy": 0, "max_eta_k": 1500}
NODES = {"n_knots": 8, "k_min": 1e-3, "k_max": 0.03, "extrapolate": "power_law"}
PARAMS = {
    "omch2": {"prior": [0.001, 0.99]},
    "gain": {"prior": {"dist": "norm", "loc": 1, "scale": 0.01}},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    results = camb.get_results(camb.set_params(lmax=300, As=2.1e-9, **COSMOLOGY, **SETTINGS))
    dl = results.get_total_cls(300, "muK")[:, [0, 3, 1]].T
    written = write_bands(tmp_path_factory.mktemp("bands"), dl)
    written.distance = (
        results.angular_diameter_distance(1.0) / results.get_derived_params()["rdrag"]
    )
    return written


@pytest.fixture(scope="module")
def inputs(files):
    """One model, with its CMB data as `BandPowers` and as another package would give them."""

    class Gain(Theory):
        params = {"gain": None}  # noqa: RUF012

        def calculate(self, state, want_derived=True, gain=1):
            state["squared"] = gain**2

        def get_squared(self):
            return self.current_state["squared"]

    class Theirs(Likelihood):
        def get_requirements(self):
            return {"Cl": {"tt": 299, "TE": 299, "ee": 299}, "squared": None}

        def logp(self, **params):
            cls = self.provider.get_Cl(ell_factor=True)
            model = np.array([cls[name][:300] for name in ("tt", "te", "ee")])
            model = (model @ files.windows[:, :300].T).ravel() / self.provider.get_squared()
            return -(model - files.data) @ precision @ (model - files.data) / 2

    def bao(_self):
        (distance,) = _self.provider.get_angular_diameter_distance(1.0)
        return -((distance / _self.provider.get_param("rdrag") / files.distance - 1) ** 2) / 2e-4

    precision = np.linalg.inv(files.covariance)
    shared = {
        "bao": {
            "external": bao,
            "requires": {"angular_diameter_distance": {"z": 1}, "rdrag": None},
        },
        "cobaya_pps.Smoothness": {"strength": 1},
    }
    calibrated = files.options | {"calibration": {"gain": {"tt": 2, "te": 2, "ee": 2}}}
    theory, spline = (
        {"cobaya_pps.FastCl": {"extra_args": SETTINGS}},
        {"cobaya_pps.SplinePPS": NODES},
    )
    return (
        small_input(spline, theory, {"cobaya_pps.BandPowers": calibrated} | shared, PARAMS),
        small_input(spline, theory | {"gain": Gain}, {"theirs": Theirs} | shared, PARAMS),
    )


@pytest.fixture(scope="module")
def best(inputs):
    return fit(inputs[0])


def test_the_fit_is_the_peak_of_cobayas_own_posterior(inputs, best):
    model, x = get_model(inputs[0]), np.array([best.params[name] for name in best.sampled])
    peak = model.logpost(x)
    for i in (0, 1, 5):
        step = best.covariance[i] / best.sd[best.sampled[i]]
        falls = [2 * (peak - model.logpost(x + sign * step)) for sign in (1, -1)]
        assert falls == pytest.approx([1, 1], abs=0.35)
    assert abs(best.params["omch2"] - 0.12) < 4 * best.sd["omch2"]


def test_numerical_derivatives_give_the_same_fit_and_count_no_data(inputs, best):
    other = fit(inputs[1])
    for name in best.sampled:
        assert other.params[name] == pytest.approx(best.params[name], abs=0.15 * best.sd[name])
        assert other.sd[name] == pytest.approx(best.sd[name], rel=0.03)
    (row,) = compare(inputs[1]).models
    assert (row.chi2, row.bic) == (pytest.approx(best.chi2, abs=0.1), None)


@pytest.mark.parametrize("kind", [0, 1])
def test_a_deconvolution_marginalises_as_the_joint_fit_does(inputs, best, kind):
    result = deconvolve(inputs[kind], mocks=500)
    y, sd = (np.array([of[f"pps_{i + 1}"] for i in range(8)]) for of in (best.params, best.sd))
    assert np.abs((np.log(result.power / 1e-10) - y) / sd).max() < 0.15
    np.testing.assert_allclose(result.sigma_I / result.power, sd, rtol=0.04)
    assert result.cosmology["omch2"] == pytest.approx(
        best.params["omch2"], abs=0.15 * best.sd["omch2"]
    )
    assert ("Taken as Gaussian about the fit" in result.notes[0]) == bool(kind)
    assert "marginalised in the errors and mocks: omch2 = " in result.notes[kind]
    scatter = result.mock_checks(result.nulls[0])[1]
    assert np.abs(scatter - 1).max() < 4 / np.sqrt(2 * 500)
    signs = np.sign(result.nulls[0].scan.sigma)  # No common error of the amplitude tips them all.
    assert abs(signs.mean()) < 0.6
    held = deconvolve(inputs[kind], mocks=0, fit_cosmology=False)
    assert (held.sigma_II / result.sigma_II).min() < 0.7


def test_skies_at_other_cosmologies_have_uniform_p_values_only_if_it_is_fitted(inputs):
    info = copy.deepcopy(inputs[0])
    del info["likelihood"]["bao"]
    found = []
    for free in (True, False):
        analysis = Analysis(Options(info, {"fit_cosmology": free}), {})
        null, data, x = analysis.nulls[0], analysis.likelihood, analysis.fiducial.x.copy()
        windows = analysis.setting.windows(analysis.reach, ScanOptions())
        scan, rng = WindowScan(windows, null, Mocks(100, (0,))), np.random.default_rng(1)
        x[analysis.fiducial.posterior.parameters.names.index("omch2")] *= 1.1
        drawn = analysis.setting.measured.mocks(analysis.fiducial.posterior.spectra(x), rng, 200)
        others = data.with_data(drawn.data)
        own, moved = (
            np.abs(scan(skies, n)[0]).max(axis=1)
            for skies, n in ((data.mocks(null.dl, rng, 3000), 3000), (others, 200))
        )
        found.append(stats.kstest(p_value(moved, own), "uniform").pvalue)
    assert found[0] > 1e-3
    assert found[1] < 1e-6


def test_cv_holds_out_bands_or_says_why_it_cannot(inputs):
    analysis = Analysis(Options(inputs[0], {}), {})
    batch, data = analysis.deconvolver.reference, analysis.likelihood
    validator = Validator(batch.posterior, batch.each, "leave_one_out", np.ones(8))
    quick = validator(0.1).value
    explicit = validator.hold_out([(ell,) for ell in data.ell], 0.1, np.zeros(data.lmax + 1))
    assert quick == pytest.approx(explicit, abs=0.1)
    options = {"strengths": [0.01, 0.1, 1]}
    assert cross_validate(inputs[0], **options).scores[1] == pytest.approx(quick, abs=1e-3)
    ours, theirs = (cross_validate(one, method="evidence", **options).scores for one in inputs)
    np.testing.assert_allclose(np.diff(theirs), np.diff(ours), atol=0.1)
    with pytest.raises(ValueError, match=r"`theirs` gives only its total\. Use `method: evidence`"):
        cross_validate(inputs[1], **options)


def test_what_cannot_be_followed_is_refused(inputs):
    both = {"external": lambda _self: 0.0, "requires": {"Cl": {"tt": 99}, "Hubble": {"z": 1}}}
    with pytest.raises(ValueError, match="`both` needs more of CAMB"):
        deconvolve(inputs[0] | {"likelihood": inputs[0]["likelihood"] | {"both": both}})
    unlensed = {"external": lambda _self: 0.0, "requires": {"unlensed_Cl": {"tt": 99}}}
    with pytest.raises(ValueError, match="`old` reads unlensed spectra"):
        fit(inputs[0] | {"likelihood": inputs[0]["likelihood"] | {"old": unlensed}})


def test_the_emulator_finds_the_posterior_in_wide_priors(inputs, best, monkeypatch):
    info = copy.deepcopy(inputs[0])
    info["params"] |= {"sigma8": None}
    exact = get_model(info)
    info["theory"]["cobaya_pps.FastCl"]["emulate"] = True
    emulated = get_model(info)
    table = emulated.theory["cobaya_pps.FastCl.cosmology"].source.emulated
    found = fit_model(emulated)
    assert found.params["omch2"] == pytest.approx(best.params["omch2"], abs=best.sd["omch2"] / 3)
    centre = [found.params[name] for name in found.sampled]
    points = np.random.default_rng(0).multivariate_normal(centre, found.covariance, 3)
    expected = [exact.logposterior(x) for x in points]
    for name in ("get_background", "get_transfer_functions"):  # Not even for the distances.
        monkeypatch.delattr(camb, name)
    for x, true in zip(points, expected, strict=True):
        point = emulated.logposterior(x)
        np.testing.assert_allclose(2 * point.loglikes, 2 * true.loglikes, atol=0.14)
        assert point.derived[0] == pytest.approx(true.derived[0], rel=5e-4)
    assert table.exact_calls == 0


def test_a_sky_that_is_not_gaussian_is_fitted_with_its_cosmology():
    info = deconvolution_input(bins={"n_bins": 12}, smoothness={"strength": 1}, mocks=0)
    info["params"]["ombh2"] = {"prior": [0.01, 0.04]}
    best, result = fit(info), deconvolve(info)
    assert result.cosmology["ombh2"] == pytest.approx(
        best.params["ombh2"], abs=0.2 * best.sd["ombh2"]
    )
    sd = np.array([best.sd[f"pps_{i + 1}"] for i in range(12)])
    np.testing.assert_allclose((result.sigma_I / result.power)[3:], sd[3:], rtol=0.05)


@pytest.mark.parametrize("version", ["takahashi", "mead2020"])
def test_stock_camb_takes_a_rising_continuation_and_counts_what_it_rejects(version, caplog):
    spline = {"n_bins": 8, "k_min": 0.3 / 2**7, "k_max": 0.3, "extrapolate": "power_law"}
    settings = {"DoLensing": True, "lens_potential_accuracy": 1, "halofit_version": version}
    probe = {"probe": {"external": lambda _self: 0.0, "requires": {"Cl": {"tt": 100}}}}
    info = small_input(
        {"cobaya_pps.BinnedPPS": spline}, stock_camb(settings | {"lSampleBoost": 8}), probe
    )
    with caplog.at_level(logging.WARNING), get_model(info) as model:
        assert np.isfinite(model.logpost([*[3] * 7, 3 + 0.3 * np.log(2)]))  # P rises as k^0.3.
        assert model.logpost([6] * 8) == -np.inf
        assert "the non-linear model cannot take this P(k)" in caplog.text
    assert "CAMB rejected 1 of 2 points (50%)" in caplog.text


@pytest.mark.parametrize(
    ("function", "misfit"),
    [
        (lambda u: 100 * (u - 0.2) ** 2 + 77, 4),
        (lambda u: 100 * np.sqrt((u - 0.2) ** 2 + 0.01), 100 * (np.sqrt(0.05) - 0.1)),
    ],
)
def test_a_black_box_counts_no_more_misfit_than_it_has(function, misfit):
    dl, change = toy_spectra(40), np.zeros((1, 3, 41))
    change[0, 0, 10] = dl[0, 10]
    box = BlackBox("one", lambda other, _: function(other[0, 10] / dl[0, 10] - 1), {0: 40})
    bands = box.gaussian(dl, change)
    assert 0.6 * misfit < bands.chi2(dl) < 1.0001 * misfit  # The second's quadratic promises 89.
    skies = bands.mocks(dl, np.random.default_rng(0), 400)
    assert skies.chi2(dl).mean() == pytest.approx(1, abs=4 * np.sqrt(2 / 400))
