"""The four files of WMAP's first-year likelihood, in their official layout."""

from pathlib import Path

import numpy as np
from scipy import sparse

from cobaya_pps.arrays import TE, TT, Array
from cobaya_pps.io.headers import MULTIPOLE, Column, read_columns
from cobaya_pps.io.tables import Table, read_table
from cobaya_pps.likelihoods import units

TT_LMAX = 900
TE_FILE_LMAX = 512
FILES = ("tt_diag.dat", "te_diag.dat", "tt_offdiag.dat", "te_offdiag.dat")
MOCK_MARK = "SIMULATED data"


def is_mock(folder: Path) -> bool:
    """Whether the files begin with the comment that marks a mock sky."""
    mark = f"# {MOCK_MARK}".encode()
    return any(_start(path, len(mark)) == mark for path in folder.glob("t[te]_diag.dat"))


def read_tt(folder: Path) -> Array:
    """Rows of TT data, noise and effective sky fraction, indexed by l."""
    path = folder / "tt_diag.dat"
    columns = _by_multipole(
        path,
        {"TT": "tt|dl|data", "the noise": "(tt)?noise", "the sky fraction": "fsky|skyfraction"},
        TT_LMAX,
    )
    data, noise, sky_fraction = columns[:, 2:]
    _require(path, noise >= 0, "the noise is negative")
    _require(path, (sky_fraction > 0) & (sky_fraction <= 1), "the sky fraction is not in (0, 1]")
    _require(path, data + noise > 0, "TT plus its noise is not positive")
    _check_units(path, TT, data, data + noise)
    return columns


def read_te(folder: Path) -> Array:
    """Rows of TE data, TT noise and EE noise, indexed by l."""
    path = folder / "te_diag.dat"
    names = {
        "TE": "te",
        "TT": "tt",
        "TT's noise": "ttnoise|noisett",
        "EE's noise": "eenoise|noiseee",
    }
    columns = _by_multipole(path, names, TE_FILE_LMAX)[[0, 2, 3]]
    _require(path, columns[1:, 2:].min(axis=0) >= 0, "the noise is negative")
    data, of_tt, of_ee = columns[:, 2:]
    _check_units(path, TE, data, np.sqrt(of_tt * of_ee))
    return columns


def read_tt_off_diagonal(folder: Path) -> Array:
    """The symmetric matrices e and r, indexed by l and l'."""
    return _by_pair(folder / "tt_offdiag.dat", 2, TT_LMAX)


def read_te_off_diagonal(folder: Path) -> Array:
    """The symmetric matrix R, indexed by l and l'."""
    return _by_pair(folder / "te_offdiag.dat", 1, TE_FILE_LMAX)[0]


def _by_multipole(path: Path, names: dict[str, str], lmax: int) -> Array:
    units = "(u|mu|micro)k2|-|dimensionless"
    known = {"l": MULTIPOLE} | {key: Column(key, name, units) for key, name in names.items()}
    found = read_columns(Table(path), known, list(known))
    table = np.column_stack([found[key] for key in known])
    (ell,) = _check_rows(path, table[:, :1], np.arange(lmax + 1) >= 2)
    result = np.zeros((len(names), lmax + 1))
    result[:, ell] = table[:, 1:].T
    return result


def _by_pair(path: Path, values: int, lmax: int) -> Array:
    table = read_table(path, 2 + values)
    expected = np.triu(np.ones((lmax + 1, lmax + 1), dtype=bool), 1)
    expected[:2] = False
    first, second = _check_rows(path, table[:, :2], expected)
    result = np.zeros((values, lmax + 1, lmax + 1))
    result[:, first, second] = result[:, second, first] = table[:, 2:].T
    return result


def _check_rows(path: Path, labels: Array, expected: Array) -> tuple[Array, ...]:
    """Return `labels` as indices, if they hit each true entry of `expected` exactly once."""

    def name(label: Array) -> str:
        return ("l = " if len(label) == 1 else "l, l' = ") + ", ".join(f"{x:g}" for x in label)

    indices = np.clip(labels, 0, len(expected) - 1).astype(int)
    index = tuple(indices.T)
    if (stray := (indices != labels).any(axis=1) | ~expected[index]).any():
        raise ValueError(f"{path} has a row for {name(labels[stray][0])}, outside its layout.")
    counts = np.zeros(expected.shape, dtype=int)
    np.add.at(counts, index, 1)
    if (counts > 1).any():
        raise ValueError(f"{path} repeats {name(np.argwhere(counts > 1)[0])}.")
    if (missing := np.argwhere(expected & (counts == 0))).size:
        raise ValueError(
            f"{path} has {len(labels)} of its {expected.sum()} rows, and none for "
            f"{name(missing[0])}. The file is cut short or damaged."
        )
    return index


def _check_units(path: Path, row: int, data: Array, level: Array) -> None:
    windows = sparse.eye_array(len(data), len(data) + 2, k=2, format="csr")
    units.check_units(path, row, windows, data, level / np.sqrt(2 + np.arange(len(data))))


def _require(path: Path, holds: Array, posterior: str) -> None:
    if not holds.all():
        raise ValueError(f"{path}: at l = {2 + np.argmin(holds)}, {posterior}.")


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
