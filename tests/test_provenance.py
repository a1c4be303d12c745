"""A chain belongs to its inputs: after an edit it is read with its own, or refused by name."""

import hashlib
import json
import sys
from pathlib import Path

import cobaya
import numpy as np
import pytest
from cobaya.log import LoggedError
from helpers import fast_cl, small_input, toy_spectra

from cobaya_pps import deconvolve, fit, load_chain, load_deconvolution, make_report, verify
from cobaya_pps.boltzmann import library
from cobaya_pps.parallel import run_all

K = np.geomspace(1e-4, 1, 40)
MODULE = "import numpy as np\ndef shape(k):\n    return 1 + {} * np.exp(-np.log(k / 0.01) ** 2)\n"
PRIOR = "def tilt(pps_n_s):\n    return -(pps_n_s - 0.96) ** 2 / 0.02 - {}\n"


def write_table(height):
    np.savetxt("ratio.txt", np.column_stack([K, 1 + height * np.exp(-(np.log(K / 0.01) ** 2))]))


def write_bands(gain):
    ell = np.arange(2, 200)
    dl = gain * toy_spectra()[0, ell]
    np.savetxt("tt.txt", np.column_stack([ell, dl, 0.6 * dl]))


def write_module(name, text):
    Path(f"{name}.py").write_text(text)
    sys.modules.pop(name, None)


EDITS = {
    "ratio.txt": lambda: write_table(0.3),
    "tt.txt": lambda: write_bands(1.001),
    "`function` has changed": lambda: write_module("my_shape", MODULE.format(0.01)),
    "the prior `tilt`": lambda: write_module("my_prior", PRIOR.format(30)),
}


def model(min_ess=30):
    template = {
        "table": {"file": "ratio.txt", "factor": True},
        "function": {"value": 'import_module("my_shape").shape', "factor": True},
    }
    bands = {"cobaya_pps.BandPowers": {"data": {"tt": "tt.txt"}, "lensed": False}}
    return small_input(
        {"cobaya_pps.TemplatePPS": template},
        fast_cl(),
        bands,
        prior={"tilt": 'import_module("my_prior").tilt'},
        sampler={"cobaya_pps.HMC": {"min_ess": min_ess, "seed": 0}},
        output="run",
    )


@pytest.fixture
def chain(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_table(0), write_bands(1)
    write_module("my_shape", MODULE.format(0)), write_module("my_prior", PRIOR.format(0))
    cobaya.run(model())
    return folder / "run"


def post(root):
    added = {"suffix": "a", "add": {"likelihood": {"low": "lambda pps_n_s: -pps_n_s"}}}
    return cobaya.run({"output": str(root), "post": added, "debug": 30})


@pytest.mark.parametrize("cause", EDITS)
def test_after_an_edit_the_chain_is_refused_by_name(chain, cause):
    rows = Path("run.1.txt").read_text()
    EDITS[cause]()
    uses = [make_report, lambda _: cobaya.run(model(200), resume=True)]
    if cause in ("tt.txt", "the prior `tilt`"):  # `post` keeps the chain's own values of these.
        post(chain)
        uses.append(lambda root: make_report(f"{root}.post.a"))
    else:
        uses.append(post)
    for use in uses + [verify] * ("prior" not in cause):
        with pytest.raises((ValueError, LoggedError), match=cause):
            use(chain)
    assert Path("run.1.txt").read_text() == rows


def test_files_that_are_saved_again_and_comments_are_no_edit(chain):
    write_table(0)
    write_module("my_shape", "# A comment\n" + MODULE.format(0))
    before = len(load_chain(chain).weights)
    cobaya.run(model(500), resume=True)
    assert len(load_chain(chain).weights) > before
    assert verify(chain, samples=3).passed


def test_from_another_folder_the_chain_finds_its_own_files(chain, tmp_path, monkeypatch):
    own = make_report(chain).chains[0].reconstruction.power
    monkeypatch.chdir(tmp_path)
    write_table(3), write_bands(2)
    found = make_report(chain, force=True).chains[0].reconstruction.power
    np.testing.assert_array_equal(found, own)
    assert verify(chain, samples=3).passed
    assert len(post(chain)[1].samples(combined=True)) == len(load_chain(chain).weights)
    (chain.parent / "ratio.txt").unlink()
    with pytest.raises((ValueError, LoggedError), match=r"ratio\.txt has changed"):
        make_report(chain, force=True)


def test_another_camb_is_refused_for_new_rows_and_named_in_a_check(chain, monkeypatch):
    version = library.module().__version__
    monkeypatch.setattr(library.module(), "__version__", f"{version}.1")
    with pytest.raises(LoggedError, match=f"was run with CAMB {version},"):
        cobaya.run(model(200), resume=True)
    assert f"CAMB {version}.1" in " ".join(verify(chain, samples=3).warnings)


def test_no_file_of_an_overwritten_run_is_left_to_pass_for_the_new_ones(chain):
    stale = [*make_report(chain).files, Path("run.verify.json")]
    verify(chain, samples=3, output=chain)
    Path("run.report.notes.md").write_text("mine")
    cobaya.run(model(), force=True)
    assert [path for path in stale if path.exists()] == []
    assert Path("run.report.notes.md").read_text() == "mine"


def test_fits_and_deconvolutions_record_their_files(chain):
    digest = hashlib.sha256(Path("tt.txt").read_bytes()).hexdigest()
    fit(model(), output="a")
    deconvolve(small_input(likelihood=model()["likelihood"]), mocks=0, output="a")
    stored = json.loads(Path("a.fit.json").read_text())["provenance"]
    for record in (stored, load_deconvolution("a").provenance):
        assert record["files"]["tt.txt"] == digest
        assert record["camb"] == library.module().__version__


def test_workers_read_from_the_callers_folder_as_it_is_now(tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        Path("a.txt").write_text(name)
        assert run_all(Path.read_text, [Path("a.txt")] * 4, "Reading") == [name] * 4
