"""Chains and the strength: sampling it, reweighting to another, and comparing models."""

import json

import cobaya
import numpy as np
import pytest
from cobaya import get_model
from getdist import loadMCSamples
from helpers import INPUTS, SKY, small_input
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cobaya_pps import compare, cross_validate, load_chain, make_report, reweight
from cobaya_pps.analysis.reweighting import supported
from cobaya_pps.commands import main
from cobaya_pps.inference.chains import moments
from cobaya_pps.models import inputs
from cobaya_pps.plots.comparison import as_latex

SPLINE = {"cobaya_pps.SplinePPS": {"n_knots": 4, "k_min": 1e-3, "k_max": 0.03}}


def model(strength, min_ess=600, seed=1, sky=None, **rest):
    likelihood = {
        "cobaya_pps.Simulated": SKY | {"spectra": ["tt"]} | (sky or {}),
        "cobaya_pps.Smoothness": {"strength": strength},
    }
    sampler = {"cobaya_pps.MCMC": {"min_ess": min_ess, "seed": seed, "measure_speeds": False}}
    return small_input(SPLINE, likelihood=likelihood, sampler=sampler, **rest)


def run(info, root):
    cobaya.run(info, output=str(root))
    return load_chain(root)


def largest_pull(first, second, names):
    means, sds = zip(*(moments(x[names], x.weights) for x in (first, second)), strict=True)
    counts = [[x.effective_samples()[name] for name in names] for x in (first, second)]
    return np.abs((means[0] - means[1]) / np.sqrt(np.sum(np.square(sds) / counts, axis=0))).max()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return run(model(40), tmp_path_factory.mktemp("chains") / "first")


def test_a_reweighted_chain_matches_one_run_at_that_strength(stored, tmp_path):
    result, direct = reweight(stored.root, 80), run(model(80, seed=2), tmp_path / "direct")
    moved, names = load_chain(result.root), [*stored.sampled, "pps_roughness"]
    assert largest_pull(moved, direct, names) < 3.5 < largest_pull(stored, direct, names)
    assert result.original_ess / 2 < result.ess <= result.original_ess
    samples = loadMCSamples(result.root, no_cache=True)
    assert samples.mean("pps_1") == pytest.approx(moments(moved["pps_1"], moved.weights)[0])
    # The new chain describes itself: its own model gives its own log-posterior.
    point = moved[moved.sampled][0]
    own = inputs.build_model(moved.info).logpost(point)
    assert own == pytest.approx(-moved["minuslogpost"][0], abs=1e-3)
    assert make_report(result.root).summary()["min_ess"] == pytest.approx(result.ess, rel=0.15)


def test_collapsed_weights_are_refused_with_the_range_that_works(stored, tmp_path, capfd):
    line = ["reweight", stored.root, "-o", str(tmp_path / "new"), "--json", "--strength"]
    for strength in ("0", "1e5"):
        assert main([*line, strength]) == 1
        assert "Run at 40, it supports" in capfd.readouterr().err
    assert not list(tmp_path.iterdir())
    assert main([*line, "30"]) == 0
    low, high = json.loads(capfd.readouterr().out)["supported"]
    assert 0 < low < 30 < 80 < high < 1e5
    assert main([*line, "50"]) == 1
    with pytest.raises(ValueError, match="the chain itself"):
        reweight(stored.root, 50, output=stored.root, force=True)


def test_a_forced_reweighting_that_fails_keeps_the_earlier_one(stored, tmp_path, monkeypatch):
    reweight(stored.root, 50, output=tmp_path / "new")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savetxt", full)
    with pytest.raises(OSError, match="No space"):
        reweight(stored.root, 60, output=tmp_path / "new", force=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@given(st.integers(0, 2**32 - 1), st.floats(-8, 8))
def test_the_supported_range_is_that_of_a_prior_dominated_mode(seed, exponent):
    # With two modes F is exponential. Then weights have a finite variance above half the strength,
    # and keep the fraction (2x - 1)/x^2 of the samples at x times it.
    strength = 10.0**exponent
    roughness = np.random.default_rng(seed).exponential(1 / strength, 20_000)
    low, high = np.divide(supported(roughness, np.ones(20_000), strength, 1000), strength)
    assert 0.42 < low < 0.6
    assert (2 * high - 1) / high**2 == pytest.approx(0.1, rel=0.12)


def test_a_sampled_strength_follows_the_evidence_times_its_hyperprior(tmp_path):
    chain = run(model("sampled", 500), tmp_path / "sampled")
    wiggles = np.geomspace(1e-4, 6, 60)
    unit = np.exp(chain["pps_ln_strength"][0]) * chain["pps_wiggle"][0] ** 2
    scores = cross_validate(model(1), method="evidence", strengths=unit / wiggles**2).scores[::-1]

    def pull(power):
        density = np.exp((scores.min() - scores) / 2) * stats.expon.pdf(wiggles, scale=0.5)
        expected = np.average(np.log(unit / wiggles**2), weights=density * wiggles**power)
        mean, sd = moments(chain["pps_ln_strength"], chain.weights)
        return abs(mean - expected) / sd * np.sqrt(chain.effective_samples()["pps_ln_strength"])

    assert pull(1) < 3.5 < pull(3)  # The second is the posterior without the normalisation.
    assert np.average(chain["pps_wiggle"] < 0.005, weights=chain.weights) > 0.01
    with pytest.raises(ValueError, match="samples its strength"):
        reweight(chain.root, 1)


def test_the_wiggle_is_the_priors_typical_departure_from_a_power_law():
    built = get_model(model("sampled"))
    smoothness = built.likelihood["cobaya_pps.Smoothness"]
    covariance = np.linalg.pinv(
        2 * smoothness.strength_at(0.2) * smoothness.penalty(built).matrix, 1e-10
    )
    assert np.sqrt(np.diag(covariance).mean()) == pytest.approx(0.2)


def test_chains_on_each_half_agree_with_direct_fits(tmp_path):
    info, strengths = model(20, sky={"spectrum": {"running": -0.15}}), [0.001, 15, 30, 60]
    chains = cross_validate(info, method="chains", strengths=strengths, output=tmp_path / "run")
    direct = cross_validate(info, method="even_odd", strengths=strengths)
    common = np.isin(direct.strengths, chains.strengths)
    assert common[1:].all()
    assert (np.abs(chains.scores - direct.scores[common]) < 3 * chains.errors).all()
    half = load_chain(tmp_path / "run.cv-odd")
    whole = get_model(info).logposterior(half[half.sampled][5], as_dict=True)["derived"][
        "chi2__CMB"
    ]
    assert half["chi2__CMB"][5] + half["held_out_chi2"][5] == pytest.approx(whole, abs=1e-3)
    assert abs(half["held_out_chi2"].mean() - 199) < 4 * np.sqrt(2 * 199)


def test_compare_gives_the_criteria_and_an_evidence_that_integration_confirms(tmp_path):
    flat = model(0)
    flat["theory"] = flat["theory"] | {"cobaya_pps.SplinePPS": {"n_knots": 1, "bounds": [10, 40]}}
    cut = flat | {"params": flat["params"] | {"pps_1": {"prior": [3.2, 4]}}}
    result = compare(flat, model(40), model(0), cut, output=tmp_path / "run")
    one, smooth, free, bounded = result.models
    assert (one.aic, one.bic) == pytest.approx((one.chi2 + 2, one.chi2 + np.log(399)))
    assert (smooth.n_params, free.dof) == (4, 4)
    curve = cross_validate(model(40), method="evidence", strengths=[4, 40, 400])
    assert smooth.dof == pytest.approx(curve.dof[1], abs=0.02)
    assert smooth.ln_evidence == pytest.approx(-curve.scores[1] / 2, abs=0.1)
    built, grid = get_model(flat), np.linspace(np.log(10), np.log(40), 800)
    posterior = np.exp([built.logpost([y]) + one.chi2 / 2 for y in grid])
    assert one.ln_evidence == pytest.approx(
        np.log(np.trapezoid(posterior, grid)) - one.chi2 / 2, abs=0.01
    )
    assert bounded.ln_evidence is None
    assert "bounds of `pps_1`" in bounded.note
    assert (tmp_path / "run.compare.tex").read_text() == as_latex(result) + "\n"
    with pytest.raises(ValueError, match="`model 2` has other data"):
        compare(flat, model(40, sky={"seed": 1}))


@pytest.mark.usefixtures("real_wmap")
def test_the_papers_mocks_share_a_sky_and_know_their_truth():
    built = []
    for name in ("running", "running_exact", "cutoff"):
        info = inputs.without_emulator(inputs.load(INPUTS / f"mock_{name}.yaml"))
        built.append(inputs.build_model(info, quiet=True).likelihood["cobaya_pps.WMAP1"])
    ones = np.ones((3, 901))
    plain, exact, cutoff = (np.hstack([m.data for m in x.core.measurements(ones)]) for x in built)
    np.testing.assert_array_equal(plain, exact)
    assert cutoff[:8].mean() < 0.6 * plain[:8].mean()
    assert built[0].simulated
    assert built[0].truth(np.log([0.05]))[0] == pytest.approx(26.5e-10)
