"""Scores of a strength, and the rules that choose one."""

import json
from dataclasses import replace

import numpy as np
import pytest
from cobaya.yaml import yaml_dump
from helpers import INPUTS, deconvolution_input, toy_spectra
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from cobaya_pps import cross_validate, deconvolve
from cobaya_pps.analysis.curve import CrossValidation
from cobaya_pps.analysis.strength import choose, linear_scores
from cobaya_pps.analysis.validation import Validator
from cobaya_pps.commands import main
from cobaya_pps.inference.newton import minimise
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.likelihoods.wmap_te import WmapTE
from cobaya_pps.likelihoods.wmap_tt import WmapTT
from cobaya_pps.models.at_cosmology import AtCosmology
from cobaya_pps.models.fiducial import fit_fiducial, over_power_law, power_law
from cobaya_pps.models.node_model import NodeModel
from cobaya_pps.parallel import blas_threads

DL, ELL = toy_spectra(900), np.arange(860, 880)
BUMP = {"spectrum": {"bump": {"amplitude": 0.4, "k": 0.012, "width": 0.2}}}
TRIAL = {"ombh2": 0.0238, "omegamh2": 0.1488, "theta": 1.0492, "tau": 0.182}


@pytest.fixture(autouse=True)
def _one_thread():
    with blas_threads(1):
        yield


@given(st.integers(0, 2**32 - 1), st.sampled_from(["tt", "te"]))
def test_holding_out_is_by_the_conditional_normal(seed, spectrum):
    rng, noise = np.random.default_rng(seed), np.full(20, 100.0)
    r = np.triu(rng.uniform(-0.08, 0.08, (20, 20)), 1)
    r += r.T
    if spectrum == "te":
        empty = WmapTE(ELL, DL[1, ELL], noise, noise, r)
    else:
        empty = WmapTT(ELL, DL[0, ELL], noise, np.full(20, 0.8), (1e3 * r, r / 2))
    (measured,) = empty.measurements(DL)
    # So close to the model that TT's likelihood is normal.
    change = 1e-3 * np.sqrt(measured.variance) * rng.standard_normal(20)
    likelihood, impulses = empty.with_data(measured.data + change), np.zeros((20, *DL.shape))
    impulses[np.arange(20), measured.spectrum, ELL] = 1
    covariance = np.linalg.inv((root := likelihood.whiten(DL, impulses)) @ root.T)

    def conditional(out):
        gain = covariance[np.ix_(out, ~out)] @ np.linalg.inv(covariance[np.ix_(~out, ~out)])
        rest = change[out] - gain @ change[~out]
        return rest @ np.linalg.solve(
            covariance[np.ix_(out, out)] - gain @ covariance[np.ix_(~out, out)], rest
        )

    out = rng.permutation(20) < rng.integers(1, 19)
    held_out = likelihood.chi2(DL) - likelihood.marginal(ELL[out]).chi2(DL)
    assert held_out == pytest.approx(conditional(out), abs=1e-3 * likelihood.chi2(DL))
    assert likelihood.conditionals(DL)[ELL[3]] == pytest.approx(
        conditional(ELL[3] == ELL), 1e-3, 1e-9
    )


@pytest.fixture(scope="module")
def setting():
    sky = {"spectra": ["tt", "te", "ee"], "experiment": {"preset": "wmap", "lmax": 120}}
    info = deconvolution_input({"n_bins": 40, "k_min": 3e-4, "k_max": 0.012}, sky=sky)
    return AtCosmology(NodeModel(info, signed=True), fit_fiducial(info, {}, None), [])


@pytest.mark.parametrize("data", ["polarised", "coupled"])
def test_leave_one_out_equals_explicit_refits(setting, data, mock_wmap):
    sky, dl = setting.likelihood, power_law(setting.run, setting.likelihood).dl
    if data == "coupled":
        sky = (
            load_wmap1(mock_wmap.folder, lmax=120).mocks(dl, np.random.default_rng(0), 1).select(0)
        )
    fit = setting.deconvolver.about(setting.deconvolver.reference.y, sky)
    validator = Validator(fit.posterior, fit.each, "leave_one_out", np.empty(0))
    for dof, tolerance in ((6, 0.5), (18, 2)):
        posterior = replace(fit.posterior, strength=fit.modes.strength_for(dof))
        whole, explicit = minimise(posterior).x, 0
        for ell in sky.ell:
            rest = sky.marginal([ell])
            model = posterior.spectra(
                minimise(replace(posterior, likelihood=rest), 1e-4, start=whole, near=True).x
            )
            explicit += sky.chi2(model) - rest.chi2(model)
        assert validator(posterior.strength).value == pytest.approx(explicit, abs=tolerance)
        assert explicit - sky.conditionals(posterior.spectra(whole)).sum() > 5 * tolerance


@pytest.mark.parametrize(
    ("order", "quantity", "strength"), [(1, "lnP", 30), (2, "lnP", 300), (2, "P", 3)]
)
def test_the_evidence_equals_direct_integration(order, quantity, strength):
    bins = {"n_bins": 3, "k_min": 0.003, "k_max": 0.03, "quantity": quantity, "bounds": [5, 60]}
    model = NodeModel(deconvolution_input(bins, {"order": order}), signed=False)
    fit, widths = (
        AtCosmology(model, fit_fiducial(model.info, {}, None), []).deconvolver.reference,
        np.diff(model.bounds)[:, 0],
    )
    posterior, step = replace(fit.posterior, strength=strength), np.log(10) / 2
    best = minimise(posterior)
    root, axis = np.linalg.cholesky(np.linalg.inv(best.curvature.matrix)), np.linspace(-6, 6, 17)
    y = best.x + np.stack(np.meshgrid(axis, axis, axis), axis=-1).reshape(-1, 3) @ root.T
    # The prior, written out: flat in the ends, and normal in the differences.
    if order == 1:
        ln_prior = stats.norm.logpdf(np.diff(y), scale=np.sqrt(step / (2 * strength))).sum(axis=1)
    else:
        ln_prior = stats.norm.logpdf(
            y[:, 1], y[:, ::2].mean(axis=1), np.sqrt(step**3 / (8 * strength))
        )
    ln_posterior = (
        ln_prior - order * np.log(widths[0]) - posterior.likelihood.chi2(fit.spectra(y)) / 2
    )
    direct = special.logsumexp(ln_posterior) + np.log(np.linalg.det(root) * 0.75**3)
    score = Validator(fit.posterior, fit.each, "evidence", widths)(strength)
    assert -score.value / 2 == pytest.approx(direct, abs=0.02)


@pytest.fixture(scope="module")
def bumpy():
    info = deconvolution_input(sky=BUMP)
    return info, AtCosmology(NodeModel(info, signed=True), fit_fiducial(info, {}, None), [])


@pytest.mark.parametrize("rule", ["evidence", "gcv"])
def test_a_rule_finds_the_strength_that_its_full_scores_do(bumpy, rule):
    info, setting = bumpy
    strengths, (scores,), _ = linear_scores(
        rule, setting.deconvolver.reference, setting.likelihood, 1
    )
    result = cross_validate(info, method=rule)
    assert result.bound is None
    assert result.interval[0] < strengths[scores.argmin()] < result.interval[1]
    assert result.scores[-1] > result.scores.min() + 20


def test_the_default_rule_recovers_a_bump_better_than_s_equals_n(bumpy):
    setting, truth = bumpy[1], over_power_law("", BUMP["spectrum"])
    fit, k = setting.deconvolver.reference, setting.deconvolver.k
    dl = setting.run.spectra(truth.template, truth.params)
    skies, errors = setting.likelihood.mocks(dl, np.random.default_rng(1), 24), {}
    for rule in ("evidence", "discrepancy"):
        y = choose(rule, fit, skies, 24).fits.y - np.log(1e10 * truth(np.log(k)))
        errors[rule] = np.sqrt(np.mean(y[:, (k > 3e-3) & (k < 0.025)] ** 2, axis=1))
    gain = errors["discrepancy"] - errors["evidence"]
    assert gain.mean() > 2 * stats.sem(gain)


def test_deconvolve_chooses_by_the_evidence_for_the_data_and_for_each_mock(bumpy):
    info = deconvolution_input(
        None, {"strength": "evidence"}, BUMP, mocks=200, inject=[BUMP["spectrum"]]
    )
    result = deconvolve(info)
    assert "strength: evidence" in result.inputs
    assert 5 < result.dof < 20
    of_null, of_bump = result.nulls[0].mocks.strengths, result.injections[0].mocks.strengths
    assert 0.4 < np.mean(of_null == of_null.max()) < 0.8
    assert of_bump.min() < result.strength < of_bump.max() < np.median(of_null)
    featureless = deconvolve(
        deconvolution_input(None, {"strength": "evidence"}, {"scatter": False}, mocks=0)
    )
    assert "ask for no feature" in featureless.notes[0]


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ([9, 4, 2, 0.01, 0], "strength > 3.2"),
        ([9, 4, 2, 0, 0.01], "strength > 3.2"),
        ([0, 2, 4, 6, 8], "strength < 0.05"),
        ([9, 2, 0, 2, 8], "strength = 1 (0.32 to 3.2)"),
        ([9, 2, 0, 0.3, 0.5], "strength = 1 (or any above 0.32)"),
    ],
)
def test_an_optimum_at_the_end_of_the_scan_is_a_bound(scores, verdict):
    strengths = np.array([0, 0.1, 1, 10, 100])
    fit = {"chi2": 90, "n_data": 100, "pte": 0.6, "misfit": False, "warnings": []}
    scored = "gcv", strengths, np.array(scores), None, 0.02, strengths
    curve = CrossValidation(*scored, False, [], 0.01, 0.15, {}, **fit)
    assert curve.verdict() == verdict


def test_the_general_fit_gives_the_scores_of_the_fixed_one():
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 6, "k_min": 3e-4, "k_max": 0.012}}
    sky = {"experiment": {"preset": "wmap", "lmax": 100}}
    info = deconvolution_input(sky=sky)
    info["theory"] = spline | {"cobaya_pps.FastCl": info["theory"]["cobaya_pps.FastCl"]}
    # A sampled parameter that sets no cosmology still goes through the general fit.
    info["params"]["idle"] = {"prior": {"dist": "norm", "loc": 2, "scale": 1}}
    info["likelihood"]["one"] = None
    options = {"method": "k_fold", "folds": 3, "strengths": [0.01, 1, 100]}
    fixed, refitted = (cross_validate(info, refit_cosmology=x, **options) for x in (False, True))
    np.testing.assert_allclose(refitted.scores, fixed.scores, atol=0.02)
    assert "idle = 2" in fixed.notes[0]
    assert not refitted.notes


def test_the_command_writes_its_figure_and_refuses_bad_options(bumpy, tmp_path, capfd):
    (path := tmp_path / "model.yaml").write_text(yaml_dump(bumpy[0]))
    line = ["cv", str(path), "-o", str(tmp_path / "run"), "--json"]
    for flags, message in (
        (["-m", "loo"], "`method` must be one of"),
        (["--strengths", "1", "1", "2"], "3 to 200 different values"),
        (["--cosmology", "{tua: 0.1}"], "Did you mean `tau`"),
    ):
        assert main([*line, *flags]) == 1
        assert message in capfd.readouterr().err
    assert main(line) == 0
    summary = json.loads(capfd.readouterr().out)
    assert summary["strengths"][int(np.argmin(summary["scores"]))] == summary["best_strength"]
    assert summary["scores"][-1] - min(summary["scores"]) > 2 * summary["errors"][-1] > 0
    assert (tmp_path / "run.cv.png").stat().st_size > 10_000
    assert main(line) == 1


@pytest.mark.usefixtures("real_wmap")
def test_wmaps_even_and_odd_multipoles_prefer_a_smooth_spline():
    # From a separate calculation on the same files.
    expected = {0: 1448.3, 0.01: 1446.5, 0.1: 1445.0, 1: 1443.1, 100: 1442.7}
    result = cross_validate(INPUTS / "wmap1_spline5.yaml", cosmology=TRIAL)
    found = dict(zip(result.strengths.tolist(), result.scores, strict=True))
    assert {strength: found[strength] for strength in expected} == pytest.approx(expected, abs=0.15)
    assert result.bound == "lower"
    assert result.best_strength >= 0.1
