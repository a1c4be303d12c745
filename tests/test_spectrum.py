from itertools import pairwise

import camb
import numpy as np
import pytest
import sympy
from helpers import fixed_spectrum
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.interpolate import CubicSpline, make_interp_spline

from cobaya_pps.arrays import dense
from cobaya_pps.spectrum.base import Restricted, TauScaled
from cobaya_pps.spectrum.bins import Bins
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline
from cobaya_pps.spectrum.table import PowerTable

KNOTS = np.geomspace(1e-4, 0.2, 7)
K = np.geomspace(1e-5, 1, 301)
BUMP = {
    "amplitude": 21,
    "n_s": 0.96,
    "running": -0.03,
    "bump": {"amplitude": 0.3, "k": 0.01, "width": 0.05},
}
seeds = st.integers(0, 2**32 - 1)


def cases():
    tilt = fixed_spectrum({"amplitude": 1, "n_s": 0.9}, unit=1)
    wiggle = 0.2 * np.sin(np.arange(7.0))
    for quantity, y in (("P", 23 * (1 + wiggle)), ("lnP", 3 + wiggle)):
        scale = Scale(quantity)
        yield NodeSpectrum(Spline(KNOTS), scale), y
        yield NodeSpectrum(Spline(KNOTS), scale, "power_law", tilt), y
        yield NodeSpectrum(Spline([0.05]), scale, "power_law"), y[:1]
        yield NodeSpectrum(Bins(7, 1e-4, 0.2), scale, "power_law"), y
        yield NodeSpectrum(Bins(7, 1e-4, 0.2, "linear", "top_hat"), scale, fiducial=tilt), y
        yield TauScaled(NodeSpectrum(Spline(KNOTS), scale)), np.append(y, 0.1)
    fixed = fixed_spectrum(BUMP)
    yield fixed.template, fixed.params
    yield Restricted(fixed.template, fixed.params, np.array([0, 3])), fixed.params[[0, 3]]


@pytest.mark.parametrize(("spectrum", "y"), list(cases()))
class TestEverySpectrum:
    def test_the_basis_reproduces_the_spectrum(self, spectrum, y):
        through_basis = spectrum.basis.matrix(np.log(K)) @ spectrum.coefficients(y)
        np.testing.assert_allclose(through_basis, spectrum.power(y, K), rtol=2e-6)

    def test_the_jacobian_equals_differences(self, spectrum, y):
        steps = 1e-6 * np.eye(len(y))
        differences = (spectrum.coefficients(y + steps) - spectrum.coefficients(y - steps)).T / 2e-6
        np.testing.assert_allclose(dense(spectrum.jacobian(y)), differences, 1e-5, 1e-16)

    def test_the_vjp_is_the_jacobians_transpose(self, spectrum, y):
        batch, slopes = np.array([y, 1.02 * y]), np.cos(np.arange(2 * spectrum.basis.size))
        found = spectrum.vjp(batch, slopes.reshape(2, -1), spectrum.coefficients(batch))[1]
        expected = slopes.reshape(2, -1)[1] @ dense(spectrum.jacobian(batch[1]))
        np.testing.assert_allclose(found, expected, 1e-9, 1e-22)

    def test_a_batch_equals_its_members(self, spectrum, y):
        batch = y * np.linspace(1, 1.05, 6).reshape(2, 3, 1)
        np.testing.assert_allclose(spectrum.power(batch, K)[1, 2], spectrum.power(batch[1, 2], K))

    def test_what_is_not_finite_is_unphysical(self, spectrum, y):
        assert np.isfinite(spectrum.physical_coefficients(y)).all()
        for value in (np.nan, np.inf):
            assert np.isnan(spectrum.physical_coefficients(np.append(value, y[1:]))).all()


@pytest.mark.parametrize("boundary", ["not-a-knot", "natural"])
@pytest.mark.parametrize("variable", ["lnk", "k"])
def test_a_spline_equals_scipys_b_spline_and_holds_its_ends(boundary, variable):
    y, u = np.random.default_rng(0).uniform(20, 30, 7), np.log if variable == "lnk" else np.array
    reference = make_interp_spline(u(KNOTS), y, bc_type=boundary)(u(np.clip(K, 1e-4, 0.2)))
    spectrum = NodeSpectrum(Spline(KNOTS, boundary, variable), Scale("P"))
    np.testing.assert_allclose(spectrum.power(y, K), 1e-10 * reference, rtol=1e-7)


@pytest.mark.parametrize("curve", [Spline(KNOTS), Bins(7, 1e-4, 0.2)])
def test_a_power_law_continues_exactly_and_costs_nothing(curve):
    spectrum, y = NodeSpectrum(curve, extrapolate="power_law"), 3 - 0.04 * np.log(KNOTS)
    np.testing.assert_allclose(spectrum.power(y, K), 1e-10 * np.exp(3) * K**-0.04)
    assert spectrum.penalty(2, "lnk").roughness(y) < 1e-25
    assert spectrum.penalty(1, "lnk").roughness(y) == pytest.approx(0.04**2 * np.log(2000))


def test_top_hats_fill_their_bins():
    spectrum = NodeSpectrum(Bins(4, 0.1, 0.5, "linear", "top_hat"), Scale("P", 1))
    found = spectrum.power([1, 2, 3, 4], [0.01, 0.199, 0.201, 0.399, 0.401, 9])
    np.testing.assert_allclose(found, [1, 1, 2, 3, 4, 4])


def test_a_template_equals_cambs_power_law_times_its_bump():
    params = camb.set_params(H0=70, As=21e-10, ns=0.96, nrun=-0.03)
    bump = 1 + 0.3 * np.exp(-(np.log(K / 0.01) ** 2) / (2 * 0.05**2))
    found = fixed_spectrum(BUMP)(np.log(K))
    np.testing.assert_allclose(found, params.scalar_power(K) * bump, rtol=1e-12)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("variable", ["lnk", "k"])
@pytest.mark.parametrize("cubic_in", ["lnk", "k"])
def test_a_splines_penalty_equals_the_integral(order, variable, cubic_in):
    knots, y = np.geomspace(1e-3, 0.2, 4), np.array([3.0, 3.3, 2.9, 3.1])
    # Four not-a-knot points lie on one cubic, which can be differentiated symbolically.
    u = sympy.Symbol("u")
    k = sympy.exp(u) if variable == "lnk" else u
    x, points = (sympy.log(k), np.log(knots)) if cubic_in == "lnk" else (k, knots)
    cubic = sum(c * x**n for n, c in enumerate(np.polyfit(points, y, 3)[::-1]))
    integrand = sympy.lambdify(u, sympy.diff(cubic, u, order) ** 2)
    edges = np.geomspace(1e-3, 0.2, 30) if variable == "k" else np.log(knots)
    expected = sum(quad(integrand, a, b)[0] for a, b in pairwise(edges))
    penalty = Spline(knots, variable=cubic_in).penalty(order, variable)
    assert penalty.roughness(y) == pytest.approx(expected, rel=1e-7)
    assert y @ penalty.matrix @ y == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("spacing", ["log", "linear"])
@pytest.mark.parametrize("order", [1, 2])
def test_a_strength_means_the_same_for_any_fine_binning(spacing, order):
    # sin(u) over one period has the integral pi at either order.
    for count in (1000, 4000):
        bins = Bins(count, 0.1 * np.exp(-np.pi), 0.1, spacing)
        roughness = bins.penalty(order, "lnk").roughness(np.sin(2 * np.log(bins.k / 0.1)))
        assert roughness == pytest.approx(np.pi / 2 * 4**order, rel=2e-3)


@given(seeds, st.integers(2, 12), st.sampled_from(["not-a-knot", "natural"]))
def test_positivity_agrees_with_the_splines_roots(seed, count, boundary):
    rng = np.random.default_rng(seed)
    knots = np.exp(np.cumsum(rng.uniform(0.3, 1.5, count)) - 12)
    curve, y = Spline(knots, boundary), rng.uniform(0, 1, count) ** 3
    reference = CubicSpline(np.log(knots), y, bc_type=boundary)
    turning = np.append(reference.derivative().roots(extrapolate=False), reference.x)
    lowest = np.nanmin(reference(turning))
    assert curve.is_positive(y - lowest + 1e-9)
    assert not curve.is_positive(y - lowest - 1e-9)


@given(seeds)
def test_cambs_spline_of_the_table_stays_positive_across_jumps(seed):
    y = np.random.default_rng(seed).choice([0.1, 1000.0], 12)
    table = PowerTable(NodeSpectrum(Bins(12, 1e-3, 0.1, interpolation="top_hat"), Scale("P")))(y)
    grid = np.arange(len(table))
    assert CubicSpline(grid, table)(np.arange(0, grid[-1], 0.25)).min() > 0.09e-10


def test_overflow_and_deep_dips_are_unphysical():
    assert np.isnan(NodeSpectrum(Spline(KNOTS)).physical_coefficients(np.full(7, 800.0))).all()
    fixed = fixed_spectrum(BUMP)
    assert np.isnan(
        fixed.template.physical_coefficients(np.where(np.arange(6) == 3, -1.0001, fixed.params))
    ).all()
