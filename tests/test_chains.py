"""The sampler, and what Cobaya does with its chains afterwards."""

import cobaya
import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump_file, yaml_load_file
from getdist import loadMCSamples
from helpers import SKY, fast_cl, small_input, stock_camb
from scipy.signal import lfilter

from cobaya_pps import fit, load_chain, verify
from cobaya_pps.inference.chains import effective_samples, moments

SPLINE = {"n_knots": 4, "k_min": 5e-4, "k_max": 0.03, "boundary": "natural"}
SMOOTH = {"strength": 2.0, "order": 1}


def chain_input(root, sampler=None, theory=None, **spline):
    likelihood = {"cobaya_pps.Simulated": SKY, "cobaya_pps.Smoothness": SMOOTH}
    sampler = sampler or {"cobaya_pps.MCMC": {"min_ess": 300, "seed": 1}}
    spectrum = {"cobaya_pps.SplinePPS": SPLINE | spline}
    return small_input(
        spectrum, theory, likelihood, {"zrei": None}, sampler=sampler, output=str(root)
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("chain") / "run"
    cobaya.run(chain_input(root))
    return root


def post(root, **block):
    cobaya.run(
        {"output": str(root), "debug": 30, "force": True, "post": {"suffix": "new", **block}}
    )
    return load_chain(f"{root}.post.new")


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_effective_samples_match_an_autoregressive_chain(correlation):
    count = 200_000
    x = lfilter(
        [1], [1, -correlation], np.random.default_rng(0).standard_normal((count, 1)), axis=0
    )
    expected = count * (1 - correlation) / (1 + correlation)
    # The estimate sums some ten correlation times, so its relative error is about sqrt(20/ESS).
    assert effective_samples([x], [np.ones(count)]) == pytest.approx(
        expected, rel=4 * (20 / expected) ** 0.5
    )
    apart = effective_samples(
        [x[: count // 2], x[count // 2 :] + x.std()], [np.ones(count // 2)] * 2
    )
    assert apart < 30


def test_effective_samples_count_weights_as_repeats():
    rng = np.random.default_rng(1)
    x, weights = rng.standard_normal((50_000, 1)), rng.geometric(0.3, 50_000)
    expected = weights.sum() ** 2 / np.sum(weights**2)
    assert effective_samples([x], [weights]) == pytest.approx(expected, rel=0.05)
    assert effective_samples([0 * x], [weights]) == np.inf


def test_the_chain_has_the_posterior_that_importance_sampling_gives(finished):
    chain, info = load_chain(finished), chain_input(finished)
    ess = chain.effective_samples()
    assert min(ess.values()) >= 300
    best, model = fit(info), cobaya.get_model(info)
    z = np.random.default_rng(2).standard_normal((10_000, 4))
    x = [best.params[name] for name in best.sampled] + 1.4 * z @ np.linalg.cholesky(
        best.covariance
    ).T
    log_weights = np.array([model.logpost(point) for point in x]) + (z**2).sum(axis=1) / 2
    mean, sd = moments(x, np.exp(log_weights - log_weights.max()))
    found_mean, found_sd = moments(chain[best.sampled], chain.weights)
    error = np.sqrt(1 / np.array([ess[name] for name in best.sampled]) + 1 / 4000)
    assert np.all(np.abs(found_mean - mean) < 4 * error * sd)
    assert np.all(np.abs(found_sd / sd - 1) < 4 * error)
    assert np.any(np.abs(found_mean - np.log(23)) > 4 * error * sd)  # The `ref` would not pass.


def test_every_row_has_its_roughness_apart_from_the_data(finished):
    chain = load_chain(finished)
    np.testing.assert_allclose(
        chain["chi2__cobaya_pps.Smoothness"], 4 * chain["pps_roughness"], 1e-6
    )
    np.testing.assert_allclose(chain["chi2__CMB"], chain["chi2__cobaya_pps.Simulated"])
    samples = loadMCSamples(str(finished), no_cache=True)
    assert samples.mean("pps_2") == pytest.approx(np.average(chain["pps_2"], weights=chain.weights))


def test_resuming_extends_the_chain_and_never_overwrites_it(root):
    before = load_chain(root)["pps_1"]
    with pytest.raises(LoggedError, match="Delete the previous output"):
        cobaya.run(chain_input(root))
    cobaya.run(str(root), debug=30)
    np.testing.assert_array_equal(load_chain(root)["pps_1"], before)
    cobaya.run(chain_input(root, {"cobaya_pps.MCMC": {"min_ess": 600, "seed": 1}}), resume=True)
    after = load_chain(root)
    np.testing.assert_array_equal(after["pps_1"][: len(before)], before)
    assert min(after.effective_samples().values()) >= 600


def test_resuming_with_other_options_is_refused(root):
    with pytest.raises(LoggedError, match="not compatible"):
        cobaya.run(chain_input(root, k_max=0.04), resume=True)


@pytest.mark.parametrize(
    ("kind", "name", "option", "value"),
    [
        ("likelihood", "Smoothness", "strength", 5),
        ("likelihood", "Simulated", "seed", 3),
        ("theory", "SplinePPS", "n_knots", 6),
        ("theory", "SplinePPS", "bounds", [1, 100]),
    ],
)
def test_an_edited_record_is_refused(root, kind, name, option, value):
    info = yaml_load_file(f"{root}.updated.yaml")
    info[kind][f"cobaya_pps.{name}"][option] = value
    yaml_dump_file(f"{root}.updated.yaml", info, error_if_exists=False)
    with pytest.raises(LoggedError, match=f"differ from those of the chain: `{option}` was"):
        cobaya.run(str(root), debug=30)


def test_minimize_agrees_with_the_newton_fit(root):
    expected = fit(chain_input(root))
    found = cobaya.run(chain_input(root), minimize=True)[1].products()["minimum"]
    assert found["chi2"] == pytest.approx(expected.chi2 + 2 * expected.penalty, abs=0.02)
    assert cobaya.run(str(root), minimize=True, force=True, debug=30)[1].products()["minimum"][
        "chi2"
    ] == (pytest.approx(found["chi2"], abs=0.02))


def test_post_reweights_to_another_strength(root):
    name, old = "cobaya_pps.Smoothness", load_chain(root)
    new = post(
        root, remove={"likelihood": name}, add={"likelihood": {name: SMOOTH | {"strength": 4.0}}}
    )
    expected = old.weights * np.exp(-2 * old["pps_roughness"])
    np.testing.assert_allclose(
        new.weights / new.weights.sum(), expected / expected.sum(), rtol=1e-4
    )
    with pytest.raises(LoggedError, match="Repeat the chain's `order`"):
        post(root, remove={"likelihood": name}, add={"likelihood": {name: {"strength": 4.0}}})


def test_post_recomputes_with_the_chains_options_or_refuses(root):
    sky = "cobaya_pps.Simulated"
    again = {"remove": {"likelihood": sky}, "thin": 10}
    for theory in ({}, {"cobaya_pps.SplinePPS": SPLINE}):
        new = post(root, add={"likelihood": {sky: SKY}, "theory": theory}, **again)
        np.testing.assert_allclose(new.weights, np.round(new.weights), rtol=1e-3)
    with pytest.raises(LoggedError, match=r"`k_min` was 0\.0005 and is now 0\.0001"):
        post(
            root,
            add={"likelihood": {sky: SKY}, "theory": {"cobaya_pps.SplinePPS": {"n_knots": 4}}},
            **again,
        )


def test_verify_passes_a_right_chain_and_catches_a_wrong_one(root, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    right = verify(root, samples=20, output=root)
    assert right.delta_chi2_sd < 0.03
    assert right.n_rejected == 0
    assert right.derived_error["pps_roughness"] < 1e-4
    assert verify(root, samples=20, extra_args={"YHe": 0.3}).delta_chi2_sd > 0.3
    with pytest.raises(FileExistsError):
        verify(root, output=root)


def test_stock_mcmc_and_camb_run_on_the_covariance_that_fit_writes(tmp_path):
    info = chain_input(tmp_path / "run", theory=stock_camb())
    best = fit(info, output=info["output"])
    info["sampler"] = {
        "mcmc": {"covmat": f"{info['output']}.fit.covmat", "max_samples": 500, "seed": 1}
    }
    cobaya.run(info)
    chain = load_chain(info["output"])
    assert len(chain.weights) < 360  # Its burn-in is dropped.
    mean = np.average(chain["pps_3"], weights=chain.weights)
    assert (
        abs(mean - best.params["pps_3"])
        < 4 * best.sd["pps_3"] / chain.effective_samples()["pps_3"] ** 0.5
    )


def test_a_model_that_cannot_be_fitted_starts_from_its_ref(caplog):
    sky = {"cobaya_pps.Simulated": {**SKY, "experiment": {"preset": "wmap", "lmax": 50}}}
    sampler = {"cobaya_pps.MCMC": {"max_samples": 3, "burn_in": 0, "seed": 1}}
    _, finished = cobaya.run(small_input(None, stock_camb(), sky, {"omk": 0.001}, sampler=sampler))
    assert "without a best fit. The fit cannot handle a curved" in caplog.text
    assert finished.info()["start"] == "ref"
    assert np.all(finished.collection["chi2"] < 400)


def test_checks_thin_out_as_the_chain_grows():
    options = {"min_ess": 10**6, "max_samples": 1600, "learn_every": 10, "seed": 1}
    sampler = cobaya.run(small_input(sampler={"cobaya_pps.MCMC": options}))[1]
    lengths = sampler.progress["N"].to_numpy(float)
    assert len(lengths) < 60  # At a fixed interval there would be 160.
    assert np.all(np.diff(lengths[19:]) <= 0.1 * lengths[19:-1])


def test_an_exact_cosmology_keeps_its_slow_block():
    info = small_input(theory=fast_cl(), params={"tau": {"prior": [0.04, 0.08]}})
    sampler = cobaya.run({**info, "sampler": {"cobaya_pps.MCMC": None}}, test=True)[1]
    assert sampler.blocks[0] == ["tau"]
    assert sampler.oversampling_factors[1] > 1


@pytest.mark.parametrize("force", [False, True])
def test_minimize_with_other_options_is_refused(root, force):
    with pytest.raises(LoggedError, match=r"not compatible|differ from those"):
        cobaya.run(chain_input(root, k_max=0.04), minimize=True, force=force)


def test_post_changes_the_penalty_when_asked_to_recompute_the_roughness(root):
    name, old = "cobaya_pps.Smoothness", load_chain(root)
    new = post(
        root,
        remove={"likelihood": name, "params": "pps_roughness"},
        add={"likelihood": {name: {"strength": 1.0}}, "params": {"pps_roughness": None}},
    )
    np.testing.assert_allclose(new["chi2__cobaya_pps.Smoothness"], 2 * new["pps_roughness"], 1e-6)
    assert not np.allclose(new["pps_roughness"], old["pps_roughness"], rtol=0.1)
