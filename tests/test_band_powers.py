import gzip

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from cobaya.theory import Theory
from helpers import toy_spectra, write_bands
from scipy import stats
from scipy.optimize import minimize

from cobaya_pps.bridge.boltzmann.provided import as_cls
from cobaya_pps.likelihoods.band_files import read_bands
from cobaya_pps.likelihoods.base import Joint
from cobaya_pps.likelihoods.black_box import BlackBox
from cobaya_pps.likelihoods.experiment import Experiment
from cobaya_pps.likelihoods.marginalised import Marginalised

DL = toy_spectra(400)


def chi2(likelihoods, dl, **params):
    """Through Cobaya, with `dl` as the theory."""

    class Fixed(Theory):
        params = {"unused": 1}  # noqa: RUF012

        def get_Cl(self, ell_factor=False, units="FIRASmuK2"):
            return as_cls(dl, ell_factor, units, 2.7255)

    info = {"theory": {"fixed": Fixed}, "likelihood": likelihoods, "params": params or None}
    model = get_model({k: v for k, v in info.items() if v} | {"debug": 30, "stop_at_error": True})
    return -2 * model.loglikes([], return_derived=False)


def own(dl=DL, params=None, **options):
    return chi2({"cobaya_pps.BandPowers": options}, dl, **(params or {}))[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_bands(tmp_path_factory.mktemp("bands"), DL)


@pytest.fixture(scope="module")
def bands(files):
    """Calibrated by two parameters."""
    tables = {row: files.folder / f"{name}.txt" for row, name in enumerate(("tt", "te", "ee"))}
    found = read_bands(tables, files.options["columns"], None, {}, files.folder / "cov.txt")
    found.powers = {"A": {0: 2, 1: 2, 2: 2}, "P": {1: 1, 2: 2}}
    return found


def gains(*values):
    return dict(zip("AP", values, strict=True))


def test_act_gives_its_published_value(real_act):
    dl = np.pad(
        np.loadtxt(real_act / "ACT_DR6_TTTEEE_test_spec.txt.gz")[:, 1:4].T, ((0, 0), (2, 0))
    )
    found = own(dl, {"A_act": 1.01, "P_act": 0.95}, dataset="act_dr6", path=str(real_act))
    assert found == pytest.approx(695.587041, abs=1e-4)


def test_plik_lite_is_cobayas(real_planck):
    cut = {"dataset_params": {"use_cl": "tt", "bins_for_L_range": "100 1000"}}
    likelihoods = {
        "planck_2018_highl_plik.TTTEEE_lite_native": None,
        "planck_2018_highl_plik.TT_lite_native": cut,
        "whole": {"class": "cobaya_pps.BandPowers", "dataset": "plik_lite"},
        "cut": {
            "class": "cobaya_pps.BandPowers",
            "dataset": "plik_lite",
            "spectra": "tt",
            "lmin": 100,
            "lmax": {"tt": 1000},
        },
    }
    found = chi2(likelihoods, toy_spectra(2508), A_planck=1.002)
    np.testing.assert_allclose(found[2:], found[:2], rtol=1e-9)


def test_edges_and_windows_give_the_dense_formula(files, tmp_path):
    factors = np.repeat(1.01**2 * 0.97 ** np.arange(3), len(files.windows))
    residuals = (DL @ files.windows.T).ravel() / factors - files.data
    expected = residuals @ np.linalg.solve(files.covariance, residuals)
    calibration = {"A": {"tt": 2, "te": 2, "ee": 2}, "P": {"TE": 1, "EE": 2}}
    options = files.options | {"calibration": calibration}
    assert own(params={"A": 1.01, "P": 0.97}, **options) == pytest.approx(expected)
    np.savetxt(tmp_path / "w.txt.gz", np.column_stack([np.arange(401), files.windows.T]))
    options["windows"] = dict.fromkeys(("tt", "te", "ee"), str(tmp_path / "w.txt.gz"))
    options["columns"] = ["skip", "skip", "D_l", "error"]
    assert own(params={"A": 1.01, "P": 0.97}, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "options", "model"),
    [
        ("l,D_l,error\r\n10,1000,50\r\n11,1100,40\r\n\r\n", {}, DL[0, [10, 11]]),
        (
            "10 1000 45 55\n11 1100 -30 50",
            {"columns": ["l", "D_l", "error_low", "error_high"]},
            DL[0, [10, 11]],
        ),
        ("10.5;1000;50\n30;1100;40", {"bins": "points"}, [DL[0, 10:12].mean(), DL[0, 30]]),
        (
            "12 1000 50\n17 1100 40",
            {"bins": "adjacent"},
            [DL[0, 10:15].mean(), DL[0, 15:20].mean()],
        ),
    ],
)
def test_a_plain_table(tmp_path, text, options, model):
    (path := tmp_path / "tt.txt.gz").write_bytes(gzip.compress(text.encode()))
    expected = np.sum((np.subtract(model, [1000, 1100]) / [50, 40]) ** 2)
    assert own(data={"tt": str(path)}, **options) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ({"t": "10 1 1\n20 1 1"}, {}, "l = 11 is missing.*bins: adjacent"),
        ({"t": "10 1 1\n10 1 1"}, {}, "t has l = 10 more than once"),
        ({"t": "11 1 1\n10 1 1"}, {}, "l must ascend, but 11 is followed by 10"),
        ({"t": "10 1 1\n11 1 1", "c": "1 .5\n.5 1"}, {"covariance": "c"}, "not the correlations"),
        ({"t": "10 1 1", "w": "9 .5\n11 .5"}, {"windows": {"tt": "w"}}, "no row for l = 10"),
        ({"t": "10 1 1\n11 1 0"}, {}, "error of band 2 is not positive"),
        ({"t": "1 1 1\n2 1 1"}, {}, "has l = 1; each must be"),
        ({"t": "10 1 1 1"}, {}, "line 1, has 4 values, not 3"),
        ({"t": "9 5 1 1"}, {"columns": ["lmin", "lmax", "D_l", "error"]}, "lmin above its lmax"),
        ({"t": "10 1"}, {"columns": ["l", "D_l"]}, "needs `error`"),
        ({"t": "10 1 1\n11 1 1", "c": "2 3\n3 2"}, {"covariance": "c"}, "definite from row 2"),
        ({"t": "10 1 1\n11 1 1", "c": "1 0\n0.5 1"}, {"covariance": "c"}, "not symmetric"),
        ({"t": "10 1 1\n11 1 1", "c": "1 0"}, {"covariance": "c"}, "1 rows, and there are 2"),
        ({"t": "10 1 1", "w": "9 1\n9 1"}, {"windows": {"tt": "w"}}, "l = 9 more than once"),
        ({"t": "10 1 1"}, {"windows": {"tt": "w"}}, "`windows.tt` names .*w, which is not a file"),
        ({"t": "10 900 300"}, {"calibration": {"A": {"tt": 2}}}, "names `A`, which `params` lacks"),
        ({"t": "10 900 300"}, {"lmin": 11}, "select no data"),
        ({"t": "10 1 1"}, {"dataset": "act_dr6"}, "either `data`, or a `dataset`"),
        ({}, {"dataset": "act_dr6", "data": None}, "CMB_only_bdp.txt is missing.*candl-like"),
    ],
)
def test_bad_input_is_named(tmp_path, texts, options, message):
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(LoggedError, match=message):
        own(**{"path": str(tmp_path), "data": {"tt": "t"}, **options})


def test_derivatives_include_the_calibration(bands):
    rng, values = np.random.default_rng(0), np.array([1.01, 0.97])
    change, rates = rng.normal(0, 1e-6, DL.shape) * DL, rng.normal(0, 1e-6, 2)
    here, up, down = (bands.given(gains(*values + sign * rates)) for sign in (0, 1, -1))
    difference = (up.chi2(DL + change) - down.chi2(DL - change)) / 2
    found = np.sum(here.gradient(DL) * change) + [*here.nuisance_gradient(DL).values()] @ rates
    assert found == pytest.approx(difference, rel=1e-6)
    moved = (down.residuals(DL - change) - up.residuals(DL + change)) / 2
    np.testing.assert_allclose(here.whiten_with(DL, change, gains(*rates)), moved, atol=1e-10)


def test_mocks_have_the_covariance_and_bands_alternate(bands):
    dl = DL
    skies = bands.mocks(dl, np.random.default_rng(0), 2000)
    law = stats.chi2(bands.size).cdf
    assert stats.kstest(skies.chi2(dl), law).pvalue > 1e-3
    assert stats.kstest(skies.given(gains(1.02, 1)).chi2(dl), law).pvalue < 1e-6
    assert len(set(bands.ell % 2)) == 1
    assert np.all(np.abs(np.diff(bands.parities)) == 1)
    for ell in bands.ell[[0, 7]]:
        held_out = bands.chi2(dl) - bands.marginal(np.array([ell])).chi2(dl)
        assert bands.conditionals(dl)[ell] == pytest.approx(held_out)


def test_a_black_box_is_recovered_in_the_directions_given(bands):
    def function(dl, values):
        return float(bands.given(gains(*values)).chi2(dl))

    ell, here = np.arange(401), gains(1.0, 1.0)
    changes = np.array([DL * np.cos(n * ell / 120) for n in range(12)]) * 0.3
    box = BlackBox("it", function, dict.fromkeys(range(3), 400), gains(1e-3, 1e-3)).given(here)
    gaussian = box.gaussian(DL, changes)
    for weights in np.random.default_rng(0).normal(0, 0.01, (5, 14)):
        moved, there = DL + np.tensordot(weights[:12], changes, 1), gains(*1 + weights[12:] / 10)
        expected = bands.given(there).chi2(moved) - bands.chi2(DL)
        size = np.sum(bands.whiten_with(DL, moved - DL, gains(*weights[12:] / 10)) ** 2)
        found = gaussian.given(there).chi2(moved) - gaussian.chi2(DL)
        assert found == pytest.approx(expected, abs=size / 50)
        assert size > 1


@pytest.mark.parametrize("gaussian", [True, False])
def test_profiling_is_a_fit_of_the_further_parameters(bands, gaussian):
    rng, dl, ell = np.random.default_rng(1), DL, np.arange(401)
    data = Joint(
        [bands]
        if gaussian
        else [bands, Experiment.from_option({"preset": "wmap", "lmax": 30}).observe(DL, False, rng)]
    )
    slopes, rates = np.array([DL * ell / 400, 0 * DL]), gains(np.zeros(2), np.array([0, 1.0]))
    root, target = np.array([[20.0, 5], [0, 300]]), np.array([0.5, -1])
    profiled = Marginalised(data, dl, slopes, root, target, gains(1.0, 1.0), rates)

    def total(a):
        given = data.given(gains(1, 1 + a[1] / 100))
        return given.chi2(1.01 * dl + np.tensordot(a / 100, slopes, 1)) + np.sum(
            (root @ a / 100 - target) ** 2
        )

    assert profiled.chi2(1.01 * dl) == pytest.approx(minimize(total, [0, 0]).fun, abs=1e-5)
    change = rng.normal(0, 0.01, (2, *dl.shape)) * dl
    design, signal = (
        np.vstack([root, data.whiten_with(dl, slopes, rates).T]),
        np.pad(data.whiten(dl, change), ((0, 0), (2, 0))),
    )
    left = signal.T - design @ np.linalg.lstsq(design, signal.T)[0]
    white = profiled.whiten(dl, change)
    np.testing.assert_allclose(white @ white.T, left.T @ left, rtol=1e-8)
    for likelihood in (profiled, profiled.simplest()):
        assert likelihood.chi2(dl) == pytest.approx(profiled.chi2(dl), abs=0.02)
        skies = likelihood.mocks(dl, rng, 400)
        spread = np.sum(skies.residuals(np.tile(dl, (400, 1, 1))) ** 2, axis=1)
        assert spread.mean() == pytest.approx(data.size, abs=4 * np.sqrt(2 * data.size / 400))
    assert (profiled.simplest() is profiled) != gaussian
