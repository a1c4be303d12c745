"""The `WMAP1` component."""

from pathlib import Path
from typing import Any

from cobaya.component import ComponentNotInstalledError
from cobaya.log import get_logger

from cobaya_pps.components.cmb import CmbComponent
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
    tt_off_diagonal: bool
    te_off_diagonal: bool

    _unrecorded = ("path",)
    _at_resume_prefer_new = (*CmbComponent._at_resume_prefer_new, "path")

    def folder(self) -> Path:
        """Where the files are."""
        if self.path is not None:
            return Path(str(self.path)).expanduser()
        if not self.packages_path:
            raise ComponentNotInstalledError(self.log, "The data are not installed. %s", _REMEDY)
        return Path(self.get_path(self.packages_path))

    def load(self) -> CmbLikelihood:
        self.simulated = wmap_files.is_mock(self.folder())
        try:
            return load_wmap1(self.folder(), **{name: getattr(self, name) for name in _OPTIONS})
        except (FileNotFoundError, NotADirectoryError) as error:
            remedy = _REMEDY
            if (name := Path(error.filename).name).endswith("_offdiag.dat"):
                remedy += f" To do without this file, set `{name[:2]}_off_diagonal: false`."
            raise ComponentNotInstalledError(
                self.log, "%s is missing. %s", error.filename, remedy
            ) from error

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
