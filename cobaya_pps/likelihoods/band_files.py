"""Band powers from a user's tables, and from the files of ACT DR6 and of Planck's plik_lite."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.io import FortranEOFError, FortranFile, FortranFormattingError
from scipy.linalg.lapack import dpotrf

from cobaya_pps.arrays import ALL_SPECTRA, EE, MAX_MULTIPOLE, TE, TT, Array, Matrix
from cobaya_pps.io import provenance
from cobaya_pps.io.headers import MULTIPOLE, Column, find_header, read_columns
from cobaya_pps.io.tables import Table, read_table
from cobaya_pps.likelihoods import units
from cobaya_pps.likelihoods.bands import Bands, band_centres

COLUMNS = ("l", "lmin", "lmax", "D_l", "error", "error_low", "error_high", "variance", "skip")
BINS = ("points", "adjacent")
MAX_BANDS, MAX_CORRELATED = 50_000, 4000

_OTHER_NAMES = "c(l|ell|b)|(d(l|ell))?[tebp]{2}|ln|log|model|theory|bestfit|noise|d(l|ell)[mn]?k2"
_CENTRE_ROUNDING = 1e-3  # Far below the shift of a centre by its weights, which tells the bins.
_PLIK_COUNTS, _PLIK_LMIN = {TT: 215, TE: 199, EE: 199}, 30


def assemble(windows: Mapping[int, Matrix], data: Array, covariance: Array) -> Bands:
    """From each spectrum's own `windows`, in the order of `data`."""
    counts = {row: window.shape[0] for row, window in windows.items()}
    spectra, padded = np.repeat(list(counts), list(counts.values())), {}
    for row, window in windows.items():
        padded[row] = sparse.eye_array(len(data), format="csc")[:, spectra == row] @ window
    centres = np.concatenate([band_centres(window) for window in windows.values()])
    every = {row: sparse.csr_array(window) for row, window in padded.items()}
    return Bands(every, data, covariance, spectra, centres)


def read_bands(
    tables: Mapping[int, Path],
    columns: Sequence[str],
    bins: str | None,
    windows: Mapping[int, Path],
    covariance: Path | None,
) -> Bands:
    """A table with these `columns` for each spectrum; see the ``BandPowers`` component."""
    shapes, data, errors = {}, {}, {}
    for row, path in tables.items():
        table = _read_columns(path, row, columns, row in windows, covariance is not None)
        data[row], count = table["D_l"], len(table["D_l"])
        if bins is not None and "l" in table and "lmin" not in columns:
            table.pop("lmin", None)
        if count > MAX_BANDS:
            raise ValueError(f"{path} has {count} bands; the limit is {MAX_BANDS}.")
        if row in windows:
            shapes[row] = read_windows(windows[row], count)
        else:
            shapes[row] = _flat_windows(path, table, bins, ALL_SPECTRA[row])
        if covariance is None:
            errors[row] = _errors(path, table)
    values = np.concatenate(list(data.values()))
    if covariance is None:
        matrix = np.concatenate(list(errors.values())) ** 2
    else:
        matrix, ends = (
            read_covariance(covariance, len(values)),
            np.cumsum([*map(len, data.values())]),
        )
        errors = dict(zip(data, np.split(np.sqrt(np.diag(matrix)), ends[:-1]), strict=True))
    for row, path in tables.items():
        units.check_units(path, row, shapes[row], data[row], errors[row])
        units.check_errors(covariance or path, row, shapes[row], errors[row])
    return assemble(shapes, values, matrix)


def read_windows(path: Path, count: int) -> Matrix:
    """From a table of l, and then the weight of D_l in each of `count` bands."""
    table = _read_numbered(path, count)
    if (table[:, 0] % 1).any():
        raise ValueError(f"{path} must have l in its first column, and then the bands in order.")
    table = table[np.argsort(table[:, 0])]
    if (repeated := table[1:, 0][np.diff(table[:, 0]) == 0]).size:
        raise ValueError(f"{path} has l = {repeated[0]:g} more than once.")
    weights = np.abs(table[:, 1:]) / (np.abs(table[:, 1:]).max(axis=0) + 1e-300)
    within = np.minimum(weights[1:], weights[:-1]).max(axis=1) > 1e-3
    if (before := table[:-1, 0][within & (np.diff(table[:, 0]) > 1)]).size:
        raise ValueError(f"{path} has no row for l = {before[0] + 1:g}, which a window spans.")
    table = table[table[:, 1:].any(axis=1) & (table[:, 0] >= 2)]
    ell = _multipoles(path, table[:, 0])
    if (empty := np.flatnonzero(table[:, 1:].sum(axis=0) <= 0)).size:
        raise ValueError(f"{path}: the window of band {empty[0] + 1} has no positive weight.")
    return sparse.csr_array(table[:, 1:].T) @ sparse.eye_array(ell.max() + 1, format="csr")[ell]


def read_covariance(path: Path, count: int) -> Array:
    """A symmetric, positive definite matrix of `count` rows."""
    if count > MAX_CORRELATED:
        raise ValueError(f"A covariance may have {MAX_CORRELATED} bands, not {count}.")
    matrix = read_table(path, count)
    if len(matrix) != count:
        raise ValueError(f"{path} has {len(matrix)} rows, and there are {count} bands.")
    scale = np.sqrt(np.abs(np.outer(np.diag(matrix), np.diag(matrix))))
    if (wrong := np.argwhere(np.abs(matrix - matrix.T) > 1e-4 * scale) + 1).size:
        raise ValueError(
            f"{path} is not symmetric in row {wrong[0, 0]}, column {wrong[0, 1]}. Give the whole "
            "covariance matrix."
        )
    if count > 1 and (np.diag(matrix) == 1).all():
        raise ValueError(
            f"{path} has 1 all along its diagonal. Give the covariance, not the correlations."
        )
    if failed := dpotrf(matrix := (matrix + matrix.T) / 2)[1]:
        raise ValueError(
            f"{path} is not positive definite from row {failed} on, so it is no covariance. If it "
            "was rounded, write more digits."
        )
    return matrix


def read_act_dr6(folder: Path) -> Bands:
    """ACT DR6's CMB-only band powers, as candl lays them out. Any file may be gzipped."""

    def find(name: str) -> Path:
        places = [folder / part / f"{name}{end}" for part in ("", "windows") for end in ("", ".gz")]
        return next(filter(Path.exists, places), places[0])

    data = read_table(find("ACT_DR6_CMB_only_bdp.txt"), 1)[:, 0]
    windows = {
        row: read_windows(find(f"{name}_lxl_window_functions.txt"), len(data) // 3)
        for row, name in ((TT, "TT"), (TE, "TE"), (EE, "EE"))
    }
    return assemble(windows, data, read_covariance(find("ACT_DR6_CMB_only_cov.txt"), len(data)))


def read_plik_lite(folder: Path) -> Bands:
    """Planck's 2018 plik_lite, as Cobaya installs it."""
    total, path = sum(_PLIK_COUNTS.values()), folder / "c_matrix_plik_v22.dat"
    data = read_table(folder / "cl_cmb_plik_v22.dat", 3)[:, 1]
    first, last, weights = (
        read_table(folder / f"{name}.dat", 1)[:, 0] for name in ("blmin", "blmax", "bweight")
    )
    provenance.note_file(path)
    try:
        with FortranFile(path) as file:
            lower = np.tril(file.read_reals(float).reshape(total, total))
    except (FortranEOFError, FortranFormattingError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if len(data) != total:
        raise ValueError(f"{folder / 'cl_cmb_plik_v22.dat'} has {len(data)} of {total} bands.")
    ell = np.arange(len(weights)) + _PLIK_LMIN
    of_dl = np.pad(weights * 2 * np.pi / (ell * (ell + 1.0)), (_PLIK_LMIN, 0))
    first, last = (end.astype(int) + _PLIK_LMIN for end in (first, last))
    windows = {row: between(first[:n], last[:n], of_dl) for row, n in _PLIK_COUNTS.items()}
    return assemble(windows, data, lower + np.tril(lower, -1).T)


def between(first: Array, last: Array, weights: Array | None = None) -> Matrix:
    """Windows from `first` to `last` inclusive, with these `weights` by l, or else flat."""
    widths = last - first + 1
    starts = np.append(0, np.cumsum(widths))
    ell = np.arange(starts[-1]) + np.repeat(first - starts[:-1], widths)
    values = np.repeat(1 / widths, widths) if weights is None else weights[ell]
    return sparse.csr_array((values, ell, starts), shape=(len(first), last.max() + 1))


def _read_columns(
    path: Path, row: int, order: Sequence[str], has_windows: bool, has_covariance: bool
) -> dict[str, Array]:
    own = f"({ALL_SPECTRA[row]}|{ALL_SPECTRA[row][::-1]})"
    power = f"((d(l|ell|b)|{own}d(l|ell)){own}?|{own}|bandpowers?|power)"
    error = "(err|errors?|sig|sigma|unc|uncertainty|std|stdev|stddev|sd|delta|errorbars?)"
    units = f"(in)?(u|mu|micro)k2|l|ell|{own}|-|dimensionless"

    def of_power(meaning: str, names: str, further: str) -> Column:
        return Column(meaning, f"{power}?({names}){power}?", f"{units}|{further}", any_name=False)

    one_sigma = "1sigma|68%(cl)?|tot|total"
    known = {
        "l": MULTIPOLE,
        "lmin": Column("a band's first l", "(l|ell)(min|lo|low)"),
        "lmax": Column("a band's last l", "(l|ell)(max|hi|high)"),
        "D_l": Column(f"D_l of {ALL_SPECTRA[row].upper()} in uK^2", power, units),
        "error": of_power("an error in uK^2", f"(1|total)?{error}|[de]{power}|\\+-", one_sigma),
        "error_low": of_power("the lower error", f"{error}(lo|low|minus|-)|-d{power}", one_sigma),
        "error_high": of_power(
            "the upper error", f"{error}(hi|high|plus|\\+)|\\+d{power}", one_sigma
        ),
        "variance": of_power("a variance in uK^4", "var|variance|sigma2", "(u|mu|micro)k4"),
        "other": Column("", _OTHER_NAMES, "[tebp]{2}|d(l|ell)|10|.?.?k2"),
    }

    def suffice(found: set[str]) -> bool:
        has_ell = has_windows or "l" in found or {"lmin", "lmax"} <= found
        has_errors = bool({"error", "variance"} & found) or {"error_low", "error_high"} <= found
        return "D_l" in found and has_ell and (has_errors or has_covariance)

    return read_columns(Table(path), known, order, suffice)


def _read_numbered(path: Path, count: int) -> Array:
    """l and then `count` bands, in the order of their numbers if a header counts them."""
    table = Table(path)
    places = table.in_order(count + 1)
    if cells := find_header(table, lambda cells: sum(map(MULTIPOLE.is_named, cells)) == 1):
        places = sorted(places, key=lambda place: not MULTIPOLE.is_named(cells[place]))
        found = [re.fullmatch(r"\D*(\d+)", cells[place]) for place in places[1:]]
        numbers = [int(match[1]) for match in found if match]
        if len(set(numbers)) == count == max(numbers, default=0) - min(numbers, default=0) + 1:
            places[1:] = [places[1 + i] for i in np.argsort(numbers)]
    return table.take(places)


def _planck_windows(centres: Array) -> Matrix | None:
    """The bins of Planck's binned spectra, if those of some adjacent edges have these `centres`.

    A bin averages C_l with the weights l(l+1), and its centre l_b is the same average of l. So its
    value is l_b(l_b+1) times the sum of D_l, over the sum of l(l+1).
    """
    ell = np.arange(MAX_MULTIPOLE + 1.0)
    weights, moments = (np.append(0, np.cumsum(ell**power * (ell + 1))) for power in (1, 2))
    for start in range(2, int(min(centres[0], MAX_MULTIPOLE)) + 1):
        edges = [start]
        for centre in centres:
            ends = slice(edges[-1] + 1, int(2 * centre) - edges[-1] + 3)
            means = (moments[ends] - moments[edges[-1]]) / (weights[ends] - weights[edges[-1]])
            if not (found := np.flatnonzero(np.abs(means - centre) < _CENTRE_ROUNDING)).size:
                break
            edges.append(ends.start + int(found[0]))
        else:
            first, after = np.array([edges[:-1], edges[1:]])
            scales = centres * (centres + 1) * (after - first) / (weights[after] - weights[first])
            return sparse.diags_array(scales) @ between(first, after - 1)
    return None


def _flat_windows(path: Path, table: dict[str, Array], bins: str | None, name: str) -> Matrix:
    if "lmin" in table and "lmax" in table:
        first, last = (_multipoles(path, table[end]) for end in ("lmin", "lmax"))
        if (wrong := np.flatnonzero(first > last)).size:
            raise ValueError(f"{path}: band {wrong[0] + 1} has its lmin above its lmax.")
        pairs, counts = np.unique([first, last], axis=1, return_counts=True)
        if counts.max() > 1:
            low, high = pairs[:, counts.argmax()]
            raise ValueError(f"{path} has the band from l = {low} to {high} more than once.")
        return between(first, last)
    if "l" not in table:
        raise ValueError(f"`columns` needs `l`, or `lmin` and `lmax`; or give `windows.{name}`.")
    ell = table["l"]
    if (wrong := np.flatnonzero(np.diff(ell) <= 0)).size:
        before, after = ell[wrong[0] : wrong[0] + 2]
        if before == after:
            raise ValueError(f"{path} has l = {after:g} more than once.")
        raise ValueError(f"{path}: l must ascend, but {before:g} is followed by {after:g}.")
    are_centres = bins is None and len(ell) > 2 and (ell % 1).any()
    if are_centres and (windows := _planck_windows(ell)) is not None:
        return windows
    expected = np.floor(ell[0]) + np.arange(len(ell))
    if bins is None and (missing := expected[ell != expected]).size:
        raise ValueError(
            f"{path} does not list every multipole: l = {missing[0]:g} is missing. Say what a row "
            "measures: `bins: adjacent` for the mean over a bin that reaches halfway to its "
            "neighbours, or `bins: points` for D_l at that l. Better still, give `windows`, or "
            "the `columns` lmin and lmax."
        )
    if bins == "adjacent" and len(ell) > 1:
        edges = np.convolve(np.pad(ell, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
        edges = _multipoles(path, np.maximum(np.ceil(edges), 2))
        return between(edges[:-1], np.maximum(edges[1:] - 1, edges[:-1]))
    below, above = (_multipoles(path, side(ell)) for side in (np.floor, np.ceil))
    shares = np.append(1 - ell % 1, ell % 1)
    return sparse.csr_array((shares, (np.tile(np.arange(len(ell)), 2), np.append(below, above))))


def _errors(path: Path, table: dict[str, Array]) -> Array:
    if "variance" in table and "error" not in table:
        table["error"] = np.sqrt(np.maximum(table["variance"], 0))
    given = [np.abs(table[name]) for name in ("error_low", "error_high") if name in table]
    if "error" not in table and len(given) < 2:
        raise ValueError(
            "`columns` needs `error`, `variance`, or `error_low` and `error_high`; or give "
            "`covariance`."
        )
    errors = table["error"] if "error" in table else np.mean(given, axis=0)
    if (wrong := np.flatnonzero(errors <= 0)).size:
        raise ValueError(f"{path}: the error of band {wrong[0] + 1} is not positive.")
    return errors


def _multipoles(path: Path, values: Array) -> Array:
    wrong = values[(values % 1 != 0) | (values < 2) | (values > MAX_MULTIPOLE)]
    if wrong.size or not values.size:
        found = f"has l = {wrong[0]:g}" if wrong.size else "has no multipole"
        raise ValueError(f"{path} {found}; each must be a whole number from 2 to {MAX_MULTIPOLE}.")
    return values.astype(int)
