"""The emulator for fine bins."""

import numpy as np
import pytest
from cobaya import get_model
from helpers import SKY, fast_cl, pilot_samples, small_input, source_of

from cobaya_pps.bridge.best_fit import posterior_of

BINS = {"cobaya_pps.BinnedPPS": {"n_bins": 120, "k_min": 1e-3, "k_max": 0.02}}
LIKELIHOOD = {
    "cobaya_pps.Simulated": SKY | {"experiment": {"preset": "wmap", "lmax": 150}},
    "cobaya_pps.Smoothness": {"order": 1, "strength": 0.5},
}
# The distance changes by 12%, or five bins.
PARAMS = {"H0": {"prior": [50, 90]}, "tau": {"prior": [0.05, 0.07]}, "DAstar": None}


@pytest.fixture(scope="module")
def models():
    theories = fast_cl(emulate=True), fast_cl()
    return [get_model(small_input(BINS, theory, LIKELIHOOD, PARAMS)) for theory in theories]


@pytest.fixture(scope="module")
def points(models):
    draws = pilot_samples(models[0], 6)
    draws[:, 0] = np.linspace(60, 75, 6)
    return draws


def test_rough_spectra_agree_with_camb_at_new_cosmologies(models, points):
    emulated, exact = ([model.logpost(x) for x in points] for model in models)
    assert 0 < 2 * np.sqrt(np.mean(np.subtract(emulated, exact) ** 2)) < 0.2
    assert source_of(models[0]).emulated.exact_calls == 0
    shifted = np.hstack([points[:, :3], points[:, 2:-1]])  # By one bin.
    assert 2 * np.std([models[0].logpost(x) for x in shifted] - np.array(exact)) > 0.5


def test_its_jacobian_and_its_adjoint_are_those_of_its_spectra(models, points):
    posterior, x = posterior_of(models[0]), points[2]
    jacobian = posterior.linearised(x).changes
    for axis, step in ((0, 0.02), (1, 1e-3), (80, 0.01)):
        high, low = (posterior.spectra(x + s * np.eye(len(x))[axis]) for s in (step, -step))
        expected = (high - low) / (2 * step)
        assert np.linalg.norm(jacobian[axis] - expected) < 0.03 * np.linalg.norm(expected)
    found = posterior.with_gradient(points)[1][2]
    np.testing.assert_allclose(-2 * found, posterior.derivatives(x)[0], 2e-3, 1e-3)
