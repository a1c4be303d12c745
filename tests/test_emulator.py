import logging

import camb
import numpy as np
import pytest
from cobaya import get_model
from helpers import COSMOLOGY, QUICK_CAMB, SKY, fast_cl, recent_camb, small_input, toy_spectra
from toy import Toy, relative_error

from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.bridge.best_fit import fit_model
from cobaya_pps.inference.accuracy import chi2_error
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.response.emulator.domain import Coordinates, Domain
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.observed import Response

PARAMS = {
    "omch2": {"prior": [0.09, 0.15]},
    "theta": {"prior": [1.0, 1.08], "drop": True},
    "thetastar": {"value": "lambda theta: theta / 100", "derived": False},
    "H0": None,
    "omegam": None,
}
OPTIONS = {"extra_args": {"theta_H0_range": [10, 80]}, "domain": {"theta": [1.02, 1.08]}}
Y = [3.1, 3.0, 3.2, 3.0, 2.9]


@pytest.fixture(scope="module")
def models():
    """One model, emulated and exact. Parameters are omch2, theta, then the knots."""
    theories = fast_cl(emulate=True, **OPTIONS), fast_cl(**OPTIONS)
    params = {name: PARAMS.get(name, COSMOLOGY.get(name)) for name in PARAMS | COSMOLOGY}
    return [get_model(small_input(theory=theory, params=params)) for theory in theories]


def response_of(model):
    return model.theory["cobaya_pps.FastCl.cosmology"].source.base.kernels


def test_it_agrees_with_camb_at_new_points(models):
    best = fit_model(models[0])
    centre, before = [best.params[n] for n in best.sampled], response_of(models[0]).exact_calls
    draws = np.random.default_rng(0).multivariate_normal(centre, best.covariance / 2, 60)
    errors = []
    for x in [x for x in draws if x[1] > 1.02 and 0.11 < x[0] < 0.15 and x[1] < 1.05][:8]:
        emulated, exact = (model.logposterior(x) for model in models)
        errors.append(2 * (emulated.logpost - exact.logpost))
        np.testing.assert_allclose(emulated.derived[:2], exact.derived[:2], rtol=5e-4)
    assert len(errors) == 8
    assert 0 < np.sqrt(np.mean(np.square(errors))) < 0.14
    assert response_of(models[0]).exact_calls == before


def test_outside_its_domain_camb_itself_runs(models):
    emulated, exact = (model.logposterior([0.12, 1.0199, *Y]).logpost for model in models)
    assert emulated == pytest.approx(exact, abs=1e-6)


def test_it_rejects_just_what_camb_rejects(models):
    # H0 passes its limit of 80 along this line, inside the domain.
    finite = np.isfinite(
        [models[0].logpost([0.1, theta, *Y]) for theta in np.linspace(1.04, 1.06, 6)]
    )
    args = {**QUICK_CAMB, "lmax": 100, "ombh2": 0.0224, "omch2": 0.1, "theta_H0_range": (10, 200)}
    h0 = np.array([camb.set_params(thetastar=t, **args).H0 for t in np.linspace(0.0104, 0.0106, 6)])
    assert 0 < finite.sum() < 6
    np.testing.assert_array_equal(finite, h0 < 80)


@recent_camb
def test_its_slopes_agree_with_cambs(models):
    response, nodes = response_of(models[0]), np.full(response_of(models[0]).exact.basis.size, 2e-9)
    sky = models[0].likelihood["cobaya_pps.Simulated"].core
    for cosmology in ([0.12, 0.0104], [0.15, 0.0102]):
        found, expected = (
            Response(r).slopes(np.array(cosmology), np.empty(0), nodes)
            for r in (response, response.exact)
        )
        dl = response.at(np.array(cosmology)).spectra(nodes)
        error, size = (
            np.sum(sky.whiten(dl, change) ** 2, axis=1) for change in (found - expected, expected)
        )
        assert np.all(error < 0.03**2 * size)


def test_a_second_model_needs_no_training(models, caplog):
    info = models[0].info()
    with caplog.at_level(logging.INFO):
        again = get_model({**info, "debug": logging.INFO})
    total = len(response_of(again)._visited)
    assert f"({total} CAMB runs, {total} of them from the cache)" in caplog.text
    assert again.logpost([0.12, 1.04, *Y]) == models[0].logpost([0.12, 1.04, *Y])


def test_the_error_measure_is_the_scatter_of_chi2_over_skies():
    dl, count = toy_spectra(100), 4000
    wrong = dl * (1 + 0.002 * np.sin(np.arange(101) / 7))
    experiment = Experiment(30, 500, 50, 0.8, 100)
    skies = experiment.observe(dl, True, np.random.default_rng(0), (count,))
    scatter = np.sqrt(np.mean((skies.chi2(wrong) - skies.chi2(dl)) ** 2))
    expected = chi2_error(experiment.observe(dl, True), dl, wrong)
    assert scatter == pytest.approx(expected, rel=4 / np.sqrt(2 * count))


def test_it_refines_until_it_passes(train):
    rough, fine = train(Toy(), 3e-2), train(Toy(), 1e-4)
    assert rough.n_runs < fine.n_runs == rough.n_runs + fine.n_computed
    points = np.random.default_rng(1).uniform([-1.4, -0.4], [-0.6, 0.4], (30, 2))
    assert relative_error(fine.response, points, [Toy().at(c) for c in points]) < 1e-4
    assert fine.response.at(points[0]).derived["H0"] == pytest.approx(
        np.exp(points[0] @ [1, -1]), 1e-4
    )


def test_what_it_cannot_follow_never_passes(train):
    result = train(Toy(ripple=0.05))
    assert result.response is None
    assert result.error > 3e-3


def test_near_a_rejected_run_camb_decides(train):
    response = train(Toy(fails_above=0.3), 1e-2).response
    for w in np.linspace(-1.5, -0.5, 9):
        with pytest.raises(CosmologyError):
            response.at(np.array([w, 0.301]))
    calls = response.exact_calls
    response.at(np.array([-1, -0.3]))
    assert response.exact_calls == calls


@pytest.mark.parametrize("change", [{"YHe": 0.25}, {"knots": 4}, {"lmax": 70}, {"gain": 1.001}])
def test_a_changed_setting_never_meets_the_old_table(train, change):
    # `gain` stands for a change to CAMB itself, which no setting or version shows.
    assert train(Toy()).n_computed > 0
    assert train(Toy()).n_computed == 0
    changed = train(Toy(**change))
    assert changed.n_computed == changed.n_runs


def test_a_new_camb_version_or_domain_never_meets_the_old_table(train, monkeypatch):
    train(Toy())
    assert (other := train(Toy(), high=0.4)).n_computed == other.n_runs
    monkeypatch.setattr(camb, "__version__", "99")
    assert (other := train(Toy())).n_computed == other.n_runs


def test_a_wide_prior_is_cut_to_where_the_data_lie():
    wide = np.array([[0.005, 0.001, 0.0], [0.1, 0.99, 0.8]])
    domain = Domain.around(Coordinates(["ombh2", "omch2", "tau"], {}), wide)
    assert domain.describe() == "ombh2 0.01 to 0.04, ombh2+omch2 0.07 to 0.26, tau 0.01 to 0.35"


def test_a_model_that_fails_its_check_runs_exact_camb(caplog):
    sky = {"cobaya_pps.Simulated": {**SKY, "experiment": {"preset": "wmap", "lmax": 50}}}
    theory = fast_cl({"AccuracyBoost": 0.5}, emulate=True, tolerance=1e-7, cache=False)
    model = get_model(small_input(None, theory, sky, {"tau": {"prior": [0.05, 0.07]}}))
    assert type(response_of(model)) is ExactKernels
    assert "No emulator passed its check" in caplog.text


def test_a_domain_too_wide_to_pass_narrows_to_the_best_fit():
    sky = {
        "cosmology": {"mnu": 0},
        "experiment": {"preset": "planck", "lmax": 600},
        "spectra": "tt",
    }
    theory = fast_cl(emulate=True, domain={"H0": [5, 500]}, cache=False)
    params = {"H0": {"prior": [5, 500]}}
    model = get_model(small_input(None, theory, {"cobaya_pps.Simulated": sky}, params))
    low, high = response_of(model).emulator.polynomials.domain.cosmologies(np.array([[-1], [1]]))
    assert 40 < low < 65 < 70 < high < 110
