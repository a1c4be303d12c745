import json
from dataclasses import replace

import numpy as np
import pytest
from cobaya import get_model
from helpers import AS_THE_SKY, COSMOLOGY, INPUTS, QUICK_CAMB, SKY, fast_cl, small_input, stock_camb
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from cobaya_pps import fit
from cobaya_pps.bridge.best_fit import fit_model, posterior_of
from cobaya_pps.inference.newton import minimise
from cobaya_pps.inference.quadratic import constrained_step
from cobaya_pps.likelihoods.base import Joint
from cobaya_pps.likelihoods.experiment import PRESETS
from cobaya_pps.likelihoods.wishart import ExactTemperature
from cobaya_pps.likelihoods.wmap_te import WmapTE
from cobaya_pps.models import inputs
from cobaya_pps.posteriors.curvature import DenseRoot
from cobaya_pps.posteriors.parameters import Inputs, Parameters
from cobaya_pps.posteriors.posterior import Posterior
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.observed import Response
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline


@given(st.integers(0, 2**32 - 1), st.integers(1, 8))
def test_a_step_equals_bounded_least_squares(seed, size):
    rng = np.random.default_rng(seed)
    design, data = rng.standard_normal((size + 2, size)), 5 * rng.standard_normal(size + 2)
    low, high = -rng.random(size) * rng.integers(0, 2, size), rng.random(size) + 0.01
    expected = optimize.lsq_linear(design, data, (low, high), "bvls", tol=1e-14).x
    rows, limits = np.vstack([np.eye(size), -np.eye(size)]), np.append(low, -high)
    found = constrained_step(-2 * design.T @ data, DenseRoot(design.T @ design), rows, limits)
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_the_fitted_amplitude_of_simulated_skies_is_unbiased():
    spectrum, count = NodeSpectrum(Spline([0.05]), Scale("P")), 1500
    response = ExactKernels(spectrum.basis, 900, COSMOLOGY | QUICK_CAMB)
    truth = response.at(np.empty(0)).spectra(np.array([23e-10]))
    parameters = Parameters(["A"], *np.array([[23.0], [1], [100], [7]]), Inputs(1, 0, 0, 0, 0))

    def pull(likelihood):
        best = minimise(
            Posterior(parameters, spectrum, Response(response), likelihood), tolerance=1e-4
        )
        assert best.converged
        return (best.x[0] - 23) * np.sqrt(best.curvature.matrix[0, 0])

    rng = np.random.default_rng(5)
    skies = [PRESETS["wmap"].observe(truth, True, rng) for _ in range(count)]
    pulls = np.array([pull(sky) for sky in skies])
    assert abs(pulls.mean()) < min(0.1, 3.5 / np.sqrt(count))
    assert pulls.std() == pytest.approx(1, abs=3.5 / np.sqrt(2 * count))

    def without_determinant(sky):
        (tt, te, _), (noise_t, _, noise_e), low = sky.data, sky.noise, slice(449)
        cross = WmapTE(sky.ell[low], te[low], noise_t[low], noise_e[low])
        return Joint([ExactTemperature(sky.ell, tt, noise_t, sky.modes), cross])

    assert np.mean([pull(without_determinant(sky)) for sky in skies[:100]]) > 0.5


def reference_minimum(model, start, spread):
    """What a general optimiser finds on Cobaya's own posterior."""
    bounds = (model.prior.bounds() - start[:, None]) / spread[:, None]
    found = optimize.minimize(
        lambda z: min(-2 * model.logpost(start + z * spread), 1e9),
        np.zeros(len(start)),
        method="Nelder-Mead",
        bounds=bounds,
        options={
            "initial_simplex": np.eye(len(start) + 1, len(start)),
            "adaptive": True,
            "maxfev": 6000,
        },
    )
    return found.fun


def objective(model, result):
    return -2 * model.logpost([result.params[name] for name in result.sampled])


def test_it_finds_the_peak_with_bounds_lambdas_priors_and_another_likelihood():
    info = small_input(
        likelihood={
            "cobaya_pps.Simulated": SKY,
            "cobaya_pps.Smoothness": {"strength": 3},
            "other": "lambda pps_4, nuisance: -((pps_4 - nuisance) / 0.02) ** 2 / 2",
        },
        params={
            "pps_1": {"prior": [3.6, 5]},
            "ratio": {"prior": {"dist": "norm", "loc": 1.05, "scale": 0.02}, "drop": True},
            "pps_3": {"value": "lambda ratio, pps_2: ratio * pps_2"},
            "nuisance": {"prior": {"dist": "norm", "loc": 3.0, "scale": 0.05}},
        },
        prior={"tie": "lambda pps_4, pps_5: -((pps_4 - pps_5) / 0.05) ** 4"},
    )
    model = get_model(info)
    result = fit_model(model)
    x, sd = (np.array([values[n] for n in result.sampled]) for values in (result.params, result.sd))
    assert result.at_bound == ["pps_1"]
    assert objective(model, result) < reference_minimum(model, x + sd / 2, sd) + 0.02
    likes = model.logposterior(x, as_dict=True)["loglikes"]
    assert result.chi2 == pytest.approx(-2 * (likes["cobaya_pps.Simulated"] + likes["other"]))
    assert result.penalty == pytest.approx(3 * result.params["pps_roughness"])

    posterior, steps = posterior_of(model), 1e-3 * np.diag(sd)
    point = x + sd / 2
    differences = [posterior.objective(point + h) - posterior.objective(point - h) for h in steps]
    np.testing.assert_allclose(
        posterior.derivatives(point)[0] * sd, np.array(differences) / 2e-3, 0.02, 0.02
    )


def test_it_stops_where_a_spline_touches_zero_between_knots():
    dip = {
        **SKY,
        "spectrum": {"bump": {"amplitude": -1, "k": 0.0035, "width": 0.9}},
        "scatter": False,
    }
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 6, "k_min": 5e-4, "k_max": 0.03, "quantity": "P"}}
    model = get_model(small_input(spline, likelihood={"cobaya_pps.Simulated": dip}))
    result = fit_model(model)
    y = np.array([result.params[name] for name in result.sampled])
    lowest = (
        model.theory["cobaya_pps.SplinePPS"].nodes.power(y, np.geomspace(5e-4, 0.03, 2000)).min()
    )
    assert 0 < lowest < 0.1e-10 < 1e-10 * y.min()


def test_it_converges_on_unsmoothed_splines_that_run_into_zero():
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 17, "quantity": "P"}}
    posterior = posterior_of(get_model(small_input(spline)))
    truth, rng = posterior.spectra(posterior.parameters.start), np.random.default_rng(3)
    experiment, touching = replace(PRESETS["wmap"], lmax=400), 0
    for _ in range(20):
        best = minimise(replace(posterior, likelihood=experiment.observe(truth, False, rng)))
        assert best.converged
        touching += posterior.spectrum.power(best.x, np.geomspace(1e-4, 0.2, 2000)).min() < 0.09e-10
    assert touching > 5


def test_it_finds_a_bump_far_from_where_it_starts():
    sky = {
        **SKY,
        "spectrum": {"bump": {"amplitude": 0.5, "k": 0.02, "width": 0.1}},
        "scatter": False,
    }
    template = {"bump": {"amplitude": [-1, 1], "k": [5e-4, 0.03], "width": 0.1}}
    result = fit(
        small_input(
            {"cobaya_pps.TemplatePPS": template}, fast_cl(AS_THE_SKY), {"cobaya_pps.Simulated": sky}
        )
    )
    assert np.exp(result.params["pps_bump_lnk"]) == pytest.approx(0.02, rel=0.01)
    assert result.params["pps_bump_amplitude"] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("theory", [fast_cl, stock_camb])
def test_it_recovers_the_cosmology_of_a_noiseless_sky_from_wide_priors(theory, tmp_path):
    params = {"omch2": {"prior": [0.001, 0.99]}, "H0": {"prior": [20, 100]}, "omegam": None}
    likelihood = {
        "cobaya_pps.Simulated": {**SKY, "scatter": False, "cosmology": {"mnu": 0, "omch2": 0.14}}
    }
    info = small_input({"cobaya_pps.TemplatePPS": None}, theory(AS_THE_SKY), likelihood, params)
    result = fit(info, output=tmp_path / "run")
    truth = {"omch2": 0.14, "H0": 67.4, "pps_amplitude": np.log(21), "pps_n_s": 0.965}
    for name, value in truth.items():
        assert abs(result.params[name] - value) < 0.25 * result.sd[name]
    assert result.chi2 < 0.1
    assert json.loads((tmp_path / "run.fit.json").read_text())["simulated"] is True
    np.testing.assert_allclose(np.loadtxt(tmp_path / "run.fit.covmat"), result.covariance)
    with pytest.raises(FileExistsError, match=r"run\.fit\.json"):
        fit(info, output=tmp_path / "run")


def test_a_fit_that_runs_out_of_steps_says_so():
    posterior = posterior_of(get_model(small_input()))
    assert not minimise(posterior, max_iterations=0).converged
    assert minimise(posterior).converged


@pytest.mark.usefixtures("real_wmap")
def test_the_unpenalised_spline_peaks_on_its_bounds():
    # An interior peak lies nearer the start, and is lower.
    result = fit(inputs.load(INPUTS / "wmap1_spline5_free.yaml"))
    assert result.at_bound == ["Z", "pps_1"]
