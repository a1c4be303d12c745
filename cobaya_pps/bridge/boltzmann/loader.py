"""Loading the CAMB that Cobaya's own ``camb`` component would."""

import logging
from pathlib import Path

from cobaya.component import load_external_module
from cobaya.theories.camb import CAMB
from cobaya.tools import VersionCheckError

from cobaya_pps.boltzmann import library
from cobaya_pps.io import provenance

_OLDEST = "1.6"


def load_camb(
    path: str | None, packages_path: str | None, ignore_obsolete: bool, log: logging.Logger
) -> str:
    """Load it from `path`, or the packages folder, or else Python's path; return its version."""
    installed = CAMB.get_path(packages_path) if packages_path else None
    try:
        camb = load_external_module(
            "camb",
            path=path,
            install_path=installed,
            min_version=None if ignore_obsolete else _OLDEST,
            get_import_path=CAMB.get_import_path,
            logger=log,
            not_installed_level="debug",
        )
    except VersionCheckError as error:
        raise ValueError(f"{error} To use it even so, set `ignore_obsolete: true`.") from error
    is_passed_over = installed and not path and not library.folder().is_relative_to(installed)
    if is_passed_over and any(Path(str(installed), "camb").glob("camb*.[sd][ol]*")):
        log.warning(
            "The CAMB in %s is not used, as this process had already imported that in %s. Import "
            "`camb` only once the model is built.",
            installed,
            library.folder(),
        )
    provenance.note_camb(camb.__version__)
    return str(camb.__version__)
