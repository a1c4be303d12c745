"""The commands and the shipped input files, as users run them."""

import json
import re
from pathlib import Path

import camb
import cobaya
import numpy as np
import pytest
from cobaya.bib import get_bib_info
from cobaya.doc import doc_script
from cobaya.yaml import yaml_dump_file, yaml_load
from helpers import INPUTS, command, small_input

import cobaya_pps
from cobaya_pps import load_chain
from cobaya_pps.likelihoods.wmap import load_wmap1
from cobaya_pps.models import inputs

COMPONENTS = [
    "SplinePPS",
    "BinnedPPS",
    "TemplatePPS",
    "FastCl",
    "WMAP1",
    "Simulated",
    "Smoothness",
    "MCMC",
    "HMC",
]


def summary(*args, cwd):
    return json.loads(command("cobaya-pps", *args, "--json", cwd=cwd).stdout)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    command("cobaya-pps", "init", cwd=folder)
    return folder


def test_init_copies_every_example_and_overwrites_no_edit(tmp_path):
    copied = summary("init", "here", cwd=tmp_path)["files"]
    assert {Path(name).relative_to("here") for name in copied} == {
        path.relative_to(INPUTS) for path in INPUTS.rglob("*.yaml")
    }
    edited = tmp_path / "here/quickstart.yaml"
    edited.write_text("mine")
    assert (
        "quickstart.yaml exists"
        in command("cobaya-pps", "init", "here", cwd=tmp_path, status=1).stderr
    )
    assert edited.read_text() == "mine"
    command("cobaya-pps", "init", "here", "--force", cwd=tmp_path)
    assert edited.read_text() == (INPUTS / "quickstart.yaml").read_text()


@pytest.mark.usefixtures("real_wmap")
def test_the_five_knot_reconstruction_of_wmap(folder):
    # From a separate calculation of this posterior: mean and standard deviation.
    reference = {
        "ombh2": (0.0230, 0.0016),
        "omegamh2": (0.1485, 0.0179),
        "H0": (68.7, 5.2),
        "tau": (0.162, 0.068),
        "pps_1": (26.8, 12.0),
        "pps_2": (26.2, 5.5),
        "pps_3": (26.7, 1.7),
        "pps_4": (26.6, 3.1),
        "pps_5": (24.3, 5.9),
    }
    info = inputs.load(folder / "wmap1_spline5.yaml")
    info["sampler"]["cobaya_pps.MCMC"] |= {"seed": 0, "min_ess": 600}
    yaml_dump_file(str(folder / "seeded.yaml"), info)
    command("cobaya-run", "seeded.yaml", cwd=folder)
    report = summary("report", "seeded.yaml", cwd=folder)
    assert report["min_ess"] >= 600
    assert report["simulated"] is False
    for name, (mean, sd) in reference.items():
        assert report["params"][name]["mean"] == pytest.approx(mean, abs=0.2 * sd)
        assert report["params"][name]["sd"] == pytest.approx(sd, rel=0.15)
    assert (folder / "chains/wmap1_spline5.report.triangle.pdf").is_file()
    assert summary("fit", "seeded.yaml", cwd=folder)["chi2"] == pytest.approx(1430.2, abs=0.2)
    check = summary("verify", "chains/wmap1_spline5", "-n", 24, cwd=folder)
    assert check["delta_chi2_sd"] < 0.15
    assert check["derived_error"]["H0"] < 0.02
    info["sampler"], info["output"] = {"cobaya_pps.HMC": {"seed": 0, "min_ess": 600}}, "chains/hmc"
    yaml_dump_file(str(folder / "hmc.yaml"), info)
    command("cobaya-run", "hmc.yaml", cwd=folder)
    chain = load_chain(folder / "chains/hmc")
    for name, ess in chain.effective_samples().items():
        theirs, ours = report["params"][name], chain[name]
        error = theirs["sd"] * np.sqrt(1 / ess + 1 / theirs["ess"])
        assert ours.mean() == pytest.approx(theirs["mean"], abs=4 * error), name
        assert ours.std() == pytest.approx(theirs["sd"], abs=4 * error), name
    # Table 1 of Sealfon et al. The flat model's own CAMB runs would double this test.
    (free,) = summary("compare", "wmap1_spline5_free.yaml", cwd=folder)["models"]
    assert (free["aic"], free["bic"]) == pytest.approx((1448, 1494), abs=2)


@pytest.fixture(scope="module")
def flat_chi2(real_wmap):
    """Of CAMB's own scale-invariant spectrum, without the examples' shortcuts."""
    cosmology = {"ombh2": 0.0238, "omch2": 0.125, "thetastar": 0.010492, "tau": -np.log(0.695) / 2}
    settings = {
        "mnu": 0,
        "YHe": 0.24,
        "lmax": 1200,
        "lens_potential_accuracy": 0,
        "lSampleBoost": 4,
    }
    results = camb.get_results(camb.set_params(As=27.3e-10, ns=1, **cosmology, **settings))
    dl = results.get_unlensed_scalar_cls(900, "muK")[:, [0, 3, 1]].T
    return load_wmap1(real_wmap, tt_off_diagonal=False).chi2(dl)


CHAINS = [
    path
    for path in sorted(INPUTS.glob("wmap1_*.yaml"))
    if not re.search("_deconvolution|_binned$", path.stem)
]


@pytest.mark.parametrize("path", CHAINS, ids=lambda path: path.stem)
def test_each_wmap_file_gives_cambs_chi2_for_a_flat_spectrum(path, flat_chi2):
    model = inputs.build_model(inputs.without_emulator(inputs.load(path)), quiet=True)
    point = {
        "ombh2": 0.0238,
        "omegamh2": 0.1488,
        "theta": 1.0492,
        "Z": 0.695,
        "pps_n_s": 1,
        "pps_running": 0,
        "pps_wiggle": 8,
    }
    flat = np.log(27.3) if "binned" in path.name else 27.3
    found = model.logposterior([point.get(name, flat) for name in model.prior.params], as_dict=True)
    assert {"ombh2", "omegamh2", "H0", "tau"} <= {*model.prior.params, *found["derived"]}
    assert found["derived"]["chi2__CMB"] == pytest.approx(flat_chi2, abs=0.15)


@pytest.mark.usefixtures("real_wmap")
def test_the_500_bins_of_wmap_are_close_to_their_deconvolution(tmp_path):
    info = inputs.load(INPUTS / "wmap1_binned.yaml")
    info["sampler"]["cobaya_pps.HMC"] |= {"seed": 0, "min_ess": 200, "max_rhat": 1.2}
    cobaya.run(info, output=str(tmp_path / "run"))
    chain, gaussian = load_chain(tmp_path / "run"), cobaya_pps.deconvolve(info, mocks=0)
    y, sigma = chain[chain.sampled], gaussian.sigma_I / gaussian.power
    assert np.abs((y.mean(axis=0) - np.log(gaussian.power / 1e-10)) / sigma).max() < 5 / 200**0.5
    assert np.median(y.std(axis=0) / sigma) == pytest.approx(1, abs=0.1)


def test_the_quickstart_recovers_its_bump():
    # At the true cosmology, which spares the emulator's training.
    info = inputs.load(INPUTS / "quickstart.yaml")
    truth = info["likelihood"]["cobaya_pps.Simulated"]["cosmology"]
    info["params"] = {name: truth[name] for name in ("ombh2", "omch2", "H0", "tau")}
    best = cobaya_pps.fit(info)
    k = np.geomspace(3e-4, 0.1, 11)
    smooth = np.log(23 * (k / 0.05) ** -0.03)
    bump = np.log(1 + 0.8 * np.exp(-(np.log(k / 0.004) ** 2) / (2 * 0.45**2)))
    y, sd = (np.array([values[name] for name in best.sampled]) for values in (best.params, best.sd))
    assert np.abs((y - smooth - bump) / sd).max() < 3.5
    assert np.abs((y - smooth) / sd).max() > 8


def test_bad_input_gives_its_cause_and_no_traceback(tmp_path):
    yaml_dump_file(str(tmp_path / "bad.yaml"), small_input({"cobaya_pps.SplinePPS": {"k_min": 9}}))
    cases = {
        ("fit", "bad.yaml"): "k_min",
        ("fit", "absent.yaml"): "absent.yaml",
        ("verify", "x"): "no chain",
    }
    for args, cause in cases.items():
        done = command("cobaya-pps", *args, "--json", cwd=tmp_path, status=1)
        assert done.stdout == ""
        assert cause in done.stderr
        assert "Traceback" not in done.stderr


@pytest.mark.parametrize("name", COMPONENTS)
def test_cobaya_doc_and_bib_describe_each_component(name, capsys):
    kind, dotted = getattr(cobaya_pps, name).get_kind(), f"cobaya_pps.{name}"
    capsys.readouterr()
    doc_script([dotted])
    options = yaml_load(capsys.readouterr().out)[kind][dotted]
    page = (
        INPUTS.parent / f"docs/{'sampling' if kind == 'sampler' else 'components'}.md"
    ).read_text()
    assert options
    cobayas = {"speed", "type", "params", "sampler_type"}
    assert not [key for key in set(options) - cobayas if f"`{key}`" not in page]
    descriptions, entries = (found[kind][dotted] for found in get_bib_info(dotted))
    cited = ",".join(re.findall(r"\\cite\{(.*?)\}", descriptions)).split(",")
    assert all(f"{{{key}," in entries for key in cited)
