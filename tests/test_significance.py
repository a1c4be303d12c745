"""Mocks, null tests and the scan."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import deconvolution_input, toy_spectra
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from cobaya_pps import deconvolve
from cobaya_pps.analysis.mocks import Mocks
from cobaya_pps.analysis.null import Null
from cobaya_pps.analysis.scan import WindowScan
from cobaya_pps.analysis.significance import Tests as NullTests
from cobaya_pps.analysis.significance import p_value
from cobaya_pps.analysis.windows import ScanOptions, Windows
from cobaya_pps.inference.batch import BatchFit
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.likelihoods.wmap_te import WmapTE
from cobaya_pps.likelihoods.wmap_tt import WmapTT
from cobaya_pps.workflows.deconvolution import Analysis
from cobaya_pps.workflows.deconvolution_options import Options

DL, ELL = toy_spectra(30), np.arange(2, 31)
SMALL = Experiment(beam_fwhm=30, noise_t=900, noise_e=100, sky_fraction=0.8, lmax=30)
COUPLING = 0.2 * (np.eye(29, k=2) + np.eye(29, k=-2))
LIKELIHOODS = {
    "temperature": SMALL.observe(DL, False),
    "polarised": SMALL.observe(DL, True),
    "wmap": WmapTT(ELL, DL[0, 2:], np.full(29, 50.0), np.full(29, 0.85)),
    "wmap, coupled": WmapTT(
        ELL, DL[0, 2:], np.full(29, 50.0), np.full(29, 0.85), (1e3 * COUPLING, COUPLING)
    ),
    "te, coupled": WmapTE(ELL, DL[1, 2:], np.full(29, 50.0), np.full(29, 1.0), COUPLING),
}
COUNT = 20_000


def departures(skies):
    """Data less model, laid out like `DL`."""
    result = np.zeros((COUNT, *DL.shape))
    for one in skies.measurements(DL):
        result[:, one.spectrum, one.ell] = one.data - DL[one.spectrum, one.ell]
    return result


def largest_pull(values):
    """Of the means and covariances from 0 and 1, in Monte Carlo errors."""
    errors = np.sqrt((values**2).T @ values**2 / COUNT**2)
    pulls = (values.T @ values / COUNT - np.eye(values.shape[1])) / errors
    return max(np.abs(pulls).max(), np.abs(values.mean(axis=0)).max() * np.sqrt(COUNT))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_mocks_scatter_as_their_likelihood_says(name):
    likelihood = LIKELIHOODS[name]
    skies = likelihood.mocks(DL, np.random.default_rng(0), COUNT)
    assert np.isfinite(skies.chi2(np.tile(DL, (COUNT, 1, 1)))).all()
    assert largest_pull(likelihood.whiten(DL, departures(skies))) < 5
    assert np.abs(stats.skew(skies.residuals(DL))).max() < 0.4
    if name == "wmap":
        modes = 5 * 0.85**2
        ratio = (skies.data[:, 0] + 50) / (DL[0, 2] + 50)
        assert stats.kstest(modes * ratio, stats.chi2(modes).cdf).pvalue > 0.01
        assert stats.skew(ratio) > 1
        assert largest_pull(LIKELIHOODS["wmap, coupled"].whiten(DL, departures(skies))) > 10


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_residuals_are_data_less_model_to_first_order(name):
    change = 1e-4 * DL * np.random.default_rng(1).standard_normal(DL.shape)
    likelihood = LIKELIHOODS[name].replaced(DL + change)
    expected = likelihood.whiten(DL, change)
    np.testing.assert_allclose(likelihood.residuals(DL), expected, atol=1e-6)


def test_wmaps_te_mocks_follow_its_tt_mocks_as_on_a_real_sky(mock_wmap):
    wmap = load_wmap1(mock_wmap.folder, lmax=30, tt_off_diagonal=False, te_off_diagonal=False)
    skies = wmap.mocks(DL, np.random.default_rng(2), COUNT)
    tt, te = (one.data[:, 0] for one in skies.measurements(DL))
    _, _, noise, fraction = mock_wmap.tt_diag[0]
    covariance = 2 * (DL[0, 2] + noise) * DL[1, 2] / (5 * fraction**2)
    product = (tt - DL[0, 2]) * (te - DL[1, 2])
    assert abs(product.mean() - covariance) < 4 * stats.sem(product) < covariance / 2
    assert largest_pull(wmap.parts[1].whiten(DL, departures(skies))) < 5


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(-1, 6))
def test_a_p_value_counts_the_data_and_every_tie(mocks, observed):
    expected = (1 + sum(mock >= observed for mock in mocks)) / (1 + len(mocks))
    assert p_value(observed, np.array(mocks)) == expected


@pytest.fixture(scope="module")
def analysis():
    return Analysis(Options(deconvolution_input(ranges=[[1e-3, 3e-3]]), {}), {})


def test_the_global_p_of_featureless_skies_is_uniform(analysis, monkeypatch):
    null, data = analysis.nulls[0], analysis.likelihood
    scan = WindowScan(
        Windows(analysis.deconvolver, analysis.reach, ScanOptions()), null, Mocks(1000, (1,))
    )

    def sizes(dl, mocks):
        batches = list(mocks.run(scan, data, dl, ""))
        assert all(converged.all() for _, converged in batches)
        return np.abs(np.concatenate([values for values, _ in batches]))

    shared = sizes(null.dl, Mocks(10_000, (2,)))
    # The skies' amplitude and tilt are not those of the mocks, as the truth never is.
    truth = null.spectra(null.params + np.array([0.06, 0.06, 0]))
    skies = sizes(truth, Mocks(1000, (3,)))
    p = p_value(skies.max(axis=1), shared.max(axis=1))
    assert 30 <= np.sum(p < 0.05) <= 72
    assert stats.kstest(p, "uniform").pvalue > 0.01
    # It would fail with the local p, or with a null that is not fitted again.
    assert np.mean(p_value(skies.max(axis=1), shared[:, 0]) < 0.05) > 0.5
    monkeypatch.setattr(null, "refit", lambda _, n, released: (null.params, np.ones(n, bool)))
    assert (
        np.mean(p_value(sizes(truth, Mocks(250, (3,))).max(axis=1), shared.max(axis=1)) < 0.05)
        > 0.15
    )


def test_a_ranges_confidence_is_uniform_on_featureless_skies(analysis):
    deconvolver, rng, found = analysis.deconvolver, np.random.default_rng(5), []
    template = analysis.nulls[0].template
    kernel = analysis.setting.run.kernel(template.basis)
    skies = analysis.likelihood.mocks(analysis.nulls[0].dl, rng, 120)
    for i in range(120):
        sky = skies.select(i)
        tests = NullTests(deconvolver, deconvolver.solve(sky, 0.05), analysis.stretches, None)
        result = tests.of_null(Null("", template, kernel, sky), None, Mocks(50, (i,)))
        found.append(result.ranges[0].confidence)
    assert stats.kstest(found, "uniform").pvalue > 0.01
    assert stats.kstest(np.square(found), "uniform").pvalue < 0.01


BUMP = {"amplitude": 0.8, "k": 0.012, "width": 0.12}


@pytest.fixture(scope="module")
def bumpy():
    info = deconvolution_input(
        {"quantity": "P", "n_bins": 200},
        {"strength": 2e-5},
        {"spectrum": {"bump": BUMP}},
        mocks=500,
        ranges=[[0.01, 0.014]],
        inject=[{"bump": BUMP}, {"bump": BUMP | {"amplitude": 0.13}}, {}],
    )
    return info, deconvolve(info)


def test_a_strong_bump_is_found_at_its_place_and_alone(bumpy):
    result = bumpy[1]
    first, *others = result.nulls[0].scan.candidates
    assert result.global_p == first.local_p == 1 / 501
    assert first.k_min < 0.012 < first.k_max < 2.5 * first.k_min
    assert first.sigma > 6
    assert 0.2 < first.amplitude < 0.8
    assert all(one.local_p <= one.global_p > 0.01 for one in others)
    assert result.nulls[0].ranges[0].confidence == 500 / 501


def test_the_global_p_does_not_depend_on_the_strength_shown(bumpy):
    info, result = bumpy
    other = deconvolve(info, strength=10, inject=[])
    assert other.dof < 0.3 * result.dof
    assert other.nulls[0].scan.candidates == result.nulls[0].scan.candidates


def test_the_distance_is_the_papers_integral(bumpy):
    result, null = bumpy[1], bumpy[1].nulls[0]

    def squared(k):
        law = null.params["amplitude"] * (k / 0.05) ** (null.params["n_s"] - 1)
        return 1e18 * (np.interp(np.log(k), np.log(result.k), result.power) - law) ** 2

    expected = quad(squared, 0.01, 0.014, points=result.k[(result.k > 0.01) & (result.k < 0.014)])[
        0
    ]
    assert 1e18 * null.ranges[0].distance == pytest.approx(expected, rel=1e-3)


def test_mocks_have_type_ii_scatter_and_not_type_i(bumpy):
    result, null = bumpy[1], bumpy[1].nulls[0]
    measured = (result.k > 3e-3) & (result.k < 0.025)
    bias, scatter = (values[measured] for values in result.mock_checks(null))
    assert np.abs(bias).max() < 4 / np.sqrt(500)
    assert np.abs(scatter - 1).max() < 4 / np.sqrt(2 * 500)
    assert np.median((null.mocks.scatter / null.sigma_I)[measured]) < 1 - 3 / np.sqrt(2 * 500)


def test_injections_come_back_smoothed_and_are_detected_by_their_size(bumpy):
    result = bumpy[1]
    strong, weak, absent = result.injections
    peak = np.searchsorted(result.k, 0.012)
    error = strong.mocks.scatter[peak] / np.sqrt(500)
    assert strong.noiseless[peak] < strong.power[peak] - 8 * error
    assert abs(strong.mocks.mean - strong.noiseless)[peak] < 4 * error
    assert strong.detection_rate == 1
    assert 0.15 < weak.detection_rate < 0.85
    assert abs(absent.detection_rate - 0.05) < 3 * np.sqrt(2 * 0.05 * 0.95 / 500)


@pytest.mark.parametrize(("quantity", "strength"), [("P", 1e-4), ("lnP", 0.05)])
def test_the_smoothing_bias_is_what_a_noiseless_sky_shows(quantity, strength):
    bins, weak = (
        {"quantity": quantity, "n_bins": 450, "k_min": 1e-5, "k_max": 0.35},
        BUMP | {"amplitude": 0.05},
    )
    info = deconvolution_input(bins, {"strength": strength}, {"scatter": False})
    result = deconvolve(info, mocks=0, inject=[{"bump": weak}])
    (one,), seen = result.injections, result.constrained
    shown, bias = (one.noiseless - one.power)[seen], result.smoothing_bias(one.power)[seen]
    assert bias.min() < -0.005 * 21e-10
    assert np.abs(shown - bias).max() < 0.05 * np.abs(bias).max()


def test_a_seed_gives_the_same_mocks_on_any_number_of_cores(monkeypatch):
    info = deconvolution_input(mocks=300)
    found = [deconvolve(info).nulls[0], deconvolve(info, seed=1).nulls[0]]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (many, reseeded), one = found, deconvolve(info).nulls[0]
    np.testing.assert_array_equal(one.mocks.chi2, many.mocks.chi2)
    np.testing.assert_array_equal(one.scan.maxima, many.scan.maxima)
    assert len({*one.mocks.chi2, *reseeded.mocks.chi2}) == 600


def test_mocks_that_do_not_converge_are_left_out_or_stop_the_run(analysis, monkeypatch):
    deconvolver, fit = analysis.deconvolver, BatchFit.__call__
    tests = NullTests(deconvolver, deconvolver.solve(analysis.likelihood, 0.05), [], None)

    def spoil(count):
        def spoilt(self, skies, strengths, **options):
            fits = fit(self, skies, strengths, **options)
            bad = np.arange(len(strengths)) >= 125 - count
            return replace(fits, y=fits.y + 100 * bad[:, None], converged=~bad)

        monkeypatch.setattr(BatchFit, "__call__", spoilt)
        return tests.of_null(analysis.nulls[0], None, Mocks(250, (0,)))

    result = spoil(1)
    assert (result.mocks.failed, result.mocks.count) == (2, 248)
    assert np.median(result.mocks.mean / result.power) == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="4 of the 250 mocks of `power law` did not converge"):
        spoil(2)
