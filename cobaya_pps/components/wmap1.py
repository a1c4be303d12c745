"""The `WMAP1` component."""

from pathlib import Path
from typing import Any

import numpy as np
from cobaya.component import ComponentNotInstalledError
from cobaya.log import get_logger

from cobaya_pps import checks
from cobaya_pps.arrays import TT, Array
from cobaya_pps.bridge.bases.cmb import CmbComponent
from cobaya_pps.bridge.true_sky import true_sky
from cobaya_pps.io import provenance
from cobaya_pps.likelihoods import wmap_download, wmap_files
from cobaya_pps.likelihoods.base import CmbLikelihood
from cobaya_pps.likelihoods.wmap import load_wmap1

_OPTIONS = (
    "spectra",
    "tt_off_diagonal",
    "te_off_diagonal",
    "lmin",
    "lmax",
    "multipoles",
    "replace_tt",
    "exact_lmax",
)
_REMEDY = (
    "Download the data with `cobaya-install cobaya_pps.WMAP1 -p FOLDER`, "
    "or set `path` to a folder that holds WMAP's first-year likelihood files."
)


class WMAP1(CmbComponent):
    r"""
    WMAP first-year TT and TE likelihood \cite{Verde2003,Hinshaw2003,Kogut2003}.
    """

    path: str | None
    mock: Any
    replace_tt: Any
    exact_lmax: int
    tt_off_diagonal: bool
    te_off_diagonal: bool

    _unrecorded = ("path",)

    def folder(self) -> Path:
        """Where the files are."""
        if self.path is not None:
            return provenance.locate(self.path)
        if not self.packages_path:
            raise ComponentNotInstalledError(self.log, "The data are not installed. %s", _REMEDY)
        return Path(self.get_path(self.packages_path))

    def load(self) -> CmbLikelihood:
        self.simulated, self.truth = wmap_files.is_mock(self.folder()), None
        options = {name: getattr(self, name) for name in _OPTIONS}
        try:
            data = load_wmap1(self.folder(), **options)
            return data if self.mock is None else data.replaced(self._draw(options))
        except (FileNotFoundError, NotADirectoryError) as error:
            remedy = _REMEDY
            if (name := Path(error.filename).name).endswith("_offdiag.dat"):
                remedy += f" To do without this file, set `{name[:2]}_off_diagonal: false`."
            raise ComponentNotInstalledError(
                self.log, "%s is missing. %s", error.filename, remedy
            ) from error

    def _draw(self, options: dict[str, Any]) -> Array:
        """A mock sky, laid out like ``dl``. It does not depend on the multipoles in use."""
        if self.replace_tt:
            raise ValueError("`replace_tt` has no real data to replace in a `mock`.")
        defaults = {"spectrum": None, "cosmology": None, "seed": 0}
        mock = checks.settings("mock", defaults, self.mock)
        rng = np.random.default_rng(checks.integer("mock.seed", mock["seed"], 0))
        whole = load_wmap1(self.folder(), **{k: v for k, v in options.items() if k in _OPTIONS[:3]})
        self.truth, dl = true_sky(mock["spectrum"], mock["cosmology"], whole.lmax, self.lensed)
        self.simulated, values = True, np.full_like(dl, np.nan)
        for one in whole.mocks(dl, rng, 1).measurements(dl):
            values[one.spectrum, one.ell] = one.data[0]
        if (values[TT, 2 : self.exact_lmax + 1] <= 0).any():
            raise ValueError("`exact_lmax` reaches a multipole whose mock TT is not positive.")
        self.mpi_info("These data are SIMULATED (seed %d).", mock["seed"])
        return values

    @classmethod
    def get_path(cls, path: str) -> str:
        """The data's folder under Cobaya's packages folder."""
        return str(Path(path, "data", "wmap1"))

    @classmethod
    def is_installed(cls, path: str, data: bool = True, **_: Any) -> bool:
        """Whether all four files are the originals. `path` may be either of the two folders."""
        return not data or any(
            not wmap_download.unverified(Path(folder)) for folder in (path, cls.get_path(path))
        )

    @classmethod
    def install(cls, path: str, data: bool = True, **_: Any) -> bool:
        """Download whichever files are missing or altered."""
        log, folder = get_logger("WMAP1"), Path(cls.get_path(path))
        for name in wmap_download.unverified(folder) if data else []:
            log.info("Downloading %s", name)
            try:
                wmap_download.fetch(name, folder)
            except (OSError, ValueError) as error:
                log.error("%s could not be installed. %s", name, error)
                log.error("If you have a copy of the files, give its folder as the option `path`.")
                return False
        return True
