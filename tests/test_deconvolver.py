"""The penalised fit at a fixed cosmology, its errors and its batches."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
from helpers import COSMOLOGY, QUICK_CAMB
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cobaya_pps.analysis.deconvolver import Deconvolver
from cobaya_pps.analysis.strength import DISCREPANCY, match_chi2
from cobaya_pps.arrays import TT
from cobaya_pps.boltzmann.sampling import K_BOOST
from cobaya_pps.inference import batch
from cobaya_pps.inference.modes import Modes
from cobaya_pps.inference.newton import minimise
from cobaya_pps.likelihoods.base import PerMultipole
from cobaya_pps.likelihoods.experiment import PRESETS
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.posteriors.curvature import BandedRoot, Curvature
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.transfers import Transfers
from cobaya_pps.spectrum.bins import Bins
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline

LMAX = 300
EXPERIMENT = replace(PRESETS["wmap"], lmax=LMAX)
seeds = st.integers(0, 2**32 - 1)


class Gaussian(PerMultipole):
    """Equation 4 of the paper, with a diagonal covariance."""

    n_spectra = 1
    measurements = mocks = _only = _terms = None

    def __init__(self, ell, data, sigma):
        super().__init__(ell, data, TT)
        self.sigma = sigma

    def chi2(self, dl):
        return np.sum(((dl[..., TT, self.ell] - self.data) / self.sigma) ** 2, axis=-1)

    def gradient(self, dl):
        result = np.zeros_like(dl)
        result[..., TT, self.ell] = 2 * (dl[..., TT, self.ell] - self.data) / self.sigma**2
        return result

    def whiten(self, dl, changes):
        return changes[..., TT, self.ell] / self.sigma


@cache
def transfers(k_boost=None):
    fine = NodeSpectrum(Bins(500, 1e-5, 0.03))
    boost = {K_BOOST: k_boost} if k_boost else {}
    exact = ExactKernels(fine.basis, LMAX, COSMOLOGY | QUICK_CAMB | boost)
    return Transfers(exact.args, exact.grid)


@cache
def flat_dl():
    flat = NodeSpectrum(Spline([0.05]), Scale("P"))
    return transfers().kernel(flat.basis).spectra(flat.coefficients(np.array([21.0])))


def sky(seed=0, polarised=False):
    return EXPERIMENT.observe(flat_dl(), polarised, np.random.default_rng(seed))


def deconvolver(curve, likelihood, quantity="P", order=1, variable="k", k_boost=None, floor=0.1):
    spectrum = NodeSpectrum(curve, Scale(quantity), signed=True)
    ends = [-np.inf, np.inf] if quantity == "P" else np.log([floor, 1000])
    kernel, smooth = transfers(k_boost).kernel(spectrum.basis), np.full(curve.size, 21e-10)
    penalty, bounds = spectrum.penalty(order, variable), np.tile(ends, (curve.size, 1))
    return Deconvolver(spectrum, penalty, bounds, kernel, likelihood, smooth)


def assert_close(found, expected, tolerance):
    assert np.abs(found - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("n_bins", [80, 500], ids=["fewer bins than data", "more"])
def test_a_gaussian_likelihood_gives_the_papers_closed_forms(n_bins):
    ell, bins, epsilon = np.arange(2, LMAX + 1), Bins(n_bins, 1e-5, 0.03, "linear"), 0.05
    sigma = flat_dl()[TT, ell] / np.sqrt(ell)
    data = flat_dl()[TT, ell] + sigma * np.random.default_rng(0).standard_normal(len(ell))
    one = deconvolver(bins, Gaussian(ell, data, sigma))
    w = transfers().kernel(one.spectrum.basis).spectra(1e-10 * np.eye(n_bins))[:, TT, ell].T
    differences, noise = np.diff(np.eye(n_bins), axis=0), np.diag(sigma**2)
    weighted = w.T @ np.linalg.inv(noise)
    first = np.linalg.inv(weighted @ w + epsilon * differences.T @ differences)  # Equation 12
    m = first @ weighted

    strength = epsilon * (bins.k[1] - bins.k[0]) / 2
    solution = one.solve(one.likelihood, strength)
    modes = one.about(solution.y).modes
    assert_close(solution.y, m @ data, 1e-8)  # Equation 11
    assert_close(modes.covariance_I(strength), first, 1e-8)
    assert_close(modes.covariance_II(strength), m @ noise @ m.T, 1e-8)  # Equation 29
    assert_close(modes.resolution(strength), m @ w, 1e-8)
    assert modes.dof(strength) == pytest.approx(np.trace(w @ m), rel=1e-8)
    alone = minimise(replace(one.reference.posterior, strength=strength), 1e-16)
    assert_close(alone.x, m @ data, 1e-7)  # It judges steps by the objective, good to 1e-14.


@given(seeds, st.integers(3, 30), st.integers(3, 30), st.integers(1, 2), st.booleans())
def test_the_modes_equal_dense_algebra(seed, n_data, n_nodes, order, spline):
    rng = np.random.default_rng(seed)
    curve = Spline(np.geomspace(1e-3, 0.1, n_nodes)) if spline else Bins(n_nodes, 1e-3, 0.1)
    a, penalty = rng.standard_normal((n_data, n_nodes)), curve.penalty(order, "lnk")
    modes, strength, y = Modes(a, penalty), 10 ** rng.uniform(-3, 0), rng.standard_normal(n_nodes)
    first = np.linalg.inv(a.T @ a + 2 * strength * penalty.matrix)
    second = first @ a.T @ a @ first
    assert_close(modes.covariance_I(strength), first, 1e-8)
    assert_close(modes.covariance_II(strength), second, 1e-8)
    assert_close(np.square(modes.sigmas(strength)), [np.diag(first), np.diag(second)], 1e-8)
    assert_close(np.hstack([modes.vectors, modes.hidden]) @ modes.coordinates(y, True), y, 1e-8)
    assert_close(modes.duals.T @ modes.duals, a.T @ a, 1e-8)
    dof = (modes.n_free + modes.rank) / 2
    assert modes.dof(modes.strength_for(dof)) == pytest.approx(dof)


@given(seeds, st.integers(1, 2))
def test_the_banded_root_inverts_the_curvature(seed, order):
    rng, operator = np.random.default_rng(seed), Bins(40, 1e-3, 0.1).penalty(order, "lnk").operator
    curvature = Curvature(rng.standard_normal((9, 40)), sparse.csr_array(operator.T @ operator))
    ridge = 10 ** rng.uniform(-4, 0, 40)
    root = curvature.root(ridge)
    assert isinstance(root, BandedRoot)
    x = root.times(np.eye(40))
    assert_close(root.transpose_times(np.eye(40)), x.T, 1e-10)
    assert_close(x @ x.T, np.linalg.inv(curvature.matrix + np.diag(ridge)), 1e-6)


def test_a_kernels_width_is_a_gaussians_at_half_height():
    # Directly measured nodes, smoothed at first order, have the kernel exp(-|u|/a) / 2a.
    bins = Bins(900, 1e-4, 0.1)
    ln_k = np.log(bins.k)
    modes = Modes(np.eye(900) * np.sqrt(ln_k[1] - ln_k[0]), bins.penalty(1, "lnk"))
    gaussian = np.exp(-((ln_k - ln_k[450]) ** 2) * 4 * np.log(2))
    exponential = np.exp(-np.abs(ln_k - ln_k[450]) / 0.2)

    def filled(kernel):
        return np.trapezoid(kernel**2, ln_k) ** 2 / np.trapezoid(kernel**4, ln_k)

    expected = filled(exponential) / filled(gaussian)
    assert modes.widths(0.2**2 / 2, ln_k)[450] == pytest.approx(expected, rel=0.01)


@pytest.fixture(scope="module")
def coupled(mock_wmap):
    """TT and TE with their off-diagonal terms, and data that suit the model."""
    wmap = load_wmap1(mock_wmap.folder, lmax=LMAX)
    return wmap.mocks(flat_dl(), np.random.default_rng(1), 1).select(0)


LOG_BINS, LINEAR_BINS = Bins(150, 1e-5, 0.03), Bins(150, 1e-5, 0.03, "linear")
CASES = {
    "P, linear bins": (LINEAR_BINS, "tt", {}, 30),
    "P, log bins": (LOG_BINS, "tt", {}, 30),
    "P, log bins, loose at low k": (LOG_BINS, "tt", {"variable": "lnk"}, 30),
    "ln P": (LOG_BINS, "polarised", {"quantity": "lnP", "order": 2, "variable": "lnk"}, 8),
    "ln P on its bounds": (Bins(60, 1e-4, 0.03), "tt", {"quantity": "lnP", "floor": 15}, 20),
    "ln P, more bins than data": (Bins(320, 1e-4, 0.03), "tt", {"quantity": "lnP"}, 10),
    "spline, TE": (Spline(np.geomspace(2e-4, 0.03, 25)), "coupled", {"order": 2}, 10),
}


@pytest.fixture(params=CASES)
def case(request, coupled):
    curve, data, options, dof = CASES[request.param]
    likelihood = coupled if data == "coupled" else sky(polarised=data == "polarised")
    one = deconvolver(curve, likelihood, **options)
    return one, one.reference.modes.strength_for(dof)


def test_the_gradient_equals_differences(case):
    one, strength = case
    posterior, rng = replace(one.reference.posterior, strength=strength), np.random.default_rng(2)
    y, direction = one.doubling * 0.02 * rng.standard_normal((2, len(one.k)))
    y += one.reference.y
    low, high = (posterior.objective(y + step * direction) for step in (-1e-3, 1e-3))
    assert posterior.derivatives(y)[0] @ direction == pytest.approx((high - low) / 2e-3, rel=1e-6)


def test_every_mock_of_a_batch_converges_to_its_own_fit(case):
    one, strength = case
    skies = one.likelihood.mocks(flat_dl(), np.random.default_rng(3), 100)
    fits, sigma = one.reference(skies, np.full(100, strength)), one.reference.modes.sigmas(strength)
    assert fits.converged.all()
    furthest = np.argsort(np.abs((fits.y - one.reference.y) / sigma[0]).max(axis=1))[-3:]
    for i in [0, 1, *furthest.tolist()]:
        posterior = replace(one.reference.posterior, likelihood=skies.select(i), strength=strength)
        alone = minimise(posterior, 1e-8)
        assert alone.converged
        assert np.abs((fits.y[i] - alone.x) / sigma[1]).max() < 0.01
        assert fits.chi2[i] == pytest.approx(
            skies.select(i).chi2(posterior.spectra(alone.x)), abs=0.02
        )


def test_each_mock_can_have_its_own_strength():
    one = deconvolver(LOG_BINS, sky())
    skies = one.likelihood.mocks(flat_dl(), np.random.default_rng(4), 60)
    choice, n_data = match_chi2(one.reference, skies, 60), LMAX - 1
    assert choice.fits.converged.all()
    smoothest = choice.strengths == choice.strengths.max()
    assert 15 < smoothest.sum() < 45
    assert (choice.fits.chi2[smoothest] < n_data).all()
    assert np.ptp(choice.fits.y[smoothest], axis=1).max() < 0.01 * 21
    for i in np.flatnonzero(~smoothest)[:5].tolist():
        own = {"likelihood": skies.select(i), "strength": choice.strengths[i]}
        posterior = replace(one.reference.posterior, **own)
        chi2 = skies.select(i).chi2(posterior.spectra(minimise(posterior).x))
        assert chi2 == pytest.approx(n_data, abs=0.1)


@pytest.mark.parametrize(
    ("jitter", "reason"), [(0, "already has chi-squared 0.0"), (0.3, "however weak the smoothing")]
)
def test_where_s_equals_n_has_no_solution_it_says_why(jitter, reason):
    likelihood = sky().replaced(flat_dl() * (1 + jitter * (-1) ** np.arange(LMAX + 1)))
    one = deconvolver(Bins(30, 1e-4, 0.03), likelihood, "lnP", 2, "lnk")
    solution = one.solve(likelihood, DISCREPANCY)
    assert reason in solution.notes[0]
    assert np.abs(np.diff(solution.y, 2)).max() < 1e-4


@pytest.mark.parametrize("strength", [1e-4, DISCREPANCY])
def test_a_fit_that_does_not_converge_is_no_result(strength, monkeypatch):
    one = deconvolver(LOG_BINS, sky())
    monkeypatch.setattr(batch, "_MOST_STEPS", 1)
    assert one.solve(one.likelihood, strength).chi2 < LMAX  # `minimise` alone gets there.
    monkeypatch.setattr(batch, "minimise", partial(minimise, max_iterations=0))
    with pytest.raises(ValueError, match="did not converge"):
        one.solve(one.likelihood, strength)


@pytest.mark.parametrize(
    ("options", "strength"),
    [({"variable": "lnk"}, 0.002), ({"quantity": "lnP", "order": 2, "variable": "lnk"}, 0.02)],
)
def test_doubling_the_bins_changes_little(options, strength):
    def fitted(n_bins, strength):
        one = deconvolver(Bins(n_bins, 1e-4, 0.03), sky(), **options)
        y = one.solve(one.likelihood, strength).y
        return np.log(one.k), y, one.about(y).modes.sigmas(strength)[1]

    ln_k, y, sigma = fitted(250, strength)

    def moved(*arguments):
        return np.abs((np.interp(ln_k, *fitted(*arguments)[:2]) - y) / sigma).max()

    assert moved(500, strength) < 0.05
    assert moved(500, strength / 2) > 0.1  # As if the penalty were a plain sum over the bins.


def test_fine_bins_see_the_same_kernel_as_on_a_finer_grid_of_cambs():
    found = []
    for k_boost in (None, 5):
        one = deconvolver(Bins(500, 1e-5, 0.03), sky(), variable="lnk", k_boost=k_boost)
        solution = one.solve(one.likelihood, 1e-3)
        modes = one.about(solution.y).modes
        assert np.abs(modes.jacobian).max(axis=0).min() > 0
        found.append((solution, modes.resolution(1e-3), modes.widths(1e-3, np.log(one.k))))
    (solution, kernels, widths), (reference, finer, finer_widths) = found
    assert solution.chi2 == pytest.approx(reference.chi2, abs=0.05)
    assert (np.abs(kernels - finer).max(axis=1) < 0.02 * finer.max(axis=1)).all()
    np.testing.assert_allclose(widths, finer_widths, rtol=0.01)
    low = kernels[np.searchsorted(one.k, 5e-4), 1 : np.searchsorted(one.k, 1e-3)]
    assert np.abs(np.diff(low, 2)).max() < 0.02 * low.max()
