import copy

import camb
import cobaya
import numpy as np
import pytest
from cobaya import get_model
from helpers import recent_camb, small_input
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import eval_jacobi, gammaln

from cobaya_pps.boltzmann.sampling import K_BOOST, multipoles
from cobaya_pps.bridge.best_fit import posterior_of
from cobaya_pps.response.lensing.continuation import LAST, PotentialTail, template
from cobaya_pps.response.lensing.correlations import Lensing
from cobaya_pps.response.lensing.wigner import wigner_d
from cobaya_pps.response.multipoles import MultipoleGrid

LMAX = 900
QUICK = {"mnu": 0, "lens_potential_accuracy": 1, "halofit_version": "takahashi"}
DENSE = {"lSampleBoost": 4, K_BOOST: 2}
KNOTS = {"cobaya_pps.SplinePPS": {"k_min": 1e-3, "k_max": 0.4, "scale_by_tau": True}}
FREE = {"tau": {"prior": [0.02, 0.1]}, "r": {"prior": [0, 1]}, "sigma8": None}
FLAT = dict.fromkeys([f"pps_{i}" for i in range(1, 6)], 2.9) | {"tau": 0.06, "r": 0.1}


def lensed_model(spectrum, stock, settings, params=None, lmax=LMAX, **rest):
    wanted = {"Cl": dict.fromkeys(["tt", "pp", "pt"], lmax), "unlensed_Cl": {"tt": lmax}}
    probe = {"probe": {"external": lambda _self: 0.0, "requires": wanted}}
    theory = {"cobaya_pps.FastCl": {"extra_args": settings}}
    if stock:
        theory = {"camb": {"external_primordial_pk": True, "extra_args": settings}}
    return get_model(small_input(spectrum, theory, probe, params, stop_at_error=True, **rest))


def rows(model, point, lmax=LMAX):
    # The sources that `camb` keeps do not survive other runs.
    cached = not getattr(model.theory.get("camb"), "non_linear_sources", False)
    assert np.isfinite(model.logposterior(point, cached=cached).logpost)
    cls = model.provider.get_Cl(ell_factor=True)
    return np.array([cls[name][2 : lmax + 1] for name in ("tt", "te", "ee", "bb", "pp")])


def relative(found, expected):
    scale = expected.copy()
    scale[1] = np.sqrt(expected[0] * expected[2])
    return (found - expected) / scale


def cosmic_variance(found, expected):
    """Of TT, TE and EE."""
    return np.sum((np.arange(found.shape[1]) + 2.5) * relative(found, expected)[:3] ** 2)


@pytest.fixture(scope="module")
def pair():
    stock = QUICK | DENSE | {"WantTensors": True}
    return lensed_model(KNOTS, False, QUICK, FREE), lensed_model(KNOTS, True, stock, FREE)


@given(st.integers(-4, 4), st.integers(-2, 2), st.integers(4, 300), st.floats(0.001, 1))
def test_wigner_functions_are_jacobi_polynomials(m, half, ell, theta):
    n = np.clip(m - 2 * half, -4 + m % 2, 4 - m % 2).item()
    a, b = abs(m - n), abs(m + n)
    s = ell - (a + b) // 2
    norm = np.exp(
        (gammaln(s + 1) + gammaln(s + a + b + 1) - gammaln([s + a + 1, s + b + 1]).sum()) / 2
    )
    expected = (
        norm * np.sin(theta / 2) ** a * np.cos(theta / 2) ** b * eval_jacobi(s, a, b, np.cos(theta))
    )
    found = wigner_d([(m, n)], np.array([ell]), np.array([theta])).item()
    assert found == pytest.approx(expected, abs=1e-9)


@recent_camb
@pytest.mark.parametrize("lmax", [2000, 9000])
def test_lensing_is_cambs_for_a_potential_far_from_the_usual(lmax):
    settings = {"H0": 67, "tau": 0.06, "mnu": 0, "lens_potential_accuracy": 0, "AccuracyBoost": 1}
    results = camb.get_results(camb.set_params(lmax=lmax, **settings, **{K_BOOST: 0.5}))
    ell, grid = np.arange(lmax + 201), MultipoleGrid(multipoles(4, lmax + 200), 4)
    unlensed = results.get_unlensed_scalar_cls(lmax + 200)[:, [0, 3, 1]]
    potential = results.get_lens_potential_cls(lmax + 200)[:, 0] * (0.5 + 3 * np.tanh(ell / 300))
    coefficients = grid.splines(ell, np.column_stack([unlensed, potential])).T
    lensing = Lensing(grid, lmax)
    found = (grid.expansion @ lensing(coefficients).ravel()).reshape(4, -1)
    found[:3] += unlensed.T
    expected = results.get_lensed_cls_with_spectrum(potential, lmax, lensing_method=4)
    errors = relative(found[:, 2 : lmax + 1], expected[2:, [0, 3, 1, 2]].T)
    assert np.abs(errors[:3, :4000]).max() < 2e-4
    assert np.abs(errors[:, 30:7500]).max() < 1e-3
    assert np.abs(errors).max() < 0.01  # Beyond, the grid's steps are 200 and more.
    change = coefficients * np.random.default_rng(0).normal(0, 1e-4, coefficients.shape)
    difference = (lensing(coefficients + change) - lensing(coefficients - change)) / 2
    pushed = lensing.jvp(coefficients, change[None])[0]
    np.testing.assert_allclose(pushed, difference, atol=1e-6 * np.abs(difference).max())


@recent_camb
def test_every_form_is_stock_cambs_with_tensors(pair):
    sigma8 = [model.logposterior(FLAT).derived[0] for model in pair]
    assert sigma8[0] == pytest.approx(sigma8[1], rel=2e-4)
    for getter in ("get_Cl", "get_unlensed_Cl"):
        for options in ({}, {"ell_factor": True, "units": "1"}, {"units": "K2"}, {"units": "muK2"}):
            found, expected = (getattr(model.provider, getter)(**options) for model in pair)
            assert set(found) == set(expected)
            for name in found:
                # Sums over ranges of l, since the cross-spectra pass through zero.
                errors, sizes = (
                    np.add.reduceat(np.abs(x[:LMAX]), [0, 10, 100, 500])
                    for x in (found[name][:LMAX] - expected[name][:LMAX], expected[name])
                )
                if name in ("pt", "pe", "tp", "ep"):  # Above l = 100 they are CAMB's noise.
                    errors, sizes = errors[:2].sum(), sizes[:2].sum()
                if (getter, name) == ("get_unlensed_Cl", "bb"):  # The tensors stop dead at 600.
                    errors, sizes = errors[:3], sizes[:3]
                allowed = {"bb": 0.01, "pp": 0.01}.get(name, 0.03 if "p" in name else 3e-4)
                assert np.all(errors <= allowed * sizes), name


@pytest.mark.parametrize("index", [-4, -0.7, 0, 2])
def test_the_potential_goes_on_as_the_power_law_that_it_ends_with(index):
    grid, theta = MultipoleGrid(multipoles(2, 1500), 1), np.array([2e-4, 3e-3, 0.05])
    ell = np.arange(2, LAST + 1)
    ratio = (ell / 1500) ** index
    tail = PotentialTail(grid)
    found = (
        tail.deflection(theta) @ tail.with_factors(grid.splines(ell, ratio * template()[2:, 3]))[0]
    )
    index, x = max(index, -3), ell[ell > 1500] / 1500  # CAMB's limits on the index.
    ratio = np.minimum(x, 1.2) ** index * np.maximum(x / 1.2, 1) ** min(index, 0.25)
    ell = ell[ell > 1500]
    weights = ratio * template()[ell, 3] * (ell + 0.5) / (ell * (ell + 1))
    same, opposite = wigner_d([(1, 1), (1, -1)], ell, theta)
    expected = np.array([1 - same, opposite]) @ weights
    assert np.all(np.abs(found - expected) < 5e-3 * expected[0])


def test_tensors_are_those_of_cambs_own_r():
    spectrum = {"cobaya_pps.TemplatePPS": {"amplitude": 21, "n_s": 0.96}}
    settings = QUICK | {"lens_potential_accuracy": 0}
    model = lensed_model(spectrum, False, settings, {"r": {"prior": [0, 1]}}, lmax=300)
    found = rows(model, [0.1], 300) - rows(model, [0], 300)
    cosmology = {"ombh2": 0.0224, "omch2": 0.12, "H0": 67.4, "tau": 0.06, "mnu": 0} | DENSE
    params = camb.set_params(
        lmax=300,
        As=2.1e-9,
        ns=0.96,
        r=0.1,
        WantTensors=True,
        DoLensing=False,
        lens_potential_accuracy=0,
        **cosmology,
    )
    expected = camb.get_results(params).get_tensor_cls(300, "muK")[2:, [0, 3, 1, 2]].T
    assert np.all(np.abs(found[:4] - expected).max(axis=1) < 1e-3 * np.abs(expected).max(axis=1))
    model.add_requirements({"lensed_scal_Cl": {"bb": 300}})
    without = rows(model, [0], 300)[3]
    rows(model, [0.1], 300)
    np.testing.assert_allclose(model.provider.get_lensed_scal_Cl(True)["bb"][2:], without)


@pytest.mark.parametrize(
    "change",
    [{"tau": 0.09}, pytest.param({"pps_5": 5.2}, marks=recent_camb), {"pps_5": 0.5, "pps_1": 1}],
)
def test_it_stays_right_far_from_the_reference(pair, change):
    expected = rows(pair[1], FLAT | change)
    # Another run in the process must not disturb the one behind the non-linear correction.
    camb.get_results(
        camb.set_params(H0=70, lmax=50, mnu=0, DoLensing=False, lens_potential_accuracy=0)
    )
    found = rows(pair[0], FLAT | change)
    assert cosmic_variance(found, expected) < 0.1
    assert np.abs(relative(found, expected)[4]).max() < 5e-3
    if "pps_5" in change:  # The correction of the reference spectrum would not do.
        source = pair[0].theory["cobaya_pps.FastCl.cosmology"].source
        nodes = pair[0].provider.get_pps_nodes()
        held = source.base.at(np.array([0.06]), np.array([0.1])).spectra(nodes)
        assert np.abs(held[4, 2:] / expected[4] - 1).max() > 0.03


def test_the_jacobian_is_that_of_the_spectra(pair):
    posterior = posterior_of(pair[0])
    x = np.array([FLAT[name] for name in posterior.parameters.names])
    steps = np.diag([4e-3 if name == "tau" else 1e-4 for name in posterior.parameters.names])
    posterior = posterior.refined(x)
    dl, jacobian, _ = posterior.linearised(x)
    for slope, step in zip(jacobian, steps, strict=True):
        expected = (posterior.spectra(x + step) - posterior.spectra(x - step)) / (2 * step.sum())
        errors = np.abs(slope - expected).max(axis=1)
        assert np.all(errors <= 2e-3 * np.abs(expected).max(axis=1) + 1e-5 * np.abs(dl).max(axis=1))


def test_the_adjoint_is_the_transposed_jacobian(pair):
    posterior = posterior_of(pair[0])
    x = np.array([FLAT[name] for name in posterior.parameters.names])
    posterior = posterior.refined(x)
    (y, cosmology, tensors, *_), (dl, jacobian, _) = (
        posterior.parameters.split(x),
        posterior.linearised(x),
    )
    weights = np.random.default_rng(0).random(dl.shape) / np.abs(dl).max(axis=1, keepdims=True)
    expected = dict(zip(posterior.names, np.tensordot(jacobian, weights, 2), strict=True))
    kernel, nodes = posterior.response.at(cosmology, tensors), posterior.spectrum.coefficients(y)
    assert cosmic_variance(kernel.spectra(nodes)[:, 2:], dl[:, 2:]) < 1e-6
    by_nodes = kernel.vjp(nodes, weights)
    assert by_nodes @ nodes == pytest.approx(
        np.sum(kernel.linearised(nodes).jvp(nodes[None]) * weights)
    )
    by_y = posterior.spectrum.vjp(y, by_nodes, nodes)[:5]
    np.testing.assert_allclose(by_y, [expected[f"pps_{i + 1}"] for i in range(5)], 1e-6)


def test_narrow_features_match_camb_at_every_multipole():
    spectrum = {
        "cobaya_pps.TemplatePPS": {
            "amplitude": 21,
            "n_s": 0.965,
            "log_oscillation": {"amplitude": [0, 0.03], "frequency": 100},
            "bump": {"amplitude": [0, 0.1], "k": 0.03, "width": 0.01},
        }
    }
    settings = QUICK | {"lens_potential_accuracy": 0, "max_eta_k": 3000}
    ours = lensed_model(spectrum, False, settings, lmax=500)
    stock = lensed_model(spectrum, True, settings | {"lSampleBoost": 50, K_BOOST: 3}, lmax=500)
    for point in ([0.1, 0], [0, 0.03]):
        expected = rows(stock, point, 500)
        assert cosmic_variance(rows(ours, point, 500), expected) < 0.1
        assert cosmic_variance(rows(ours, [0, 0], 500), expected) > 1


def test_the_order_of_blocks_and_dragging_change_nothing():
    sky = {"lensed": True, "cosmology": {"mnu": 0}, "experiment": {"preset": "wmap", "lmax": 200}}
    settings = {"mnu": 0, "lens_potential_accuracy": 0, "max_eta_k": 1500}
    info = small_input(
        {
            "cobaya_pps.SplinePPS": {
                "n_knots": 3,
                "k_min": 1e-3,
                "k_max": 0.02,
                "scale_by_tau": True,
            }
        },
        {"cobaya_pps.FastCl": {"extra_args": settings}},
        {"cobaya_pps.Simulated": sky, "cobaya_pps.Smoothness": {"strength": 1}},
        {"tau": {"prior": [0.02, 0.1], "ref": 0.06, "proposal": 0.005}},
    )
    sampler = {"drag": True, "max_samples": 4, "seed": 1, "burn_in": 0, "measure_speeds": False}
    chain = cobaya.run(copy.deepcopy(info) | {"sampler": {"mcmc": sampler}})[1].samples()
    backwards = {
        key: dict(reversed(info[key].items())) for key in ("params", "likelihood", "theory")
    }
    model = get_model(info | backwards)
    assert chain["tau"].nunique() > 1
    for _, row in chain.data.iterrows():
        again = model.logpost({name: row[name] for name in model.prior.params})
        assert again == pytest.approx(-row["minuslogpost"], abs=1e-6)
