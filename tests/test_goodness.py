"""A result that cannot be trusted says so first."""

import json

import cobaya
import numpy as np
import pytest
from cobaya.yaml import yaml_dump_file
from helpers import SKY, deconvolution_input, small_input
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cobaya_pps import compare, cross_validate, deconvolve, fit, make_report, reweight, verify
from cobaya_pps.analysis.goodness import DataSet, assess
from cobaya_pps.bridge import true_sky
from cobaya_pps.commands import main
from cobaya_pps.plots import style

QUIET = {"preset": "planck", "lmax": 700}
WRONG_SKIES = {
    "cosmology": {"cosmology": {"mnu": 0, "ombh2": 0.03, "omch2": 0.18, "H0": 80}},
    "reionisation": {"cosmology": {"mnu": 0, "tau": 0.3}},
}
BUMP = {"spectrum": {"bump": {"amplitude": 1.5, "k": 0.015, "width": 0.2}}}


def wrong(kind="cosmology", **smoothness):
    sky = {**WRONG_SKIES[kind], "experiment": QUIET, "spectra": ["tt", "te", "ee"]}
    return deconvolution_input({"n_bins": 12}, smoothness, sky)


@pytest.fixture
def banners(monkeypatch):
    """The texts on each figure that is saved."""
    found, save = [], style.Figure.savefig

    def spied(figure, *args, **kwargs):
        found.append(" ".join(" ".join(text.get_text() for text in figure.texts).split()))
        return save(figure, *args, **kwargs)

    monkeypatch.setattr(style.Figure, "savefig", spied)
    return found


def test_the_pte_is_uniform_for_a_true_model_and_not_for_a_wrong_one():
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 60)

    def ptes(curvature):
        data = curvature * x[:, None] ** 4 + rng.standard_normal((60, 400))
        residuals = np.linalg.lstsq(np.vander(x, 3), data)[1]
        return [assess([DataSet("a", chi2, 60)], 3).pte for chi2 in residuals]

    assert stats.kstest(ptes(0), "uniform").pvalue > 0.01
    assert stats.kstest(ptes(4), "uniform").pvalue < 1e-4


@given(st.integers(1000, 10_000), st.integers(1, 20))
def test_a_few_data_that_do_not_fit_are_not_lost_among_many(many, few):
    found = assess([DataSet("cmb", many - 60, many), DataSet("bao", few + 60, few)], 5)
    assert found.pte > 0.3
    assert found.misfit
    assert "does not fit bao" in found.warnings[0]


@pytest.mark.parametrize("function", [fit, deconvolve, cross_validate])
def test_a_good_fit_has_its_pte_and_no_warning(function):
    summary = function(deconvolution_input({"n_bins": 12}, mocks=0)).summary()
    assert (summary["n_data"], summary["warnings"]) == (399, [])
    low, high = stats.chi2.sf(summary["chi2"], [399 - 12, 399 - 2])
    assert low <= summary["pte"] <= high


@pytest.mark.parametrize("kind", WRONG_SKIES)
@pytest.mark.parametrize("name", ["fit", "deconvolve", "cv", "compare"])
def test_a_model_that_does_not_fit_leads_the_output(name, kind, tmp_path, capfd, banners):
    yaml_dump_file(path := str(tmp_path / "in.yaml"), wrong(kind))
    if kind == "cosmology":
        assert main([name, path, "-o", str(tmp_path / "a")]) == 0
        text = capfd.readouterr().out
        assert text.startswith("WARNING: ")
        assert "does not fit" in text.splitlines()[0]
        assert not any(claim in text for claim in ("sigma", "prefer strength", "band holds"))
        assert all("does not fit" in banner for banner in banners)
        summary = json.loads((tmp_path / f"a.{name}.json").read_text())
    else:
        functions = {"fit": fit, "deconvolve": deconvolve, "cv": cross_validate, "compare": compare}
        summary = functions[name](path).summary()
    assert summary["warnings"]
    own = summary["models"][0] if name == "compare" else summary
    assert (own["n_data"], own["pte"] < 1e-4) == (3 * 699, True)
    assert summary.get("feature_width") is None or name == "cv"
    assert summary.get("global_p") is summary.get("best_strength") is None


def test_skies_that_differ_by_rounding_are_the_same_data_to_compare(monkeypatch):
    exact, gains = true_sky.stock_spectra, iter([1, 1 + 1e-8, 1, 1.001])
    monkeypatch.setattr(true_sky, "stock_spectra", lambda *args: exact(*args) * next(gains))
    assert len(compare(small_input(), small_input()).models) == 2
    with pytest.raises(ValueError, match="has other data"):
        compare(small_input(), small_input())


def test_a_feature_is_still_sought_where_only_the_smoothing_fails_to_fit():
    result = deconvolve(deconvolution_input(None, {"strength": 1e4}, BUMP, mocks=20))
    assert "does not fit" in result.warnings[0]
    assert (
        result.nulls[0].scan.candidates[0].k_min < 0.015 < result.nulls[0].scan.candidates[0].k_max
    )


def test_the_report_of_a_chain_that_does_not_fit_leads_with_that(tmp_path):
    sampler = {"cobaya_pps.HMC": {"min_ess": 30, "seed": 0}}
    info = wrong() | {"sampler": sampler}
    info["theory"]["cobaya_pps.BinnedPPS"]["n_bins"] = 3
    best = fit(info)
    cobaya.run(info, output=str(tmp_path / "run"))
    report = make_report(tmp_path / "run")
    assert "does not fit" in report.table().partition("\n\n")[0].split("pps_")[0]
    assert report.summary()["feature_width"] is None
    assert report.summary()["chi2"] == pytest.approx(best.chi2, rel=0.01)


@pytest.mark.parametrize(
    "sampler", [{"cobaya_pps.HMC": {}}, {"mcmc": {"proposal_scale": 0.01}}], ids=["HMC", "mcmc"]
)
def test_the_report_of_a_chain_that_was_stopped_leads_with_that(sampler, tmp_path, banners):
    sampler = {name: {"max_samples": 20, "seed": 0, **own} for name, own in sampler.items()}
    cobaya.run(small_input({"cobaya_pps.TemplatePPS": {}}, sampler=sampler), output=f"{tmp_path}/a")
    report = make_report(tmp_path / "a")
    assert report.summary()["converged"] is False
    assert report.table().startswith("WARNING: The chain has not converged")
    assert len(banners) > 5
    assert all("has not converged" in banner for banner in banners)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    likelihood = {"cobaya_pps.Simulated": SKY, "cobaya_pps.Smoothness": {"strength": 1}}
    info = small_input(None, None, likelihood, sampler={"cobaya_pps.HMC": {"min_ess": 120}})
    info["sampler"]["cobaya_pps.HMC"]["seed"] = 3
    cobaya.run(info, output=str(root := tmp_path_factory.mktemp("chain") / "run"))
    return root


def test_verify_fails_when_the_scatter_would_change_the_posterior(root, capfd):
    assert main(["verify", str(root), "-n", "10"]) == 0
    capfd.readouterr()
    assert (
        main(
            [
                "verify",
                str(root),
                "-n",
                "10",
                "-f",
                "--extra-args",
                "{Reion.delta_redshift: 0.5, YHe: 0.5}",
            ]
        )
        == 3
    )
    assert capfd.readouterr().out.startswith("WARNING: The chain is not the posterior")
    assert json.loads(root.with_suffix(".verify.json").read_text())["passed"] is False
    assert verify(root, samples=10).passed


def test_reweighting_gains_no_effective_samples(root):
    for burn_in in (0, 0.3, 0.6):
        for strength in (0.9, 1.1, 1.5):
            result = reweight(root, strength, burn_in=burn_in, force=True)
            assert 0.5 * result.original_ess < result.ess < result.original_ess
