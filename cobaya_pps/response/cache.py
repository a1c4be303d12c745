"""Naming and reading the files of the cache."""

import hashlib
import json
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import camb
import numpy as np

from cobaya_pps import __version__, archives
from cobaya_pps.arrays import Array
from cobaya_pps.response.boltzmann import derived_names
from cobaya_pps.response.projection import basis_on_grid
from cobaya_pps.spectrum.basis import Basis

UNWRITABLE = "The CAMB runs cannot be cached; set `cache` elsewhere. %s"

_log = logging.getLogger("emulator")


def digest(settings: list[Any], basis: Basis, *arrays: Array) -> str:
    """A name for what CAMB gives with `settings` on `basis`, which `arrays` also describe."""
    settings = [__version__, camb.__version__, derived_names(), *settings]
    result = hashlib.sha256(json.dumps(settings, sort_keys=True, default=repr).encode())
    nodes = np.random.default_rng(0).random(basis.size)
    shape = basis_on_grid(basis, np.geomspace(5e-6, 3, 4096)) @ nodes
    for array in (*arrays, basis.functions.edges, shape):
        result.update(np.asarray(array, dtype=np.float32).tobytes())
    return result.hexdigest()[:32]


@cache
def camb_build() -> str:
    """A digest of CAMB's library, code and data, which change if it is edited or recompiled."""
    paths = sorted(path for path in Path(camb.__file__).parent.iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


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
