"""Cobaya's other tools on our models and chains: ``post``, ``cobaya-grid`` and nested samplers."""

import logging
from types import SimpleNamespace

import cobaya
import numpy as np
import pytest
from cobaya.grid_tools.batchjob import JobItem
from cobaya.yaml import yaml_dump_file, yaml_load_file
from helpers import small_input

from cobaya_pps import load_chain


def run(root, **sampler):
    sampler = {"cobaya_pps.HMC": {"min_ess": 100, "seed": 0, **sampler}}
    cobaya.run(small_input({"cobaya_pps.TemplatePPS": {}}, sampler=sampler), output=str(root))
    return root


@pytest.mark.parametrize(("sampler", "done"), [({}, True), ({"max_samples": 20}, False)])
def test_a_grid_sees_whether_hmc_has_finished(sampler, done, tmp_path):
    job = SimpleNamespace(chainRoot=str(run(tmp_path / "run", **sampler)))
    job.convergeStat = lambda: JobItem.convergeStat(job)
    excess, converged = job.convergeStat()
    assert (converged, 0 <= excess < (0.2 if done else 10)) == (done, True)
    assert JobItem.wantCheckpointContinue(job, -1) is not done


@pytest.mark.parametrize("sampler", [{"polychord": {}}, {"mine": {"sampler_type": "nested"}}])
def test_nested_samples_have_no_burn_in(sampler, tmp_path):
    root = run(tmp_path / "run")
    info = yaml_load_file(path := f"{root}.updated.yaml") | {"sampler": sampler}
    yaml_dump_file(path, info, error_if_exists=False)
    assert len(load_chain(root).weights) == len(np.loadtxt(f"{root}.1.txt"))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A forecast with no penalty, whose spectrum a few added data cannot fit by themselves."""
    spline = {"n_knots": 12, "k_min": 2e-4, "k_max": 0.1, "extrapolate": "power_law"}
    experiment = {"beam_fwhm": 30, "noise_t": 2, "noise_e": 2.8, "sky_fraction": 0.837, "lmax": 800}
    info = small_input(
        {"cobaya_pps.SplinePPS": spline},
        {"cobaya_pps.FastCl": {"emulate": True}},
        {"cobaya_pps.Simulated": {"experiment": experiment, "scatter": False}},
        {"tau": {"prior": [0.03, 0.09]}, "rdrag": None},
        sampler={"cobaya_pps.HMC": {"min_ess": 60, "seed": 0}},
    )
    cobaya.run(info, output=str(root := tmp_path_factory.mktemp("chain") / "run"))
    return root


@pytest.mark.parametrize(
    "names",
    [["planck_2018_lowl.EE"], ["planck_2018_lensing.native", "bao.desi_dr2"]],
    ids=["lowE", "lensing"],
)
def test_post_adds_likelihoods_to_an_emulated_chain(names, root, real_planck, caplog):
    def post(suffix, thin, theory=None, **more):
        add = {"likelihood": dict.fromkeys(names), "params": {"A_planck": 1}, "theory": theory}
        options = {"suffix": suffix, "thin": thin, "add": add, **more}
        result = cobaya.run({"output": str(root), "post": options, "debug": 20})[1]
        table = result.samples(combined=True).data.drop_duplicates("tau").set_index("tau")
        return table[[f"chi2__{name}" for name in names]]

    with caplog.at_level(logging.INFO):
        emulated = post("a", 1)
    assert caplog.text.count("The emulator passed") == 1
    assert "went to CAMB" not in caplog.text
    theory = {"cobaya_pps.FastCl": None}
    exact = post("b", len(emulated) // 6, theory, remove={"theory": {"cobaya_pps.FastCl": None}})
    assert len(exact) > 3
    np.testing.assert_allclose(emulated.loc[exact.index], exact, atol=0.25)
