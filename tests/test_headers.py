"""A header's names and units are honoured or refused, and a title is not taken for one."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from cobaya import get_model
from cobaya.log import LoggedError
from helpers import fixed_spectrum, small_input, toy_spectra
from hypothesis import given
from hypothesis import strategies as st

from cobaya_pps import BandPowers

K = np.geomspace(1e-4, 1, 30)
POWER = 2.1e-9 * (K / 0.05) ** -0.04 * (1 + 0.2 * np.sin(np.log(K)))
ELL = np.arange(2, 200)
TT, TE = toy_spectra()[:2, ELL]
BANDS = {"l": ELL, "Dl": TT, "sigma": 0.2 * TT, "variance": 0.04 * TT**2, "TE": TE, "BestFit": TT}
TITLES = ["WMAP 1 yr TT", "2018 Planck TT", "Table 2", "# run 7 of 12", "TT and TE at 143 GHz"]


def save(path, header, *columns):
    np.savetxt(path, np.column_stack(columns), header=header, comments="")
    return str(path)


def power_of(path):
    return fixed_spectrum({"table": path})(np.log(K))


def chi2_of(path, dl=None, **options):
    likelihood = BandPowers({"data": {"tt": path}, **options})
    dl = 1.1 * toy_spectra() if dl is None else dl
    return likelihood.core.chi2(dl[:, : likelihood.core.lmax + 1])


@pytest.mark.parametrize(
    "header",
    ["k [h/Mpc]  P", "# k/h P", "k(h Mpc^-1),P(k)", "# k in h/Mpc\n# k P", "1:k (h/Mpc) 2:P"],
)
def test_k_in_units_of_h_is_refused(header, tmp_path):
    with pytest.raises(ValueError, match=r"p\.txt.*h"):
        power_of(save(tmp_path / "p.txt", header, K, POWER))


@pytest.mark.parametrize("header", ["k [1/Gpc] P", "lnk P", "k P [Mpc^3]", "k log10P"])
def test_other_units_of_a_spectrum_are_refused(header, tmp_path):
    with pytest.raises(ValueError, match=r"p\.txt: its header calls column"):
        power_of(save(tmp_path / "p.txt", header, K, POWER))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (
            "# Dimensionless primordial spectrum, equal to [k^3/2pi^2] P(k)\n"
            "# 1:k [1/Mpc]              2:P_scalar(k)            3:P_tensor(k)",
            (K, POWER, 0.01 * POWER),
        ),
        ("P_R  k [Mpc^-1]", (POWER, K)),
        ("2018 Planck TT", (K, POWER)),
    ],
    ids=["CLASS", "swapped", "title"],
)
def test_a_spectrum_is_read_by_its_header(header, columns, tmp_path):
    np.testing.assert_allclose(power_of(save(tmp_path / "p.txt", header, *columns)), POWER, 1e-9)


@given(
    st.sampled_from([("sigma",), ("variance",), ("sigma", "TE"), ("variance", "BestFit")]).flatmap(
        lambda rest: st.permutations(["l", "Dl", *rest])
    ),
    st.sampled_from(["", *TITLES]),
    st.sampled_from(["", "# "]),
)
def test_band_powers_are_read_by_name_under_any_title(tmp_path_factory, names, title, mark):
    header = f"{title}\n{mark}{' '.join(names)}"
    path = save(tmp_path_factory.mktemp("bands") / "tt.txt", header, *map(BANDS.get, names))
    assert chi2_of(path) == pytest.approx(len(ELL) / 4)


@pytest.mark.parametrize("header", ["L TT TE", "l Cl error", "l Dl [mK^2] sigma", "l Dl noise"])
def test_a_column_that_its_header_calls_something_else_is_refused(header, tmp_path):
    with pytest.raises(LoggedError, match=r"tt\.txt: its header calls column"):
        chi2_of(save(tmp_path / "tt.txt", header, ELL, TT, 0.2 * TT))


@pytest.mark.parametrize("title", TITLES)
def test_a_title_changes_nothing(title, mock_wmap, tmp_path):
    assert chi2_of(save(tmp_path / "tt.txt", title, ELL, TT, 0.2 * TT)) == pytest.approx(198 / 4)
    shutil.copy(mock_wmap.folder / "tt_diag.dat", path := tmp_path / "tt_diag.dat")
    path.write_text(f"{title}\n{path.read_text()}")
    options = {"path": str(tmp_path), "spectra": ["tt"], "tt_off_diagonal": False}
    found, clean = (
        get_model(small_input(likelihood={"cobaya_pps.WMAP1": options | own})).loglike([3] * 5)[0]
        for own in ({}, {"path": str(mock_wmap.folder)})
    )
    assert found == clean


@pytest.mark.usefixtures("wmap_model_spectra")
def test_plancks_binned_tt_is_read_as_published():
    folder = Path(os.environ["WMAP1_MODEL_FILE"]).parent
    path = folder / "COM_PowerSpect_CMB-TT-binned_R3.01.txt"
    best = np.loadtxt(folder / "base_plikHM_TTTEEE_lowl_lowE.minimum.theory_cl")[:, 1:4].T
    dl, table = np.pad(best, ((0, 0), (2, 0))) / 1.000442**2, np.loadtxt(path)
    edges, expected = [*range(30, 2500, 30)[:-1], 2490, 2509], 0
    for low, high, (centre, value, error, *_) in zip(edges[:-1], edges[1:], table, strict=True):
        ell = np.arange(max(low, 30), high)
        model = centre * (centre + 1) * dl[0, ell].sum() / np.sum(ell * (ell + 1.0))
        assert np.average(ell, weights=ell * (ell + 1.0)) == pytest.approx(centre, abs=1e-3)
        expected += ((model - value) / error) ** 2
    assert chi2_of(str(path), dl) == pytest.approx(expected) == pytest.approx(65.7, abs=0.05)
