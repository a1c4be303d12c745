import json
import re
import shutil

import cobaya
import numpy as np
import pytest
from getdist import loadMCSamples
from helpers import SKY, small_input, toy_spectra
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser

from cobaya_pps import load_chain, make_report
from cobaya_pps.chains.reconstruction import LEVELS, reconstruct
from cobaya_pps.likelihoods.base import Measurement
from cobaya_pps.plots.mixing import cusum
from cobaya_pps.plots.power import plot_power
from cobaya_pps.plots.spectra import bin_spectrum
from cobaya_pps.plots.text import for_latex, math_label

ODD_NAME = "_a$b$ 5%"


def run(root, spectrum, likelihood=None, params=None):
    likelihood = {"cobaya_pps.Simulated": {**SKY, "scatter": False}, **(likelihood or {})}
    sampler = {"cobaya_pps.MCMC": {"min_ess": 200, "seed": 2}}
    cobaya.run(small_input(spectrum, None, likelihood, params, sampler=sampler, output=str(root)))
    return root


@pytest.fixture(scope="module")
def spline(tmp_path_factory):
    options = {"n_knots": 4, "k_min": 1e-5, "k_max": 0.03}
    params = {
        "pps_4": {"prior": [3.07, 4], "latex": r"\nonsense{"},
        "twice": {"derived": "lambda pps_2: 2e-9 * pps_2"},
    }
    smooth = {"cobaya_pps.Smoothness": {"strength": 5}}
    root = tmp_path_factory.mktemp("report") / ODD_NAME
    return run(root, {"cobaya_pps.SplinePPS": options}, smooth, params)


@pytest.fixture(scope="module")
def power_law(tmp_path_factory):
    return run(tmp_path_factory.mktemp("report") / "law", {"cobaya_pps.TemplatePPS": None})


@pytest.fixture(scope="module")
def report(spline, power_law):
    return make_report(spline, power_law)


def test_the_numbers_are_getdists(report, spline):
    samples, summary = loadMCSamples(str(spline), no_cache=True), report.summary()
    for name, found in summary["params"].items():
        assert found["mean"] == pytest.approx(samples.mean(name))
        assert found["sd"] == pytest.approx(samples.std(name))
        assert found["quantiles"]["0.16"] == pytest.approx(
            samples.confidence(name, 0.16), abs=0.02 * found["sd"]
        )
    assert summary["min_ess"] >= 200
    assert summary["simulated"] is True
    assert summary["at_bound"] == {"pps_4": ["lower"]}
    assert "Touching a bound: pps_4 (lower)" in report.table()


def test_every_figure_and_table_is_written_once(report, spline):
    names = {path.name.removeprefix(f"{ODD_NAME}.report.") for path in report.files}
    figures = ["power", "index", "spectra", "spectra-2", "mixing", "triangle_pps"]
    assert names >= {f"{name}.{kind}" for name in figures for kind in ("pdf", "png")}
    signatures = {".pdf": b"%PDF", ".png": b"\x89PNG", ".tex": b"\\begin{tabular}", ".json": b"{"}
    for path in report.files:
        assert path.read_bytes().startswith(signatures.get(path.suffix, b""))
    assert json.loads(report.files[-1].read_text()) == report.summary()
    with pytest.raises(FileExistsError, match="--force"):
        make_report(spline)


def test_a_power_law_gives_its_index_everywhere(report, power_law):
    result, chain = report.chains[1].reconstruction, load_chain(power_law)
    share = chain.weights / chain.weights.sum()
    for band in (result.index, result.slope):
        assert np.ptp(band, axis=1).max() < 1e-6
        below = (chain["pps_n_s"] < band[:, :1]) @ share
        np.testing.assert_allclose(below, LEVELS, atol=2 * share.max())  # To the nearest sample.
    np.testing.assert_allclose(result.truth[0], 21e-10 * (result.k / 0.05) ** -0.035)
    assert np.all((result.power[1] < result.truth[0]) & (result.truth[0] < result.power[3]))


def test_the_index_is_equation_six(report):
    result, chain = report.chains[0].reconstruction, report.chains[0].chain
    y = chain[[f"pps_{i}" for i in range(1, 5)]]
    cubic = np.polynomial.polynomial.polyfit(np.log(np.geomspace(1e-5, 0.03, 4)), y.T, 3)
    here, there = np.polynomial.polynomial.polyval(np.log([result.k[50], 0.002]), cubic).T
    index = 1 + (here - there) / np.log(result.k[50] / 0.002)
    expected = np.quantile(index, 0.84, weights=chain.weights, method="inverted_cdf")
    assert result.index[3, 50] == pytest.approx(expected, abs=0.05 * index.std())


def test_scales_beyond_the_horizon_are_prior_dominated(report):
    result = report.chains[0].reconstruction
    assert result.prior_dominated[result.k < 8e-5].all()
    assert not result.prior_dominated[(result.k > 2e-3) & (result.k < 0.02)].any()
    low, high = result.prior_dominated_ranges()[0]
    assert low == pytest.approx(1e-5, rel=0.01)
    assert 8e-5 < high < 2e-3


def test_bins_that_only_their_bounds_constrain_are_prior_dominated(tmp_path):
    bins = {"n_bins": 3, "k_min": 2e-3, "k_max": 0.03, "bounds": [[1, 100], [22.9, 23], [1, 100]]}
    result = reconstruct(load_chain(run(tmp_path / "bins", {"cobaya_pps.BinnedPPS": bins})))
    assert result.prior_dominated[len(result.k) // 2]
    assert not result.prior_dominated[[0, -1]].any()


def test_names_stay_text(report):
    latex = next(path for path in report.files if path.suffix == ".tex").read_text()
    assert r"\_a\$b\$ 5\% (simulated data)" in latex
    assert r"$\mathrm{{\backslash}nonsense\{}$\,$^\dagger$" in latex
    assert r"\times10^{-9}" in latex
    assert for_latex(r"\input{x}") == r"\textbackslash{}input\{x\}"
    figure = plot_power([one.reconstruction for one in report.chains])
    assert r" _a\$b\$ 5%" in [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(
    ("latex", "label"),
    [
        (r"\Omega_\mathrm{b} h^2", r"\Omega_\mathrm{b} h^2"),
        ("$x_1$", "x_1"),
        ("f_{50%}", r"f_{50\%}"),
        (r"5\% of $", r"5\% of \$"),
        ("my_own_name", r"\mathrm{my\_own\_name}"),
        (r"a$\input{y}$", r"\mathrm{a\${\backslash}input\{y\}\$}"),
        (None, r"\mathrm{x\_1}"),
    ],
)
def test_a_label_is_mathematics_only_if_it_is_sound(latex, label):
    assert math_label("x_1", latex) == label


@given(st.text("a1 _$%&#{}^~\\", max_size=8))
def test_any_label_can_be_drawn_and_ends_no_cell_of_a_table(text):
    label = math_label("x", text)
    assert MathTextParser("path").parse(f"${label}$").width >= 0
    assert not re.search(r"(?<!\\)[$%&#]|\\\\", label)


def test_binning_keeps_the_information():
    dl, ell = toy_spectra(), np.arange(2, 901)
    variance = 100.0 + ell
    _, data, error, model = bin_spectrum(Measurement(0, ell, dl[0, 2:] + 5, variance), dl)
    np.testing.assert_allclose(data - model, 5)
    assert np.sum(error**-2.0) == pytest.approx(np.sum(1 / variance))


def test_the_cusum_of_a_step_is_a_triangle():
    path = cusum(np.array([1.0, -1, -1]), np.array([2.0, 1, 1]), mean=0, sd=1)
    np.testing.assert_allclose(path, [0.5, 0.25, 0])


def test_a_missing_or_empty_chain_is_named(power_law, tmp_path):
    with pytest.raises(FileNotFoundError, match="no chain at"):
        make_report(tmp_path / "nothing")
    shutil.copy(f"{power_law}.updated.yaml", tmp_path)
    with pytest.raises(ValueError, match="only 0 samples"):
        make_report(tmp_path / "law")
    with pytest.raises(ValueError, match="`H1` does not vary"):
        make_report(power_law, params=["H1"])
