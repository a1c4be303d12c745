"""A chain that release 0.1.0 wrote still opens, is reported and resumes."""

import shutil
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya.yaml import yaml_load_file

from cobaya_pps import load_chain, make_report, verify


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "copy"))
    return np.loadtxt("chain.1.txt")


def test_it_is_reported_and_verified(stored):
    summary = make_report("chain").summary()
    assert (summary["converged"], summary["warnings"]) == (True, [])
    mean = np.average(load_chain("chain")["ombh2"], weights=stored[:, 0])
    assert summary["params"]["ombh2"]["mean"] == pytest.approx(mean)
    assert verify("chain", samples=8).delta_chi2_sd < 0.15


def test_it_resumes_again_and_again_with_its_rows_kept(stored):
    info, count = yaml_load_file("chain.input.yaml"), len(stored)
    for min_ess in (200, 400):
        info["sampler"]["cobaya_pps.HMC"]["min_ess"] = min_ess
        cobaya.run(info, resume=True)
        rows = np.loadtxt("chain.1.txt")
        assert len(rows) > count
        count = len(rows)
    np.testing.assert_array_equal(rows[: len(stored) - 1], stored[:-1])


def test_an_edit_is_caught_although_it_recorded_no_files(stored):
    table = np.loadtxt("ratio.txt", skiprows=1)
    table[:, 1] *= 1.5
    np.savetxt("ratio.txt", table)
    with pytest.raises(ValueError, match="inputs have changed"):
        make_report("chain")
