import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
from cobaya.install import install
from cobaya.log import LoggedError

from cobaya_pps import WMAP1
from cobaya_pps.likelihoods import wmap_download
from cobaya_pps.likelihoods.wmap import load_wmap1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[:500], "500 of its 899 rows, and none for l = 502"),
        (lambda rows: [*rows[:500], "502 12.5"], "line 501, has 2 of 4 values"),
        (lambda rows: [*rows, rows[8]], "repeats l = 10"),
        (lambda rows: [*rows, "901 1 1 0.8"], "row for l = 901"),
        (lambda rows: ["2.5 1 1 0.8", *rows[1:]], "row for l = 2.5"),
        (lambda rows: [*rows[:3], "5 nan 1 0.8", *rows[4:]], "line 4, holds something other"),
        (lambda rows: [*rows[:3], "5 900 1 80", *rows[4:]], "l = 5, the sky fraction"),
        (lambda rows: [*rows[:3], "5 -900 1 0.8", *rows[4:]], "l = 5, TT plus its noise"),
        (lambda rows: ["2 n/a 1 0.8", *rows[1:]], "line 1, holds something other"),
        (lambda rows: ["<html>Not found</html>"], "no row of numbers"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(mock_wmap, tmp_path, edit, message):
    rows = (mock_wmap.folder / "tt_diag.dat").read_text().splitlines()
    (tmp_path / "tt_diag.dat").write_text("\n".join(edit(rows)))
    with pytest.raises(ValueError, match=f"tt_diag.dat.*{message}"):
        load_wmap1(tmp_path, spectra=["tt"], tt_off_diagonal=False)


def test_a_truncated_off_diagonal_file_is_refused(mock_wmap, tmp_path):
    shutil.copy(mock_wmap.folder / "te_diag.dat", tmp_path)
    np.savetxt(tmp_path / "te_offdiag.dat", mock_wmap.te_offdiag[:600], fmt="%g")
    with pytest.raises(ValueError, match=r"te_offdiag.dat has 600 .* l, l' = 3, 94"):
        load_wmap1(tmp_path, spectra=["te"])


def test_a_missing_file_names_the_remedy(mock_wmap, tmp_path):
    with pytest.raises(LoggedError, match=r"tt_diag.dat is missing.*cobaya-install.*`path`"):
        WMAP1({"path": str(tmp_path)})
    shutil.copy(mock_wmap.folder / "tt_diag.dat", tmp_path)
    with pytest.raises(LoggedError, match=r"tt_offdiag.dat is missing.*tt_off_diagonal: false"):
        WMAP1({"path": str(tmp_path)})


def test_the_checksums_are_those_of_the_real_files(real_wmap):
    assert not {"tt_diag.dat", "te_diag.dat"} & set(wmap_download.unverified(real_wmap))


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def served(mock_wmap, tmp_path, monkeypatch):
    """A folder of files that a loopback server offers in place of the real ones."""
    folder = shutil.copytree(mock_wmap.folder, tmp_path / "served")
    handler = functools.partial(QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ids = {path.name: wmap_download.blob_id(path.read_bytes()) for path in folder.iterdir()}
        monkeypatch.setattr(wmap_download, "SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(wmap_download, "BLOB_IDS", dict(sorted(ids.items())))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def cobaya_install(path):
    install({"likelihood": {"cobaya_pps.WMAP1": None}}, path=str(path), no_set_global=True)


def test_cobaya_install_fetches_what_the_likelihood_reads(served, tmp_path):
    cobaya_install(tmp_path / "packages")
    assert WMAP1.is_installed(path=str(tmp_path / "packages"))
    installed = WMAP1({}, packages_path=str(tmp_path / "packages")).core
    np.testing.assert_array_equal(installed.parts[0].data, np.loadtxt(served / "tt_diag.dat")[:, 1])


@pytest.mark.parametrize("fault", ["absent", "cut short"])
def test_a_failed_download_is_not_installed_and_can_be_repeated(served, tmp_path, fault):
    last, packages = served / "tt_offdiag.dat", tmp_path / "packages"
    whole = last.read_bytes()
    last.unlink() if fault == "absent" else last.write_bytes(whole[:5000])
    with pytest.raises(LoggedError):
        cobaya_install(packages)
    assert not WMAP1.is_installed(path=str(packages))
    names = {path.name for path in (packages / "data/wmap1").iterdir()}
    assert names == {"te_diag.dat", "te_offdiag.dat", "tt_diag.dat"}
    last.write_bytes(whole)
    cobaya_install(packages)
    assert WMAP1.is_installed(path=str(packages))


def test_installing_keeps_a_file_that_it_replaces(served, tmp_path):
    folder = tmp_path / "packages/data/wmap1"
    folder.mkdir(parents=True)
    (folder / "tt_diag.dat").write_text("my own")
    cobaya_install(tmp_path / "packages")
    assert [path.read_text() for path in folder.glob("tt_diag.dat.*")] == ["my own"]
