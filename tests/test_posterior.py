"""The posterior as a function of arrays, on a lensed and emulated model."""

import numpy as np
import pytest
from cobaya import get_model
from helpers import small_input, write_bands
from test_lensing import KNOTS, QUICK

from cobaya_pps.bridge.trajectories import Landscape
from cobaya_pps.bridge.true_sky import true_sky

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


def test_the_gradient_is_that_of_cobayas_posterior_in_every_parameter(info):
    model = get_model(info)
    landscape, rng = Landscape(model), np.random.default_rng(0)
    points = np.array([landscape.chain(rng).x for _ in range(8)])
    x, steps = points[0], 1e-2 * np.diag(points.std(axis=0))
    for moved in (*(x + steps), *(x - steps)):  # The non-linear correction may learn from these.
        model.logpost(moved)
    expected = [model.logpost(x - step) - model.logpost(x + step) for step in steps]
    np.testing.assert_allclose(2 * steps @ landscape.potential(x)[1], expected, 0.02, 1e-3)
