"""Tables as people save them, and the slips of the field."""

import gzip

import camb
import numpy as np
import pytest
import yaml
from cobaya import get_model
from helpers import small_input
from hypothesis import given
from hypothesis import strategies as st

from cobaya_pps.arrays import BB, EE, PP, TE, TT
from cobaya_pps.io import tables
from cobaya_pps.io.headers import Column, read_columns
from cobaya_pps.io.tables import Table, read_table
from cobaya_pps.likelihoods import wmap_files
from cobaya_pps.likelihoods.band_files import between, read_bands, read_windows

FIRST = np.arange(2, 2490, 30)


def k_and_p(path):
    found = read_columns(Table(path), {"k": Column("k", "k"), "p": Column("P", "pk?")}, "kp")
    return np.column_stack([found["k"], found["p"]])


@given(
    separator=st.sampled_from([" ", "\t", " \t ", ",", ", ", ";"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    above=st.sampled_from(["", "\ufeff", "WMAP 2003 release\n\nl TT noise\n", "# 1 2 3\n", ",,\n"]),
    number=st.sampled_from(
        ["5.985000171E-3", "0.005985000171", "5.985000171D-03", '"5.985000171e-3"']
    ),
    below=st.sampled_from(["", "\n", "\n;;\n", "\n# the end"]),
)
def test_ordinary_ways_of_saving_give_the_same_table(
    tmp_path_factory, separator, line_end, above, number, below
):
    path = tmp_path_factory.getbasetemp() / "table.dat"
    rows = [separator.join(row) for row in (["2", "115.", number], ["3", "-.5", "+1"])]
    path.write_bytes((above + line_end.join(rows) + below).encode())
    np.testing.assert_array_equal(read_table(path, 3), [[2, 115, 5.985000171e-3], [3, -0.5, 1]])


@pytest.mark.parametrize(
    "text",
    [
        "P,k\n1e-100,0.5\n3,2\n",
        "# note  k [1]  P(k)  other\nx 0.5 1e-100 7\ny 2 3 8\n",
        "0,5;1e-100\n2;3\n",
        "0.5 0.1-099\n2 3\n",
        "first,0.5,1e-100,\nsecond,2,3,\n",
        "0.5 1e-100  # from 2003\n2 3\n",
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_headers_labels_and_other_spellings(tmp_path, text, packed):
    path = tmp_path / ("t.gz" if packed else "t")
    path.write_bytes(gzip.compress(text.encode()) if packed else text.encode())
    np.testing.assert_array_equal(k_and_p(path), [[0.5, 1e-100], [2, 3]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"k,P\n1,2\n3,\n", "line 3, holds nothing in column 2"),
        (b"1,2\n3,#DIV/0!\n", "line 2, holds"),
        (b"k,P\nn/a,2.5\n3,4\n", "line 2, holds something other"),
        (b"#DIV/0! 2.5\n3 4\n", "line 1, holds a spreadsheet's error"),
        (b"1;2\n3;1,234\n", "line 2, .*decimal point"),
        (b"1,5,2,5\n", "line 1, has 4 values, not 2.*decimal point"),
        (b"1 2\n3 inf\n", "line 2, holds something other than a finite number"),
        (b"mine,k\n1,2\n", "calls column 2 'k', where P is expected"),
        ("1 2\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(b"1 2\n", mtime=0), "gzipped name it"),
    ],
)
def test_what_is_ambiguous_is_named_by_file_and_line(tmp_path, content, message):
    (tmp_path / "t.txt").write_bytes(content)
    with pytest.raises(ValueError, match=f"t.txt.*{message}"):
        k_and_p(tmp_path / "t.txt")


def test_a_numbered_series_of_columns_is_put_in_order(tmp_path):
    for text in ("band10,band9,l\n3,1,2", "l,at600,at400\n2,1,3", "l w0 w1\n- - -\n2 1 3"):
        (tmp_path / "t").write_text(text)
        assert read_windows(tmp_path / "t", 2).toarray().tolist() == [[0, 0, 1], [0, 0, 3]]


def test_a_file_past_the_limit_is_refused_even_if_it_is_packed(tmp_path, monkeypatch):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="sparse is larger than the limit of 200 MB"):
        read_table(tmp_path / "sparse", 2)
    monkeypatch.setattr(tables, "MAX_BYTES", 2**20)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b"1 2\n" * 2**19))
    with pytest.raises(ValueError, match="limit of 1 MB"):
        read_table(tmp_path / "t.gz", 2)


@pytest.fixture(scope="module", params=[{"As": 2.1e-9}, {"As": 1.3e-9, "ombh2": 0.03, "tau": 0.17}])
def sky(request):
    args = {"H0": 67, "ombh2": 0.022, "omch2": 0.12, "tau": 0.055, "mnu": 0} | request.param
    results = camb.get_results(camb.set_params(lmax=2600, lens_potential_accuracy=0, **args))
    tt, ee, bb, te = results.get_lensed_scalar_cls(2520, CMB_unit="muK").T
    return np.array([tt, te, ee, bb, results.get_lens_potential_cls(2520)[:, 0]])


def bands_of(folder, sky, row, factor=1.0, of_errors=1.0):
    windows, ell = between(FIRST, FIRST + 29), np.arange(FIRST[-1] + 30)
    level = np.sqrt(sky[TT] * sky[EE]) if row == TE else sky[row]
    data, errors = (windows @ (x * factor)[ell] for x in (sky[row], level))
    table = [FIRST, FIRST + 29, data, of_errors * errors / np.sqrt(30 * FIRST)]
    np.savetxt(folder / "t", np.transpose(table))
    return read_bands({row: folder / "t"}, ["lmin", "lmax", "D_l", "error"], None, {}, None)


@pytest.mark.parametrize("row", [TT, TE, EE, BB, PP])
def test_cambs_skies_pass_and_their_c_l_do_not(tmp_path, sky, row):
    assert bands_of(tmp_path, sky, row).size == len(FIRST)
    norm = np.maximum(np.arange(2521.0) * np.arange(1, 2522), 1) ** (2 if row == PP else 1)
    with pytest.raises(ValueError, match="as if they were C_l"):
        bands_of(tmp_path, sky, row, 2 * np.pi / norm)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"factor": 1e-12}, "as if they were D_l in K"),
        ({"factor": 1e-6}, "as if they were D_l in mK"),
        ({"factor": 2.7255e6**-2}, "as if they were D_l over T"),
        ({"factor": 30}, "windows summing to 1"),
        ({"of_errors": 1e-6}, "errors of TT are .* of cosmic variance"),
    ],
)
def test_other_units_are_named(tmp_path, sky, slip, message):
    with pytest.raises(ValueError, match=message):
        bands_of(tmp_path, sky, TT, **slip)


def test_wmaps_files_in_millikelvin_are_refused(real_wmap, tmp_path):
    table = np.loadtxt(real_wmap / "tt_diag.dat")
    np.savetxt(tmp_path / "tt_diag.dat", table * [1, 1e-6, 1e-6, 1])
    with pytest.raises(ValueError, match=r"tt_diag.dat.*D_l in mK"):
        wmap_files.read_tt(tmp_path)


def test_exponents_that_yaml_reads_as_text_are_numbers():
    text = "{k_min: 3e-4, k_max: 5e-2, unit: 1e-10, bounds: [1e-1, 1e3]}"
    assert yaml.safe_load(text)["k_min"] == "3e-4"
    clean = {"k_min": 3e-4, "k_max": 0.05}
    found, expected = (
        get_model(small_input({"cobaya_pps.SplinePPS": options})).logpost([3, 3.1, 3, 2.9, 3])
        for options in (yaml.safe_load(text), clean)
    )
    assert found == expected > -np.inf
