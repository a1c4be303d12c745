"""Naming and reading the files of the cache."""

import hashlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps import __version__
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import library
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.io import archives
from cobaya_pps.response.projection import basis_on_grid
from cobaya_pps.spectrum.basis import Basis

UNWRITABLE = "The CAMB runs cannot be cached; set `cache` elsewhere. %s"

_log = logging.getLogger("emulator")


def digest(settings: list[Any], basis: Basis, *arrays: Array) -> str:
    """A name for what CAMB gives with `settings` on `basis`, which `arrays` also describe."""
    settings = [
        __version__,
        library.module().__version__,
        library.build(),
        derived_names(),
        *settings,
    ]
    result = hashlib.sha256(json.dumps(settings, sort_keys=True, default=repr).encode())
    nodes = np.random.default_rng(0).random(basis.size)
    shape = basis_on_grid(basis, np.geomspace(5e-6, 3, 4096)) @ nodes
    for array in (*arrays, basis.functions.edges, shape):
        result.update(np.asarray(array, dtype=np.float32).tobytes())
    return result.hexdigest()[:32]


def read(path: Path, names: set[str]) -> dict[str, Array] | None:
    """The arrays `names` in `path`, or None if it is missing or damaged."""
    try:
        with archives.reading(path) as read:
            return {name: read(name) for name in names}
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (archives.Damaged, OSError) as error:
        _log.warning("%s cannot be read, and will be computed again. %s", path, error)
    return None


def kept(path: Path, compute: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """The arrays of a kernel from `path`, or else computed and written there."""
    if (arrays := read(path, {"matrix", "extras", "derived"})) is None:
        arrays = compute()
        try:
            archives.write(path, arrays)
        except OSError as error:
            _log.warning(UNWRITABLE, error)
    return arrays
