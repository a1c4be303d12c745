"""The `HMC` sampler: its posterior against closed forms, and its chains as Cobaya's own."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump_file
from getdist import loadMCSamples
from helpers import SKY, fast_cl, small_input, spectra_at, spectra_model, stock_camb
from scipy import stats
from scipy.special import softmax

from cobaya_pps import load_chain, make_report, reweight, verify
from cobaya_pps.bridge.best_fit import camb_theory, posterior_of
from cobaya_pps.bridge.sampling import Sampling
from cobaya_pps.bridge.trajectories import smooth_posterior
from cobaya_pps.inference.chains import effective_samples, moments
from cobaya_pps.inference.hmc import layout
from cobaya_pps.inference.hmc.progress import Progress, least_effective_samples
from cobaya_pps.inference.hmc.sampler import Tally
from cobaya_pps.inference.hmc.warm_up import untuned, warm_up

SMOOTHNESS = "cobaya_pps.Smoothness"
BINS = {"k_min": 1e-3, "k_max": 0.02, "quantity": "P"}


def hmc(**options):
    return {"cobaya_pps.HMC": {"seed": 1, **options}}


def linear_problem(folder, count, strength, error, **options):
    """Gaussian data of TT for bins of P: the input, its A'A and A'd, and the penalty's matrix."""
    bins = {"cobaya_pps.BinnedPPS": BINS | {"n_bins": count} | options}
    model, ell = spectra_model(bins, fast_cl(), 200), np.arange(2, 201)
    flat = spectra_at(model, np.full(count, 23.0), 200)[0, 2:]
    design = np.array([spectra_at(model, 23 + y, 200)[0, 2:] - flat for y in np.eye(count)]).T
    truth, errors = 23 + np.sin(np.linspace(0, 5, count)), error * flat
    data = design @ truth + errors * np.random.default_rng(0).standard_normal(len(ell))
    np.savetxt(folder / "tt.txt", np.column_stack([ell, data, errors]))
    likelihood = {
        "cobaya_pps.BandPowers": {"data": {"tt": str(folder / "tt.txt")}, "lensed": False},
        SMOOTHNESS: {"order": 1, "strength": strength},
    }
    design, steps = design / errors[:, None], np.diff(np.eye(count), axis=0)
    penalty = steps.T @ steps * (count - 1) / np.log(BINS["k_max"] / BINS["k_min"])
    info = small_input(bins, None, likelihood)
    return info, design.T @ design, design.T @ (data / errors), penalty


def test_500_bins_of_a_linear_gaussian_problem_have_the_closed_form(tmp_path):
    info, fisher, pull, penalty = linear_problem(tmp_path, 500, 0.2, 0.03)
    y = cobaya.run(info | {"sampler": hmc(min_ess=700)})[1].samples()
    y = y.data[list(y.sampled_params)].to_numpy()

    def worst(strength):
        """In Monte Carlo errors: of each bin, and of the covariance in the exact one's modes."""
        precision = fisher + 2 * strength * penalty
        offsets, (sizes, axes) = y - np.linalg.solve(precision, pull), np.linalg.eigh(precision)
        bins, modes = (
            offsets / np.diag(np.linalg.inv(precision)) ** 0.5,
            offsets @ axes * sizes**0.5,
        )
        squares = np.mean(modes**2, axis=1, keepdims=True)
        zero = np.hstack(
            [bins, bins**2 - 1, modes**2 - 1, modes[:, 1:] * modes[:, :-1], squares - 1]
        )
        errors = zero.std(axis=0) / effective_samples(layout.separate(zero)) ** 0.5
        return np.abs(zero.mean(axis=0) / errors)

    # The errors of 2000 skewed means are themselves estimates, which lengthens the tail.
    assert worst(0.2).max() < 6
    assert np.sqrt(np.mean(worst(0.2) ** 2)) < 1.25
    assert worst(0.21).max() > 6


def test_a_sampled_strength_has_the_marginal_that_quadrature_gives(tmp_path):
    info, fisher, pull, penalty = linear_problem(tmp_path, 40, "sampled", 0.2)
    sampler = cobaya.run(info | {"sampler": hmc(min_ess=500)})[1]
    found = sampler.samples().data[["pps_ln_strength"]].to_numpy()
    wiggles = np.geomspace(1e-6, 2, 600)
    strengths = sampler.model.likelihood[SMOOTHNESS].strength_at(wiggles)
    matrices = fisher + 2 * strengths[:, None, None] * penalty
    ln_evidence = np.linalg.solve(matrices, pull) @ pull / 2 - np.linalg.slogdet(matrices)[1] / 2
    (error,) = least_effective_samples([found]) ** -0.5
    for rank, is_right in ((39, True), (38, False)):
        ln_weights = ln_evidence + rank / 2 * np.log(strengths) + np.log(wiggles) - wiggles / 0.5
        mean, sd = moments(np.log(strengths), np.exp(ln_weights - ln_weights.max()))
        assert (abs(found.mean() - mean) < 4 * error * sd) == is_right
        assert not is_right or found.std() == pytest.approx(sd, rel=8 * error)
    assert np.ptp(found) > 8  # It goes down the funnel.
    assert sampler.progress[-1].tally.divergent <= 1


def test_the_expansion_and_the_gradient_follow_cobayas_posterior_through_lambdas_and_priors():
    def theirs(_self):
        tt = _self.provider.get_unlensed_Cl(ell_factor=True)["tt"][2:6]
        return np.sum(-900 / tt - np.log(tt))

    params = {
        "a": {"prior": [0.3, 3], "ref": 1.5, "drop": True},
        "pps_1": {"value": "lambda a: 2 * np.sqrt(a)"},
        "pps_2": {"prior": {"dist": "norm", "loc": 3, "scale": 0.1}},
        "pps_3": {"prior": {"dist": "laplace", "loc": 2.8, "scale": 0.1}},
    }
    likelihood = {
        "cobaya_pps.Simulated": SKY,
        "theirs": {"external": theirs, "requires": {"unlensed_Cl": {"tt": 50}}},
        SMOOTHNESS: {"strength": "sampled"},
    }
    prior = {"tie": "lambda pps_4, pps_5: -np.cosh(9 * (pps_4 - pps_5))"}
    model = cobaya.get_model(small_input(None, None, likelihood, params, prior=prior))
    sampling = Sampling(model)
    points = sampling.tuning.samples[-8:]
    values, slopes = sampling.density(points)[0], posterior_of(model).with_gradient(points)[1]
    assert np.std(values - [model.logpost(x) for x in points]) < 0.1
    assert np.std([model.logpost(x) for x in points]) > 1
    x, steps = points[0], 1e-4 * np.diag(np.std(points, axis=0))
    expected = (
        np.array([model.logpost(x - step) - model.logpost(x + step) for step in steps]) / 2e-4
    )
    np.testing.assert_allclose(-steps @ slopes[0] / 1e-4, expected, 0.02, 0.05)


def test_stock_camb_at_one_cosmology_obeys_a_bound_and_a_hard_prior():
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 1, "quantity": "P", "bounds": [20, 100]}}
    info = small_input(spline, stock_camb(), {"cobaya_pps.Simulated": SKY | {"spectra": ["tt"]}})
    model, grid = cobaya.get_model(info), np.linspace(20, 24, 200)
    mean, sd = moments(grid, np.exp(np.array([model.logpost([y]) for y in grid]) + 200))
    info["sampler"] = hmc(min_ess=200)
    info["params"]["pps_1"] = {"prior": [mean, 100], "ref": mean + sd}
    info["prior"] = {"edge": f"lambda pps_1: 0 if pps_1 < {mean + 1.5 * sd} else -np.inf"}
    sampler = cobaya.run(info)[1]
    found, tally = (sampler.samples()["pps_1"].to_numpy() - mean) / sd, sampler.progress[-1].tally
    assert tally.divergent == 0
    assert tally.gradients < 100 * 200
    assert 0 <= found.min() < found.max() < 1.5
    law = stats.truncnorm(0, 1.5)
    assert found.mean() == pytest.approx(law.mean(), abs=4 * law.std() / 200**0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": {"tau": {"prior": [0.04, 0.08]}}}, "`tau` varies and is not emulated.*MCMC"),
        ({"theory": stock_camb(), "params": {"omk": 0.01}}, "curved universe.*MCMC"),
        ({"sampler": hmc(max_rhat=0.01)}, "`max_rhat`"),
        (
            {
                "likelihood": {
                    "cobaya_pps.Simulated": SKY,
                    "shear": {"external": lambda _self: 0.0, "requires": {"sigma8": None}},
                }
            },
            "`shear` needs more of CAMB.*MCMC",
        ),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_alternative(change, message):
    with pytest.raises(LoggedError, match=message):
        cobaya.run(small_input(**{"sampler": hmc(), **change}))


def test_a_chain_that_cannot_move_stops(monkeypatch):
    monkeypatch.setattr("cobaya_pps.inference.hmc.sampler.Chains.move", lambda *_: None)
    with pytest.raises(LoggedError, match=r"No chain has moved in \d+ samples"):
        cobaya.run(small_input(sampler=hmc()))


def test_a_function_that_is_nan_over_part_of_its_range_is_sampled_up_to_there():
    likelihood = {"cobaya_pps.Simulated": SKY | {"spectra": ["tt"]}}
    found = []
    for edge, low in ((-1, -0.03), (-0.03, -0.5)):
        own = {"value": f"lambda k, a: (k / 0.05) ** a + 0 * np.sqrt(a - {edge})", "factor": True}
        own = {"function": own | {"params": {"a": [low, 0.6]}}, "n_s": 1}
        info = small_input(
            {"cobaya_pps.TemplatePPS": own}, None, likelihood, sampler=hmc(min_ess=400)
        )
        sampler = cobaya.run(info)[1]
        assert sampler.progress[-1].tally.divergent == 0
        assert sampler.progress[-1].tally.gradients < 100 * 400
        found.append(sampler.samples()["pps_function_a"].to_numpy())
    assert found[1].min() > -0.03
    assert found[1].mean() == pytest.approx(found[0].mean(), abs=4 * found[0].std() / 200**0.5)


def test_nodes_of_ln_p_with_no_penalty_have_the_posterior_of_a_gibbs_sampler(tmp_path):
    info, fisher, pull, _ = linear_problem(tmp_path, 20, 0, 1.0, interpolation="top_hat")
    del info["likelihood"][SMOOTHNESS]
    info["theory"]["cobaya_pps.BinnedPPS"] |= {"quantity": "lnP", "bounds": [1, 300]}
    sampler = cobaya.run(info | {"sampler": hmc(min_ess=300)})[1]
    found = sampler.samples().data[list(sampler.model.prior.params)].to_numpy()
    rng, power = np.random.default_rng(0), np.full((300, 20), 23.0)
    grid = 300 ** np.linspace(1 / 400, 1 - 1 / 400, 200)  # The prior is flat on it.
    for i in np.tile(np.arange(20), 150):
        rest = pull[i] - power @ fisher[i] + power[:, i] * fisher[i, i]
        ln_weights = rest[:, None] * grid - fisher[i, i] * grid**2 / 2
        shares = np.exp(ln_weights - ln_weights.max(axis=1, keepdims=True)).cumsum(axis=1)
        power[:, i] = grid[np.sum(shares < rng.random((300, 1)) * shares[:, -1:], axis=1)]
    assert np.mean(found < np.log(3)) > 0.1  # They do sink.
    errors = found.std(axis=0) * (2 / 300) ** 0.5
    assert np.abs((found.mean(axis=0) - np.log(power).mean(axis=0)) / errors).max() < 4
    assert np.abs((found.mean(axis=0) - np.log(23)) / errors).max() > 4
    assert sampler.progress[-1].samples < 2000


def test_a_tail_that_the_first_expansion_misses_is_sampled():
    """The best fit is at a bound of tau, and a long tail leads away from it."""
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 1}}
    sky = {"experiment": {"preset": "wmap", "lmax": 60}, "cosmology": {"mnu": 0, "tau": 0.25}}
    params = {"Z": {"prior": [0.55, 0.96], "drop": True}, "tau": "lambda Z: -np.log(Z) / 2"}
    theory, likelihood = fast_cl(emulate=True), {"cobaya_pps.Simulated": sky | {"spectra": ["tt"]}}
    model = cobaya.get_model(small_input(spline, theory, likelihood, params))
    posterior = smooth_posterior(model, camb_theory(model))
    grid = np.stack(
        np.meshgrid(np.linspace(0.552, 0.958, 60), np.linspace(2.5, 3.8, 80)), -1
    ).reshape(-1, 2)
    weights = softmax(true := -posterior.objective(grid) / 2)
    samples = grid[np.random.default_rng(0).choice(len(grid), 2000, p=weights)]

    def missed(density):
        errors = true - density(grid)[0]
        return weights[errors > errors[weights.argmax()] + 1.5].sum()

    narrow = samples[samples[:, 0] < 0.6][:32]
    space = Sampling(model).tuning.space
    first = untuned(posterior, space, narrow)
    assert missed(first.followed.density) > 0.05
    assert missed(warm_up(posterior, first, 1000).followed.density) < 0.005


def test_only_frequent_faults_are_warned_of():
    (warning,) = Progress(1000, 500, 1, "", Tally(1000, 8000, 9, 20, 100)).warnings()
    assert warning.startswith("9 of 1000 trajectories diverged")


def chain_input(root, **options):
    bins = {"cobaya_pps.BinnedPPS": {"n_bins": 70, "k_min": 5e-4, "k_max": 0.03}}
    likelihood = {"cobaya_pps.Simulated": SKY, SMOOTHNESS: {"strength": 20, "order": 1}}
    sampler = hmc(**{"min_ess": 300, **options})
    return small_input(bins, None, likelihood, {"zrei": None}, sampler=sampler, output=str(root))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("hmc") / "run"
    cobaya.run(chain_input(root))
    return root


def test_getdist_post_minimize_reweight_and_verify_read_its_chain(root, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    chain, progress = load_chain(root), np.loadtxt(f"{root}.progress", ndmin=2)
    assert len(chain.weights) == progress[-1, 0]  # There is no burn-in to drop.
    is_done = (progress[:, 1] >= 300) & (progress[:, 2] < 1.05)
    assert is_done.tolist() == [False] * (len(progress) - 1) + [True]
    samples = loadMCSamples(str(root), no_cache=True)
    assert samples.mean("pps_2") == pytest.approx(chain["pps_2"].mean())
    stronger = {"likelihood": {SMOOTHNESS: {"strength": 21, "order": 1}}}
    post = {"suffix": "new", "remove": {"likelihood": SMOOTHNESS}, "add": stronger}
    cobaya.run({"output": str(root), "debug": 30, "post": post})
    theirs, ours = (load_chain(x).weights for x in (f"{root}.post.new", reweight(root, 21).root))
    np.testing.assert_allclose(theirs / theirs.sum(), ours / ours.sum(), rtol=1e-4)
    assert verify(root, samples=6).delta_chi2_sd < 0.1
    brief = {"minimize": {"method": "scipy", "override_scipy": {"tol": 1e-4}}}
    found = cobaya.run(chain_input(root) | {"sampler": brief})[1].products()["minimum"]
    assert found["minuslogpost"] < chain["minuslogpost"].min()


def test_the_report_sets_the_band_beside_the_deconvolutions(root):
    report = make_report(root)
    summary = report.summary()
    assert summary["min_ess"] >= 300
    assert summary["gaussian"]["shift"] == pytest.approx([0, 0], abs=0.4)
    assert summary["gaussian"]["width"] == pytest.approx([1, 1], abs=0.3)
    assert not report.chains[0].reconstruction.prior_dominated[100:].any()
    assert Path(f"{root}.report.gaussian.pdf").is_file()
    assert Path(f"{root}.report.params.txt").read_text().count("pps_") == 71
    assert report.table(brief=True).count("pps_") == 21


def test_a_finished_chain_is_never_overwritten_and_resumes_only_if_asked_for_more(
    root, monkeypatch
):
    monkeypatch.delattr("cobaya_pps.bridge.boltzmann.calibration.warm_up")  # It has its tuning.
    before = Path(f"{root}.1.txt").read_bytes()
    with pytest.raises(LoggedError, match="Delete the previous output"):
        cobaya.run(chain_input(root))
    cobaya.run(chain_input(root), resume=True)
    assert Path(f"{root}.1.txt").read_bytes() == before
    cobaya.run(chain_input(root, min_ess=500), resume=True)
    assert Path(f"{root}.1.txt").read_bytes().startswith(before)
    assert load_chain(root).effective_samples()["pps_9"] >= 500


def test_a_chain_without_its_tuning_warms_up_again_and_goes_on(root):
    Path(f"{root}.tuning.npz").write_bytes(b"cut short")
    cobaya.run(chain_input(root, min_ess=500), resume=True)
    assert load_chain(root).effective_samples()["pps_9"] >= 500


def test_resuming_after_a_kill_loses_no_sample_and_repeats_no_random_number(tmp_path):
    root, rows = tmp_path / "run", tmp_path / "run.1.txt"
    yaml_dump_file(str(tmp_path / "in.yaml"), chain_input(root, min_ess=1e6, output_every=0.1))
    line = [str(Path(sys.executable).with_name("cobaya-run")), str(tmp_path / "in.yaml")]
    with subprocess.Popen(line) as process:
        while process.poll() is None and not (rows.exists() and rows.stat().st_size > 100_000):
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    whole = rows.read_bytes().rpartition(b"\n")[0] + b"\n"
    rows.write_bytes(whole + whole[-1200:-300].rpartition(b"\n")[2])  # As if cut while writing.
    stored = whole.count(b"\n") - 1
    again = cobaya.run(chain_input(root, min_ess=1e6, max_samples=2 * stored + 600), resume=True)[1]
    assert rows.read_bytes().startswith(whole)
    y = load_chain(root)[[f"pps_{i + 1}" for i in range(70)]]
    assert len(y) >= 2 * stored + 600
    # Chains that share their random numbers come to move together.
    steps = np.diff(y, axis=1) / np.diff(y, axis=1).std(axis=0)
    steps -= steps.mean(axis=0)
    # A chain's next row follows from its last, so only those of later turns are independent.
    assert (steps[:stored] @ steps[stored + 2 * layout.BLOCK * layout.CHAINS :].T).max() / 69 < 0.85
    assert not again.converged
