"""The posterior as a function of arrays, on a lensed and emulated model."""

import cobaya
import numpy as np
import pytest
from cobaya import get_model
from helpers import SKY, fast_cl, pilot_samples, small_input, source_of, write_bands
from scipy import stats
from test_lensing import KNOTS, QUICK

import cobaya_pps
from cobaya_pps.bridge.best_fit import posterior_of
from cobaya_pps.bridge.trajectories import smooth_posterior
from cobaya_pps.bridge.true_sky import true_sky
from cobaya_pps.posteriors.expansion import Expansion

PARAMS = {
    "omch2": {"prior": [0.11, 0.13]},
    "Z": {"prior": [0.85, 0.92], "drop": True},
    "tau": {"value": "lambda Z: -np.log(Z) / 2"},
    "r": {"prior": [0, 1]},
    "gain": {"prior": {"dist": "norm", "loc": 1, "scale": 0.01}},
}


@pytest.fixture(scope="module")
def info(tmp_path_factory):
    bands = write_bands(tmp_path_factory.mktemp("bands"), true_sky({}, {"mnu": 0}, 600, True)[1])
    calibration = {"calibration": {"gain": {"tt": 2, "te": 2, "ee": 2}}}
    likelihood = {
        "cobaya_pps.BandPowers": bands.options | calibration,
        "cobaya_pps.Smoothness": {"strength": "sampled"},
    }
    theory = {"cobaya_pps.FastCl": {"extra_args": QUICK, "emulate": True}}
    return small_input(KNOTS, theory, likelihood, PARAMS)


@pytest.fixture(scope="module")
def model(info):
    return get_model(info)


def test_the_gradient_is_that_of_cobayas_posterior_in_every_parameter(model):
    points = pilot_samples(model, 8)
    x, steps = points[0], 1e-2 * np.diag(points.std(axis=0))
    # Shorter differences, since the wiggle may be far smaller than its spread.
    expected = [100 * (model.logpost(x + step) - model.logpost(x - step)) for step in steps / 100]
    found = 2 * steps @ posterior_of(model).with_gradient(x)[1]
    np.testing.assert_allclose(found, expected, 0.02, 1e-3)


def test_a_point_is_the_same_alone_in_a_batch_and_after_any_others(model):
    posterior, points = posterior_of(model), pilot_samples(model, 6)
    points[1, posterior.names.index("pps_5")] += 1.2  # Beyond the non-linear surrogate.
    points[2, 0] = 9  # Beyond a bound.
    first = [model.logpost(x, make_finite=False) for x in points]
    values, slopes = posterior.with_gradient(points.reshape(2, 3, -1))
    together = posterior.log_prior(points) + posterior.log_likelihood(points)
    np.testing.assert_allclose(values.ravel(), together, 1e-12)
    assert np.isfinite(together).tolist() == [True, True, False, True, True, True]
    for x, value, slope in zip(
        points[::-1], together[::-1], slopes.reshape(6, -1)[::-1], strict=True
    ):
        assert posterior.log_prior(x) + posterior.log_likelihood(x) == pytest.approx(value, 1e-12)
        np.testing.assert_allclose(posterior.with_gradient(x)[1], slope, 1e-4)
    assert [model.logpost(x) for x in points[::-1]] == first[::-1]
    assert np.ptp(np.delete(together, 2) - np.delete(first, 2)) < 1e-7


def test_the_expansion_follows_the_posterior_and_has_its_own_gradient(model):
    posterior, points = smooth_posterior(model, source_of(model)), pilot_samples(model, 64)
    expansion, true = Expansion(posterior, points, 2), posterior.with_gradient(points)[0]
    values, slopes = expansion.with_gradient(points)
    assert np.std(values - true) < 0.25 < 1 < np.std(true)  # Which refuses 15% of moves.
    x, steps = points[0], 1e-2 * np.diag(points.std(axis=0))
    expected = expansion.with_gradient(x + steps)[0] - expansion.with_gradient(x - steps)[0]
    np.testing.assert_allclose(2 * steps @ slopes[0], expected, 0.02, 1e-3)


def test_one_seed_gives_one_chain_with_an_empty_or_a_warm_cache(info, model, tmp_path):
    block = info["theory"]["cobaya_pps.FastCl"] | {"cache": str(tmp_path)}
    own = info | {"theory": info["theory"] | {"cobaya_pps.FastCl": block}}
    empty, warm = (
        cobaya.run(own | {"sampler": {"cobaya_pps.HMC": {"seed": 3, "max_samples": 40}}})[
            1
        ].samples()
        for _ in range(2)
    )
    np.testing.assert_array_equal(empty.data, warm.data)
    for _, row in empty.data[::10].iterrows():  # As any other sampler has the model.
        found = model.logpost(row[model.prior.params].to_numpy(float))
        assert found == pytest.approx(-row["minuslogpost"], abs=1e-6)


@pytest.mark.parametrize("strength", [3, "sampled"])
def test_the_prior_transform_draws_from_the_normalised_log_prior(strength):
    spline = {"cobaya_pps.SplinePPS": {"n_knots": 4, "k_min": 1e-3, "k_max": 0.03}}
    likelihood = {"cobaya_pps.Simulated": SKY, "cobaya_pps.Smoothness": {"strength": strength}}
    posterior = cobaya_pps.posterior(small_input(spline, None, likelihood))
    count = len(posterior.names)
    for cube in np.random.default_rng(0).uniform(0.3, 0.7, (5, count)):
        steps = 1e-6 * np.eye(count)
        jacobian = posterior.prior_transform(cube + steps) - posterior.prior_transform(cube - steps)
        ln_density = -np.linalg.slogdet(jacobian / 2e-6)[1]
        assert posterior.log_prior(posterior.prior_transform(cube)) == pytest.approx(
            ln_density, 1e-5
        )
    with pytest.raises(ValueError, match=rf"the {count} parameters of `names`.*\(2,\)"):
        posterior.log_likelihood([1, 2])


def test_it_is_cobayas_posterior_with_lambdas_that_take_no_arrays_and_a_prior_block():
    params = {
        "a": {"prior": {"dist": "norm", "loc": 3, "scale": 0.1}, "drop": True},
        "pps_1": {"value": lambda a: a if a > 3 else 6 - a},
        "pps_2": {"value": lambda a: np.mean([a, 3.1])},
        "tau": {"prior": [0.04, 0.08]},
    }
    prior = {"tie": "lambda pps_4, pps_5: -np.cosh(9 * (pps_4 - pps_5))"}
    info = small_input(None, fast_cl(), None, params, prior=prior)
    posterior, model = cobaya_pps.posterior(info), get_model(info)
    points = np.random.default_rng(0).normal(3, 0.05, (3, 5))
    points[:, posterior.names.index("tau")] = 0.05, 0.06, 0.07
    found = posterior.log_prior(points) + posterior.log_likelihood(points)
    np.testing.assert_allclose(found, [model.logpost(x) for x in points], 1e-10)
    drawn = posterior.prior_transform(np.full(5, 0.9))[posterior.names.index("a")]
    assert drawn == pytest.approx(stats.norm(3, 0.1).ppf(0.9))
