import numpy as np
import pytest
from helpers import toy_spectra
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cobaya_pps.likelihoods.experiment import PRESETS, Experiment
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.likelihoods.wmap_tt import WmapTT

DL = toy_spectra()
SMALL = Experiment(beam_fwhm=30, noise_t=900, noise_e=100, sky_fraction=0.8, lmax=40)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"spectra": ["tt"]}, 977.8657),
        ({"spectra": ["te"]}, 453.9847),
        ({"spectra": ["te"], "te_off_diagonal": False}, 456.0388),
    ],
)
def test_wmap_gives_the_reference_values(real_wmap, wmap_model_spectra, options, expected):
    # From a separate calculation on the same files, to the four decimals given.
    likelihood = load_wmap1(real_wmap, tt_off_diagonal=False, **options)
    assert likelihood.chi2(wmap_model_spectra) == pytest.approx(expected, abs=1e-3)
    assert likelihood.chi2(wmap_model_spectra[None])[0] == pytest.approx(expected, abs=1e-3)


def plain_tt(files, dl, keep=lambda ell: True):
    """The diagonal and the off-diagonal sums, term by term."""
    terms = {}
    for ell, d, noise, f in files.tt_diag.tolist():
        if keep(ell):
            t = dl[0, int(ell)] + noise
            variance = 2 * t * t / ((2 * ell + 1) * f * f)
            terms[ell] = float(t * np.log((d + noise) / t)), float(t - noise - d), float(variance)
    diagonal = sum((2 * a * a + b * b) / (3 * v) for a, b, v in terms.values())
    off = 0
    for first, second, e, r in files.tt_offdiag.tolist():
        if first in terms and second in terms:
            (a, b, v), (a2, b2, v2) = terms[first], terms[second]
            off += 2 * (2 * a * a2 + b * b2) / 3 * (r / (v * v2) ** 0.5 + e / (v * v2))
    return diagonal, off


def plain_te(files, dl, keep=lambda ell: True):
    u = {}
    for ell, d, _, noise_t, noise_e in files.te_diag.tolist():
        if ell <= 450 and keep(ell):
            tt, te, ee = dl[:, int(ell)].tolist()
            variance = 1.14 * ((tt + noise_t) * (ee + noise_e) + te**2) / ((2 * ell + 1) * 0.85**2)
            u[ell] = (te - d) / variance**0.5
    pairs = files.te_offdiag.tolist()
    return sum(x * x for x in u.values()) + sum(
        2 * u.get(i, 0) * u.get(j, 0) * r for i, j, r in pairs
    )


@pytest.fixture(scope="module")
def full_wmap(mock_wmap):
    return load_wmap1(mock_wmap.folder)


def test_wmap_equals_a_plain_double_sum(mock_wmap, full_wmap):
    diagonal, off = plain_tt(mock_wmap, 1.01 * DL)
    assert abs(off) > 0.1
    expected = diagonal + off + plain_te(mock_wmap, 1.01 * DL)
    assert full_wmap.chi2(1.01 * DL) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("options", "keep"),
    [
        ({"multipoles": "odd", "lmin": 10, "lmax": 600}, lambda x: x % 2 == 1 and 10 <= x <= 600),
        ({"multipoles": [2, 3, 50, 51, 700]}, lambda x: x in (2, 3, 50, 51, 700)),
    ],
)
def test_a_subset_equals_the_sum_over_it(mock_wmap, options, keep):
    expected = sum(plain_tt(mock_wmap, DL, keep)) + plain_te(mock_wmap, DL, keep)
    assert load_wmap1(mock_wmap.folder, **options).chi2(DL) == pytest.approx(expected, rel=1e-12)


def test_the_exact_form_and_replaced_points(mock_wmap):
    options = {"spectra": "tt", "tt_off_diagonal": False, "lmax": 60, "exact_lmax": 20}
    found = load_wmap1(mock_wmap.folder, replace_tt={2: 202, 3: 870}, **options).chi2(DL)
    ratio = np.append([202, 870], mock_wmap.tt_diag[2:19, 1]) / DL[0, 2:21]
    exact = np.sum((2 * np.arange(2, 21) + 1) * (ratio - np.log(ratio) - 1))
    assert found == pytest.approx(exact + plain_tt(mock_wmap, DL, lambda x: 20 < x <= 60)[0])


@pytest.mark.parametrize("factor", [1.1, 3.0])
def test_off_diagonal_terms_never_reward_a_wrong_spectrum(factor):
    # A calibration mode, subtracted too strongly: a wrong amplitude makes the sum negative.
    ell, r = np.arange(2, 901), -(1 - np.eye(899)) / 300
    arrays = ell, DL[0, 2:], np.full(899, 5000.0), np.full(899, 0.8)
    diagonal, coupled = WmapTT(*arrays), WmapTT(*arrays, (0 * r, r))
    u = np.sqrt((2 * ell + 1) * 0.32) * (factor - 1) * DL[0, 2:] / (factor * DL[0, 2:] + 5000)
    assert u @ u + u @ r @ u < 0
    assert (diagonal.chi2(factor * DL) < 1800) == (factor < 2)  # Each guard has its case.
    assert coupled.chi2(factor * DL) == diagonal.chi2(factor * DL)


@pytest.fixture(scope="module", params=["wmap", "temperature", "polarised"])
def likelihood(request, full_wmap):
    if request.param == "wmap":
        return full_wmap
    return PRESETS["wmap"].observe(DL, request.param == "polarised", np.random.default_rng(1))


@given(seed=st.integers(0, 2**32 - 1))
def test_the_gradient_equals_differences(likelihood, seed):
    rng = np.random.default_rng(seed)
    dl, direction = DL * rng.uniform(0.97, 1.03, DL.shape), DL * rng.standard_normal(DL.shape)
    low, high = likelihood.chi2(dl + np.array([-1e-6, 1e-6])[:, None, None] * direction)
    expected = (high - low) / 2e-6
    assert np.sum(likelihood.gradient(dl) * direction) == pytest.approx(
        expected, rel=1e-5, abs=1e-4
    )


def test_a_batch_equals_its_members_and_isolates_invalid_ones(likelihood):
    batch = np.array([DL, 1.02 * DL, -1e3 * DL, np.nan * DL]).reshape(2, 2, 3, -1)
    expected = [[likelihood.chi2(DL), likelihood.chi2(1.02 * DL)], [np.inf, np.inf]]
    np.testing.assert_allclose(likelihood.chi2(batch), expected)
    assert likelihood.chi2(-1e3 * DL) == np.inf
    np.testing.assert_allclose(
        likelihood.gradient(batch[0])[1], likelihood.gradient(1.02 * DL), rtol=1e-8, atol=1e-14
    )


def test_the_curvature_is_half_the_hessian_at_a_perfect_fit(mock_wmap, tmp_path):
    for name in ("tt_offdiag", "te_offdiag"):
        (tmp_path / f"{name}.dat").write_bytes((mock_wmap.folder / f"{name}.dat").read_bytes())
    for row, name in enumerate(("tt_diag", "te_diag")):
        table = getattr(mock_wmap, name).copy()
        table[:, 1] = DL[row, 2 : len(table) + 2]
        np.savetxt(tmp_path / f"{name}.dat", table)
    change = 1e-4 * DL * np.random.default_rng(2).standard_normal(DL.shape)
    skies = [PRESETS["wmap"].observe(DL, polarised) for polarised in (False, True)]
    for likelihood in (load_wmap1(tmp_path), *skies):
        rise = (likelihood.chi2(DL + change) + likelihood.chi2(DL - change)) / 2
        assert np.sum(likelihood.whiten(DL, change) ** 2) == pytest.approx(rise, rel=1e-5)


def test_the_exact_likelihoods_equal_scipys_densities():
    def matrix(spectra, i):
        tt, te, ee = spectra[:, i]
        return np.array([[tt, te], [te, ee]])

    def wishart(sky, dl):
        model, data = dl[:, SMALL.ell] + sky.noise, sky.data + sky.noise
        return sum(
            stats.wishart.logpdf(matrix(data, i), n, matrix(model, i) / n)
            for i, n in enumerate(SMALL.modes)
        )

    def gamma(sky, dl):
        model = dl[0, SMALL.ell] + sky.noise
        return stats.gamma.logpdf(
            sky.data + sky.noise, sky.modes / 2, scale=2 * model / sky.modes
        ).sum()

    other = DL * np.array([[1.3], [0.5], [0.8]])
    for polarised, density in ((True, wishart), (False, gamma)):
        sky = SMALL.observe(DL, polarised, np.random.default_rng(3))
        expected = -2 * (density(sky, other) - density(sky, DL))
        assert sky.chi2(other) - sky.chi2(DL) == pytest.approx(expected, rel=1e-9)


def test_mock_skies_have_the_wishart_moments():
    count = 20_000
    skies = SMALL.observe(DL, True, np.random.default_rng(4), batch=(count,))
    truth = DL[:, SMALL.ell]
    variances = np.array([m.variance for m in SMALL.observe(DL, True).measurements(DL)])
    pulls = (skies.data - truth) / np.sqrt(variances)

    def largest_error(values, expected):
        return np.max(np.abs(values.mean(axis=0) - expected) / values.std(axis=0) * count**0.5)

    assert largest_error(pulls, 0) < 4.5
    assert largest_error(pulls**2, 1) < 4.5
    assert largest_error(pulls**2, SMALL.sky_fraction) > 10  # If the modes went as f, not f^2.
    tt, te, _ = truth + SMALL.noise
    covariance = 2 * tt * te / SMALL.modes / np.sqrt(variances[0] * variances[1])
    assert largest_error(pulls[:, 0] * pulls[:, 1], covariance) < 4.5


def test_the_wmap_preset_has_wmaps_noise():
    ell = PRESETS["wmap"].ell
    expected = 0.058 * np.exp(4.8e-6 * ell * (ell + 1)) * ell * (ell + 1) / (2 * np.pi)
    np.testing.assert_allclose(PRESETS["wmap"].noise, np.outer([1, 0, 2], expected), rtol=5e-3)
