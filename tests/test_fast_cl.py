"""Exact FastCl against Cobaya's own camb component."""

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from helpers import (
    COSMOLOGY,
    QUICK_CAMB,
    cosmic_variance_chi2,
    fast_cl,
    recent_camb,
    small_input,
    spectra_at,
    spectra_model,
    stock_camb,
)
from hypothesis import given
from hypothesis import strategies as st

from cobaya_pps.boltzmann import runs, sampling
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.staircase import Staircase
from cobaya_pps.spectrum.bins import Bins
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline

EVERY_L = {"lSampleBoost": 50}


def wiggly(model, size=0.15):
    """The reference point with each sampled parameter moved by about this fraction of P."""
    x = np.array([ref.mean() for ref in model.prior.ref_pdf])
    steps = np.array(
        [info["proposal"] for info in model.parameterization.sampled_params_info().values()]
    )
    return x + size / 0.02 * steps * np.random.default_rng(0).uniform(-1, 1, len(x))


def assert_same_spectra(found, expected, tolerance):
    scale = np.abs(expected).max(axis=1, keepdims=True)
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SplinePPS", {"quantity": "P", "k_min": 1e-5, "bounds": [10, 1000]}),
        ("SplinePPS", {"n_knots": 17, "scale_by_tau": True}),
        ("SplinePPS", {"extrapolate": "power_law", "fiducial": {"n_s": 0.9}}),
        ("TemplatePPS", {"running": -0.03, "bump": {"amplitude": 0.3, "k": 0.02, "width": 0.1}}),
    ],
)
def test_at_every_multipole_it_equals_camb(kind, options):
    spectrum = {f"cobaya_pps.{kind}": options}
    ours, stock = (
        spectra_model(spectrum, theory(EVERY_L), 900) for theory in (fast_cl, stock_camb)
    )
    x = wiggly(ours)
    assert_same_spectra(spectra_at(ours, x, 900), spectra_at(stock, x, 900), 1e-6)


def test_with_cambs_own_defaults_it_equals_cambs_own_power_law():
    spectrum = {"cobaya_pps.TemplatePPS": {"quantity": "P", "running": -0.02}}
    params = {"TCMB": 2.8, "omegabh2": 0.023, "ombh2": ...}
    ours = spectra_model(spectrum, {"cobaya_pps.FastCl": {"extra_args": EVERY_L}}, 60, params)
    probe = {"external": lambda _self: 0.0, "requires": {"unlensed_Cl": {"tt": 60}}}
    info = small_input(
        likelihood={"probe": probe}, params=params | {"As": 21e-10, "ns": 0.96, "nrun": -0.02}
    )
    info["theory"] = {"camb": {"extra_args": {"lens_potential_accuracy": 0, **EVERY_L}}}
    info["theory"]["camb"]["extra_args"]["max_eta_k"] = 4500  # Its default stops early in k.
    stock = get_model(info)
    assert_same_spectra(spectra_at(ours, [21, 0.96], 60), spectra_at(stock, [], 60), 1e-6)
    for units in ("FIRASmuK2", "FIRASK2", "muK2", "K2", "1"):
        found, expected = (model.provider.get_unlensed_Cl(units=units) for model in (ours, stock))
        assert set(found) == set(expected)
        for name, values in found.items():
            np.testing.assert_allclose(
                values, expected[name][:61], 1e-5, 1e-6 * np.abs(values).max()
            )


@pytest.fixture(scope="module")
def dense_transfers():
    """CAMB at every multipole, with five times its usual sampling in k."""
    args = {**COSMOLOGY, **QUICK_CAMB, **EVERY_L, "lmax": 900, "Accuracy.IntkAccuracyBoost": 5}
    data = runs.transfers(args)[0].get_cmb_transfer_data()
    ell = data.L[:899, None].astype(float)
    kernel = 2 * 2.7255e6**2 * ell * (ell + 1) * data.delta_p_l_k[0, :899] ** 2 / data.q
    return lambda power: np.pad(np.trapezoid(kernel * power(data.q), data.q), (2, 0))[None]


@pytest.mark.parametrize(
    "curve",
    [
        Spline(np.geomspace(1e-4, 0.2, 5)),
        Spline(np.geomspace(1e-4, 0.2, 40)),
        Bins(12, 1e-4, 0.2),
        Bins(500, 1e-5, 0.1),
        Bins(20, 1e-4, 0.2, interpolation="top_hat"),
    ],
)
def test_its_own_sampling_is_fine_enough(dense_transfers, curve):
    spectrum = NodeSpectrum(curve, Scale("P"))
    y = 23 * np.random.default_rng(1).uniform(0.85, 1.15, curve.size)
    kernel = ExactKernels(spectrum.basis, 900, COSMOLOGY | QUICK_CAMB).at(np.empty(0))
    expected = dense_transfers(lambda k: spectrum.power(y, k))
    # At every multipole CAMB's own sum over k remains, whose noise alone gives 0.025.
    limit = 0.05 if kernel.grid.is_complete else 0.005
    assert cosmic_variance_chi2(kernel.spectra(spectrum.coefficients(y)), expected) < limit


def test_no_fine_bin_is_missed(dense_transfers):
    spectrum = NodeSpectrum(Bins(500, 1e-5, 0.1), Scale("P"))
    kernel = ExactKernels(spectrum.basis, 900, COSMOLOGY | QUICK_CAMB).at(np.empty(0))
    columns = kernel.spectra(1e-10 * np.eye(500))[:, 0]
    assert (columns[:, 2:].max(axis=1) > 0).all()
    for first in (150, 200, 250):  # Three bins, together as wide as one of CAMB's steps.
        y = np.isin(np.arange(500), first + np.arange(3)).astype(float)
        expected = dense_transfers(lambda k, y=y: spectrum.power(y, k))
        assert (y @ columns).sum() == pytest.approx(expected.sum(), rel=0.03)


@recent_camb
@pytest.mark.parametrize("boost", [1, 3, 8])
def test_the_rule_for_multipoles_is_cambs(boost):
    args = {**COSMOLOGY, **QUICK_CAMB, "lmax": 500, "lSampleBoost": boost}
    computed = runs.transfers(args)[0].get_cmb_transfer_data().L
    ours = sampling.multipoles(boost, 500)
    np.testing.assert_array_equal(ours[ours <= 460], computed[computed <= 460])
    assert set(ours) <= set(computed)


@given(st.integers(1, 40), st.integers(1, 40), st.integers(0, 99))
def test_a_staircase_multiplies_as_its_matrix_does(height, width, seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, width + 1, (height, 1))  # Some rows are empty.
    matrix = rng.standard_normal((height, width)) * (np.arange(width) >= starts)
    steps, nodes, slope = Staircase(matrix), rng.random(width), rng.random(height)
    np.testing.assert_allclose(steps.times(nodes), matrix @ nodes, atol=1e-12)
    np.testing.assert_allclose(steps.transposed_times(slope), slope @ matrix, atol=1e-12)


def test_stock_camb_refuses_a_coarse_sampling_and_works_with_the_one_it_names():
    spectrum = {"cobaya_pps.BinnedPPS": {"n_bins": 60, "k_max": 0.05}}
    with pytest.raises(LoggedError, match=r"too few multipoles.*\{lSampleBoost: 50\}"):
        spectra_model(spectrum, stock_camb())
    with pytest.raises(LoggedError, match=r"`lSampleBoost: 2` samples too few.*set it to 50"):
        spectra_model(spectrum, fast_cl({"lSampleBoost": 2}))
    ours, stock = spectra_model(spectrum, fast_cl()), spectra_model(spectrum, stock_camb(EVERY_L))
    x = wiggly(ours)
    assert cosmic_variance_chi2(spectra_at(ours, x), spectra_at(stock, x)) < 0.01


def test_the_products_of_a_kernel_are_adjoint():
    spectrum, rng = (
        NodeSpectrum(Spline(np.geomspace(1e-4, 0.2, 4)), Scale("P")),
        np.random.default_rng(2),
    )
    kernel = ExactKernels(spectrum.basis, 100, COSMOLOGY | QUICK_CAMB).at(np.empty(0))
    nodes, change, slope = rng.random(4), rng.random((1, 4)), rng.random((3, 101))
    assert np.sum(kernel.jvp(change) * slope) == pytest.approx(kernel.vjp(nodes, slope) @ change[0])
    expected = kernel.grid.spectra(kernel.splines(nodes))  # With few nodes it has a quicker form.
    np.testing.assert_allclose(kernel.spectra(nodes), expected, rtol=1e-10)


def test_camb_runs_once_for_each_cosmology(monkeypatch):
    calls, transfers = [], runs.transfers
    monkeypatch.setattr(runs, "transfers", lambda a, **k: calls.append(a) or transfers(a, **k))
    model = spectra_model(None, fast_cl(), params={"tau": {"prior": [0.02, 0.1]}, "zrei": None})
    for tau, amplitude in ((0.05, 3.0), (0.05, 3.1), (0.06, 3.1), (0.05, 3.2)):
        model.logpost([tau, *[amplitude] * 5])
        model.logposterior([tau, *[amplitude] * 5])
    assert [args["tau"] for args in calls] == [0.05, 0.06]


def test_distances_and_derived_parameters_are_cambs():
    z, derived = [0.5, 2.3], dict.fromkeys(["H0", "omegam", "omegal", "age", "zrei", "Y_p", "DH"])
    wanted = {
        "unlensed_Cl": {"tt": 100},
        "rdrag": None,
        "angular_diameter_distance_2": {"z_pairs": [z]},
        **{
            name: {"z": z}
            for name in ("Hubble", "angular_diameter_distance", "comoving_radial_distance")
        },
    }
    found = []
    for theory in (fast_cl(), stock_camb()):
        probe = {"probe": {"external": lambda _self: 0.0, "requires": wanted}}
        model = get_model(small_input(None, theory, probe, {"thetastar": 0.0104, **derived}))
        values, provider = model.logposterior([3.0] * 5).derived, model.provider
        found.append(
            [
                *values,
                provider.get_param("rdrag"),
                *provider.get_Hubble(z),
                *provider.get_Hubble(z[0], units="1/Mpc"),
                *provider.get_angular_diameter_distance(z),
                *provider.get_comoving_radial_distance(z),
                *provider.get_angular_diameter_distance_2([z]),
            ]
        )
    np.testing.assert_allclose(*found, rtol=1e-6)


@pytest.mark.parametrize("theory", [fast_cl, stock_camb])
def test_a_spline_that_dips_below_zero_has_zero_posterior(theory):
    model = spectra_model({"cobaya_pps.SplinePPS": {"quantity": "P"}}, theory(), 100)
    assert model.logposterior([1, 1, 20, 20, 20]).logpost == -np.inf
    assert np.isfinite(model.logposterior([10, 10, 20, 20, 20]).logpost)


def test_requirements_can_be_added_to_a_model_without_data():
    model = get_model(small_input(likelihood={"one": None}))
    model.add_requirements({"unlensed_Cl": {"TT": 100}})
    assert 500 < spectra_at(model, [np.log(21)] * 5, 100)[0, 10] < 900
