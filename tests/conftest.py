import os
import shutil
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from cobaya.tools import resolve_packages_path
from helpers import write_wmap_files
from hypothesis import settings
from toy import train_toy

from cobaya_pps.bridge import true_sky
from cobaya_pps.parallel import run_here
from cobaya_pps.response.emulator import runs

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def _missing(reason):
    (pytest.fail if os.environ.get("COBAYA_PPS_REQUIRE_DATA") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COBAYA_PPS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _each_true_sky_once():
    """Many tests simulate the same sky, at half a second of CAMB each."""
    compute, known = true_sky.stock_spectra, {}

    def remembered(args, spectrum, values, *rest):
        key = repr(args), spectrum.coefficients(values).tobytes(), rest
        if key not in known:
            known[key] = compute(args, spectrum, values, *rest)
        return known[key].copy()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(true_sky, "stock_spectra", remembered)
        yield


@pytest.fixture(scope="session")
def real_wmap():
    folder = Path(resolve_packages_path() or ".", "data", "wmap1")
    if not (folder / "te_offdiag.dat").is_file():
        _missing(
            "Needs the WMAP data: run `cobaya-install cobaya_pps.WMAP1 -p FOLDER`, "
            "or set COBAYA_PACKAGES_PATH to a folder where that was done."
        )
    return folder


@pytest.fixture(scope="session")
def wmap_model_spectra():
    path = Path(os.environ.get("WMAP1_MODEL_FILE", ""))
    if not path.is_file():
        _missing(
            "Needs WMAP's first-year power-law model: get wmap_lcdm_pl_model_yr1_v1.txt from "
            "NASA's LAMBDA archive, and set WMAP1_MODEL_FILE to it."
        )
    return np.pad(np.loadtxt(path)[:, 1:].T, ((0, 0), (2, 0)))


@pytest.fixture(scope="session")
def mock_wmap(tmp_path_factory):
    """Four generated files in the official layout, and the arrays that they hold."""
    return write_wmap_files(tmp_path_factory.mktemp("wmap"))


@pytest.fixture(scope="session")
def real_planck():
    """Cobaya's packages folder, with the Planck and DESI likelihoods."""
    folder = Path(resolve_packages_path() or ".", "data")
    needed = ("planck_2018_pliklite_native", "planck_2018_lowE_native", "bao_data")
    if not all((folder / name).is_dir() for name in needed):
        _missing("Needs the Planck and DESI data: docs/planck.md has the command to install them.")
    return folder


@pytest.fixture(scope="session")
def real_act():
    folder = Path(os.environ.get("ACT_DR6_FOLDER", "act_dr6"))
    if not (folder / "ACT_DR6_TTTEEE_test_spec.txt.gz").is_file():
        _missing("Needs ACT DR6's band powers and test spectrum: set ACT_DR6_FOLDER to them.")
    return folder


@pytest.fixture
def root(finished, tmp_path):
    """A copy of the chain that the test's own module gives as `finished`."""
    return shutil.copytree(finished.parent, tmp_path / "copy") / "run"


@pytest.fixture
def train(monkeypatch, tmp_path):
    """`train_toy` in this process, with `tmp_path` as its cache."""
    monkeypatch.setattr(runs, "run_all", run_here)
    return partial(train_toy, cache=tmp_path)
