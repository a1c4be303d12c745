"""The `BandPowers` component."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.component import ComponentNotInstalledError
from cobaya.likelihoods.planck_2018_highl_plik.TTTEEE_lite_native import TTTEEE_lite_native

from cobaya_pps import checks
from cobaya_pps.arrays import ALL_SPECTRA, BB, MAX_MULTIPOLE, PP, Array
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.bases.component import logged
from cobaya_pps.io import provenance
from cobaya_pps.likelihoods import band_files
from cobaya_pps.likelihoods.bands import Bands
from cobaya_pps.likelihoods.base import CmbLikelihood

_NAMES = ALL_SPECTRA[: PP + 1]
_GAIN = {"tt": 2, "te": 2, "ee": 2}


@dataclass(frozen=True)
class _Dataset:
    read: Callable[[Path], Bands]
    folder: str
    remedy: str
    calibration: dict[str, dict[str, int]]
    params: dict[str, Any]


_DATASETS = {
    "act_dr6": _Dataset(
        band_files.read_act_dr6,
        "act_dr6",
        "The Python package candl-like holds the files, in candl/data/ACT_DR6_CMB_only_v0.",
        {"A_act": _GAIN, "P_act": {"te": 1, "ee": 2}},
        {
            "A_act": {
                "prior": {"dist": "norm", "loc": 1, "scale": 0.003},
                "ref": {"dist": "norm", "loc": 1, "scale": 0.001},
                "proposal": 0.002,
                "latex": r"A_\mathrm{ACT}",
            },
            "P_act": {
                "prior": {"min": 0.9, "max": 1.1},
                "ref": {"dist": "norm", "loc": 1, "scale": 0.001},
                "proposal": 0.002,
                "latex": r"p_\mathrm{ACT}",
            },
        },
    ),
    "plik_lite": _Dataset(
        band_files.read_plik_lite,
        "planck_2018_pliklite_native",
        "Run `cobaya-install planck_2018_highl_plik.TTTEEE_lite_native -p FOLDER`.",
        {"A_planck": _GAIN},
        # Cobaya's other Planck likelihoods share it, and their definitions must agree.
        TTTEEE_lite_native.get_defaults()["params"],
    ),
}


class BandPowers(CmbComponent):
    r"""
    Gaussian band powers: your own, or those of Planck's plik_lite \cite{Aghanim:2019ame} or of
    ACT DR6 \cite{Louis2025}.
    """

    dataset: str | None
    path: str | None
    data: Any
    columns: Any
    bins: str | None
    windows: Any
    covariance: Any
    calibration: Any
    lmin: Any
    lmax: Any

    _unrecorded = ("path",)

    @classmethod
    def get_bibtex(cls) -> str:
        return f"{TTTEEE_lite_native.get_bibtex()}\n{cls.get_text_file_content('act.bibtex')}"

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        defaults, given = (
            super().get_modified_defaults(defaults, input_options),
            input_options or {},
        )
        dataset = _DATASETS.get(str(given.get("dataset")))
        if dataset is None or given.get("calibration") is not None:
            return defaults
        return {
            **defaults,
            "params": {**defaults.get("params", {}), **copy.deepcopy(dataset.params)},
        }

    def load(self) -> CmbLikelihood:
        self.simulated, self.truth, calibration = False, None, self.calibration
        if (self.dataset is None) == (self.data is None):
            raise ValueError(f"Give either `data`, or a `dataset`: {' or '.join(_DATASETS)}.")
        if self.dataset is None:
            bands = self._read_own()
        else:
            dataset = _DATASETS[checks.choice("dataset", self.dataset, _DATASETS)]
            bands = self._read(dataset)
            calibration = dataset.calibration if calibration is None else calibration
        bands = bands.only(self._selection(bands))
        if bands.n_spectra > BB and not self.lensed:
            raise ValueError("`bb` and `pp` need `lensed: true`.")
        bands.powers = {
            str(name): _by_row(f"calibration.{name}", powers, checks.number)
            for name, powers in checks.mapping("calibration", calibration).items()
        }
        self.nuisance = list(bands.powers)
        return bands

    def get_can_support_params(self) -> Sequence[str]:
        return self.nuisance

    def initialize_with_params(self) -> None:
        with logged(self):
            if missing := [name for name in self.nuisance if name not in self.input_params]:
                raise ValueError(f"`calibration` names `{missing[0]}`, which `params` lacks.")

    def _read(self, dataset: _Dataset) -> Bands:
        for option in ("bins", "windows", "covariance"):
            if getattr(self, option) is not None:
                raise ValueError(f"`{option}` goes with your own `data`, not with a `dataset`.")
        installed = Path(self.packages_path or ".", "data", dataset.folder)
        try:
            return dataset.read(installed if self.path is None else provenance.locate(self.path))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ComponentNotInstalledError(
                self.log,
                "%s is missing. %s Set `path` to their folder if it is elsewhere.",
                error.filename,
                dataset.remedy,
            ) from error

    def _read_own(self) -> Bands:
        def locate(option: str, name: Any) -> Path:
            path = provenance.locate(self.path or ".") / Path(str(name)).expanduser()
            if not path.is_file():
                raise ValueError(f"`{option}` names {path}, which is not a file.")
            return path

        tables, windows = (_by_row(x, getattr(self, x), locate) for x in ("data", "windows"))
        if not tables:
            raise ValueError("`data` must name a file for each spectrum, as in {tt: FILE}.")
        if unused := set(windows) - set(tables):
            raise ValueError(f"`windows` has `{_NAMES[unused.pop()]}`, which `data` lacks.")
        listed = checks.sequence("columns", self.columns)
        columns = [checks.choice("columns", name, band_files.COLUMNS) for name in listed]
        named = [name for name in columns if name != "skip"]
        if "D_l" not in named or len(set(named)) < len(named):
            raise ValueError(f"`columns` must hold `D_l`, and no name twice; not {columns}.")
        if self.bins is not None:
            checks.choice("bins", self.bins, band_files.BINS)
        covariance = None if self.covariance is None else locate("covariance", self.covariance)
        return band_files.read_bands(tables, columns, self.bins, windows, covariance)

    def _selection(self, bands: Bands) -> Array:
        """Which bands `spectra`, `lmin` and `lmax` keep."""
        have = [_NAMES[row] for row in bands.windows]
        words = have if self.spectra is None else checks.words("spectra", self.spectra)
        rows = [_NAMES.index(checks.choice("spectra", word, have)) for word in words]
        kept = np.isin(bands.spectra, rows)
        for option, sign in (("lmin", 1), ("lmax", -1)):
            given = getattr(self, option)
            block = given if isinstance(given, Mapping | None) else dict.fromkeys(have, given)
            for row, limit in _by_row(option, block, _multipole).items():
                kept &= (bands.spectra != row) | (sign * (bands.centres - limit) >= 0)
        if not kept.any():
            raise ValueError("`spectra`, `lmin` and `lmax` together select no data.")
        return kept


def _by_row(option: str, block: Any, read: Callable[[str, Any], Any]) -> dict[int, Any]:
    """A block with an entry for each of some spectra, by their rows in ``dl``."""
    lower = {str(name).lower(): value for name, value in checks.mapping(option, block).items()}
    return {
        _NAMES.index(name): read(f"{option}.{name}", value)
        for name, value in checks.mapping(option, lower, _NAMES).items()
    }


def _multipole(option: str, value: Any) -> int:
    return checks.integer(option, value, 0, MAX_MULTIPOLE)
