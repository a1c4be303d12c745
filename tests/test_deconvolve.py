"""`deconvolve`, `overlay` and `simulate` as users call them."""

import json
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np
import pytest
from cobaya.log import LoggedError
from cobaya.yaml import yaml_dump, yaml_load
from helpers import INPUTS, deconvolution_input, fast_cl, small_input, stock_camb
from scipy import sparse, stats

import cobaya_pps
from cobaya_pps import deconvolve, load_deconvolution, simulate, write_deconvolution
from cobaya_pps.analysis import storage
from cobaya_pps.arrays import dense
from cobaya_pps.commands import main
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.models import inputs
from cobaya_pps.plots import estimates

ODD_NAME = r"_50% $\oops{$"
EVERYTHING = {
    "mocks": 40,
    "nulls": [{"n_s": 0.965, "name": ODD_NAME}, {"cutoff": {"k": [2e-4, 6e-4], "steepness": 3}}],
    "ranges": [[2e-4, 1e-3]],
    "inject": [{"step": {"amplitude": 0.3, "k": 0.01, "width": 0.1}, "name": ODD_NAME}],
    "variants": {
        ODD_NAME: {"replace_by_model": {"lmax": 400}},
        "quadrupole": {"replace_tt": {2: 5000}},
        "thicker": {"cosmology": {"tau": 0.16}},
    },
}


def assert_same(found, expected):
    assert type(found) is type(expected) or isinstance(expected, np.float64)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray) or sparse.issparse(expected):
        np.testing.assert_array_equal(dense(found), dense(expected), strict=True)
    else:
        assert found == expected


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    root = tmp_path_factory.mktemp("deconvolve") / "run"
    return root, deconvolve(deconvolution_input(**EVERYTHING), output=root)


def test_it_writes_every_figure_and_a_table(written):
    root, result = written
    names = "power spectra resolution correlation scan null-1 null-2 injections variants overlay"
    expected = {f"{name}.{kind}" for name in names.split() for kind in ("pdf", "png")}
    found = {path.name.removeprefix("run.deconvolve.") for path in root.parent.glob("*deconvolve*")}
    assert found == expected | {"npz", "txt", "json"}
    table = np.loadtxt(f"{root}.deconvolve.txt")
    columns = [result.k, result.power, result.sigma_I, result.sigma_II, result.resolution_width]
    np.testing.assert_allclose(table.T, [*columns, result.unconstrained, result.negative], 1e-6)
    assert json.loads(Path(f"{root}.deconvolve.json").read_text()) == result.summary()
    assert result.unconstrained[0]
    assert not result.unconstrained[(result.k > 1e-3) & (result.k < 0.025)].any()
    legend = estimates.plot_estimate(result).legends[0]
    assert r" _50% \$\oops{\$" in [text.get_text() for text in legend.texts]


def test_the_file_loads_back_as_the_same_result_and_its_inputs_repeat_it(written):
    root, result = written
    loaded = load_deconvolution(root)
    assert_same(loaded, result)
    np.testing.assert_allclose(np.diag(loaded.covariance_I), result.sigma_I**2, rtol=1e-8)
    np.testing.assert_allclose(np.diag(loaded.covariance_II), result.sigma_II**2, rtol=1e-8)
    assert np.trace(loaded.resolution) == pytest.approx(result.dof)
    np.testing.assert_allclose(loaded.smoothing_bias(2e-9 * loaded.k**-0.1), 0, atol=1e-15)
    again = deconvolve(yaml_load(loaded.inputs), variants={}, inject=[])
    assert again.summary()["ranges"] == result.summary()["ranges"]


def test_a_file_of_format_1_opens_whole(tmp_path):
    # Simulated data. Never write this file again: a new format gets a file of its own.
    result = load_deconvolution(Path(__file__).parent / "stored" / "format1.deconvolve.npz")
    np.testing.assert_allclose(np.diag(result.covariance_I), result.sigma_I**2, rtol=1e-8)
    assert (len(result.k), result.nulls[0].mocks.count, result.simulated) == (12, 20, True)
    assert (result.variants[0].name, result.injections[0].name) == ("quadrupole", "step")
    assert result.summary()["ranges"][0]["k_max"] == 0.003
    assert (result.feature_width, result.warnings) == (None, [])
    assert result.summary()["pte"] == pytest.approx(
        stats.chi2.sf(result.chi2, result.n_data - result.dof)
    )
    write_deconvolution(result, tmp_path / "again")
    assert load_deconvolution(tmp_path / "again").summary() == result.summary()


def test_other_files_are_refused_by_name(written, tmp_path, monkeypatch):
    whole, path = Path(f"{written[0]}.deconvolve.npz").read_bytes(), tmp_path / "other.npz"
    for content in (b"", b"k P\n1 2\n", whole[:5000]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"other\.npz is damaged, or is not a deconvolution"):
            load_deconvolution(path)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 99)
        storage.save_deconvolution(written[1], path)
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        load_deconvolution(path)


def test_variants_change_what_they_say(written):
    result = written[1]
    model, quadrupole, thicker = result.variants
    assert model.chi2 < 1e-3
    np.testing.assert_allclose(model.power, result.nulls[0].power, rtol=0.01)
    high = result.k > 0.008
    assert quadrupole.power[0] > 2 * result.power[0]
    np.testing.assert_allclose(quadrupole.power[high], result.power[high], rtol=0.01)
    np.testing.assert_allclose(thicker.power[high] / result.power[high], np.exp(0.2), rtol=0.02)
    assert (thicker.cosmology["tau"], result.cosmology["tau"]) == (0.16, 0.06)


@pytest.mark.parametrize("theory", [fast_cl, stock_camb])
def test_it_finds_what_fit_finds_for_the_same_file(theory):
    spline = {"n_knots": 8, "k_max": 0.04, "scale_by_tau": True, "fiducial": {"n_s": 0.9}}
    spline |= {"extrapolate": "power_law", "bounds": [15, 100]}
    info = deconvolution_input(mocks=0)
    info["theory"] = {
        "cobaya_pps.SplinePPS": spline,
        **theory({"lSampleBoost": 2}),
    }
    best, result = cobaya_pps.fit(info), deconvolve(info)
    y = np.array([best.params[f"pps_{i}"] for i in range(1, 9)])
    expected = 1e-10 * np.exp(y + 2 * 0.06) * (result.k / 0.05) ** -0.1
    assert np.abs((result.power - expected) / result.sigma_II).max() < 0.02
    # Stock CAMB interpolates in l in its own way, which is worth 0.1.
    assert result.chi2 == pytest.approx(best.chi2, abs=1e-3 if theory is fast_cl else 0.15)
    assert best.at_bound
    assert "rests on its `bounds`" in result.notes[0]


def test_a_sampled_parameter_can_be_held_at_its_best_fit_and_the_result_says_so():
    info = deconvolution_input(sky={"scatter": False}, mocks=0, fit_cosmology=False)
    info["params"]["ombh2"] = {"prior": [0.02, 0.03], "ref": 0.0235}
    result = deconvolve(info)
    assert result.cosmology["ombh2"] == pytest.approx(0.0224, rel=0.005)
    assert "Held at the best fit with a power law: ombh2" in result.notes[0]
    given = deconvolve(info, cosmology={"ombh2": 0.025})
    assert (given.cosmology["ombh2"], given.notes) == (0.025, [])


def test_the_command_replaces_results_only_when_told(written, tmp_path, capfd):
    (path := tmp_path / "model.yaml").write_text(yaml_dump(deconvolution_input(mocks=1000)))
    line = ["deconvolve", str(path), "-n", "0", "--strength", "2", "-o", str(tmp_path / "run")]
    (stale := tmp_path / "run.deconvolve.scan.png").write_text("mine")
    assert main(line) == 1
    assert "run.deconvolve.scan.png exists already" in capfd.readouterr().err
    assert sorted(tmp_path.iterdir()) == [path, stale]
    assert main([*line, "--force", "--json"]) == 0
    summary = json.loads(capfd.readouterr().out)
    assert (summary["strength"], summary["global_p"], len(summary["sigma_II"])) == (2, None, 60)
    assert not stale.exists()
    overlay = ["overlay", str(tmp_path / "run.deconvolve.npz"), str(written[0])]
    assert (main(overlay), main(overlay)) == (0, 1)
    assert (tmp_path / "run.overlay.png").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("info", "message"),
    [
        (deconvolution_input(mock=10), "no entry `mock`. Did you mean `mocks`"),
        (deconvolution_input(mocks=10**7), "`mocks` must be a whole number from 0 to 1000000"),
        (deconvolution_input(mocks=3), "0 or at least 20"),
        (deconvolution_input(strength=1), "belongs under `cobaya_pps.Smoothness`"),
        (deconvolution_input(ranges=[[2, 30]]), r"\[2, 30\], outside the spectrum's k"),
        (deconvolution_input(ranges=[[0.01, 0.001]]), "low below high"),
        (deconvolution_input(nulls=[{"ns": 1}]), "Did you mean `n_s`"),
        (deconvolution_input(nulls=[{}] * 13), "the limit is 12"),
        (deconvolution_input(inject=[{"running": [0, 1]}]), "`running` cannot be a range"),
        (deconvolution_input(variants={"a": None}), "`variants.a` changes nothing"),
        (deconvolution_input(variants={"a": {"replace_tt": {500: 1}}}), "no TT at l = 500"),
        (deconvolution_input(variants={"a": {"replace_tt": {2: -1e4}}}), "`variants.a`.*zero like"),
        (deconvolution_input(cosmology={"omega_b": 0.02}), "`cosmology` has no entry `omega_b`"),
        (deconvolution_input(scan={"k_min": 1}), "nothing to scan"),
        (deconvolution_input({"nbins": 9}), "Did you mean `n_bins`"),
        (deconvolution_input({"n_bins": 5001}), "from 2 to 5000"),
        (deconvolution_input({"n_bins": 2}), "at least 3 knots or bins"),
        (deconvolution_input({"k_min": 1, "k_max": 2}), "cannot fix even the smoothest"),
        (deconvolution_input({"n_bins": 450}, {"strength": 0}), "Give a positive strength"),
        (deconvolution_input(None, {"strength": "auto!"}), "must be a number or one of capped"),
        (small_input({"cobaya_pps.TemplatePPS": None}), "A template has no nodes"),
        (small_input(params={"pps_2": 3}), "sets or uses `pps_2`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause_and_writes_nothing(info, message, tmp_path):
    with pytest.raises((ValueError, LoggedError), match=message):
        deconvolve(info, output=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_simulated_skies_read_back_through_wmap1(mock_wmap, tmp_path):
    template = {"amplitude": 22, "n_s": 1, "log_oscillation": {"amplitude": 0.2, "frequency": 3}}
    spectrum = {"cobaya_pps.TemplatePPS": template}
    info = small_input(spectrum, likelihood={"cobaya_pps.WMAP1": {"path": str(mock_wmap.folder)}})
    result = simulate(info, output=tmp_path / "a", mocks=40, seed=3)
    np.testing.assert_allclose(result.power, 22e-10 * (1 + 0.2 * np.cos(3 * np.log(result.k))))
    last = {"cobaya_pps.WMAP1": {"path": str(result.folders[-1])}}
    best = cobaya_pps.fit(
        small_input({"cobaya_pps.TemplatePPS": template | {"n_s": [0.9, 1.1]}}, likelihood=last)
    )
    assert abs(best.chi2 - 1348) < 4 * np.sqrt(2 * 1348)
    assert abs(best.params["pps_n_s"] - 1) < 4 * best.sd["pps_n_s"]
    assert best.simulated
    for name in ("tt_offdiag", "te_offdiag"):
        np.testing.assert_allclose(
            np.loadtxt(result.folders[-1] / f"{name}.dat"), getattr(mock_wmap, name)
        )
    skies = [load_wmap1(x, tt_off_diagonal=False, te_off_diagonal=False) for x in result.folders]
    right, wrong = (np.mean([sky.chi2(x * result.dl) for sky in skies]) for x in (1, 0.95))
    assert abs(right - 1348) < 4 * np.sqrt(2 * 1348 / 40) < wrong - 1348
    with pytest.raises(FileExistsError, match=r"a\.simulate"):
        simulate(info, output=tmp_path / "a")


def test_the_simulate_command_draws_a_simulated_experiment(tmp_path, capfd):
    info = {**deconvolution_input(), "simulate": {"spectrum": {"n_s": 0.9}}}
    (path := tmp_path / "model.yaml").write_text(yaml_dump(info))
    assert main(["simulate", str(path), "-o", str(tmp_path / "a"), "-n", "2", "--json"]) == 0
    summary = json.loads(capfd.readouterr().out)
    one = simulate(path, output=tmp_path / "b")
    first, second = (Path(x, "tt_diag.dat").read_text() for x in summary["folders"])
    assert first == (one.folders[0] / "tt_diag.dat").read_text() != second
    assert np.polyfit(np.log(one.k), np.log(summary["power"]), 1)[0] == pytest.approx(-0.1)
    assert abs(load_wmap1(one.folders[0]).chi2(one.dl) - 1348) < 4 * np.sqrt(2 * 1348)


def test_the_quickstart_finds_its_bump():
    result = deconvolve(INPUTS / "quickstart_deconvolution.yaml", mocks=100, inject=[])
    strongest = result.nulls[0].scan.candidates[0]
    assert result.global_p < 0.01
    assert strongest.k_min < 0.01 < strongest.k_max
    assert (
        np.mean((np.abs(result.power - result.truth) < 2 * result.sigma_I)[result.constrained])
        > 0.8
    )


@pytest.mark.usefixtures("real_wmap")
def test_the_papers_file_gives_the_papers_results():
    info = inputs.load(INPUTS / "wmap1_deconvolution.yaml")
    result = deconvolve(info)
    summary = result.summary()
    assert summary["chi2"] == pytest.approx(899, abs=0.1)
    assert summary["dof"] == pytest.approx(52, abs=2)
    cutoff = {
        one["null_ns"]: one["confidence"] for one in summary["ranges"] if one["k_min"] == 1e-4
    }
    assert cutoff == pytest.approx({1: 0.795, 0.97: 0.92}, abs=0.04)
    assert [null["failed"] for null in summary["nulls"]] == [0, 0]
    assert summary["negative"]
    # Figures 6 to 8: the quadrupole makes the cut-off, and l = 26 to 56 the bump.
    depth = [[one.n_sigma_II for one in x.departures] for x in (result, *result.variants)]
    assert depth[0][0] < min(depth[5][0], depth[6][0]) < -1 < depth[1][0]
    assert abs(depth[4][2]) < 1 < 2 < depth[0][2]
    info["likelihood"]["cobaya_pps.WMAP1"]["spectra"] = ["te"]
    with pytest.raises(ValueError, match="Add `tt` to `spectra`"):
        deconvolve(info)
