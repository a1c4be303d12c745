"""The cache of what CAMB has computed: the names of its files, and its limit of size."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps import __version__, checks
from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import library
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.io import archives

UNWRITABLE = "The CAMB runs cannot be cached; set `cache` elsewhere. %s"
SIZE_VARIABLE = "COBAYA_PPS_CACHE_GB"

_DEFAULT_GB = 5.0
_SMALL = 20_000  # Bytes. Such files come in hundreds, so only one in 16 has the folder measured.
# The folder may be the user's own, and hold other files.
_OWN_NAME = re.compile(r"(kernel-|halofit-)?[0-9a-f]{32}(-[0-9a-f]{16})?")
_log = logging.getLogger("emulator")


def digest(settings: list[Any], *arrays: Array) -> str:
    """A name for what this CAMB gives with `settings` and `arrays`."""
    camb = [library.module().__version__, library.build(), derived_names()]
    text = json.dumps([__version__, *camb, *settings], sort_keys=True, default=repr)
    result = hashlib.sha256(text.encode())
    for value in (x for block in settings if isinstance(block, Mapping) for x in block.values()):
        if isinstance(value, str) and Path(value).is_file():  # Such as a table for BBN.
            result.update(Path(value).read_bytes())
    for array in arrays:
        result.update(np.asarray(array, dtype=np.float32).tobytes())
    return result.hexdigest()[:32]


def read(path: Path, names: set[str]) -> dict[str, Array] | None:
    """The arrays `names` in `path`, or None if it is missing or damaged."""
    try:
        with archives.reading(path) as read:
            arrays = {name: read(name) for name in names}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (archives.Damaged, OSError) as error:
        _log.warning("%s cannot be read, and will be computed again. %s", path, error)
        return None
    with suppress(OSError):  # A cache may be read-only.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return arrays


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write `arrays` to `path`, and delete the files used longest ago that exceed the limit."""
    room = size_limit()
    archives.write(path, arrays)
    if path.stat().st_size < _SMALL and path.stem[-1] != "0":
        return
    own = [one for one in path.parent.glob("*.npz") if _OWN_NAME.fullmatch(one.stem)]
    with suppress(FileNotFoundError):  # Another process is doing the same.
        for other in sorted(own, key=lambda one: (one != path, -one.stat().st_atime_ns)):
            if (room := room - other.stat().st_size) < 0 and other != path:
                other.unlink()


def kept(
    path: Path | None, names: set[str], compute: Callable[[], dict[str, Array]]
) -> dict[str, Array]:
    """The arrays `names` from `path`, or else computed and written there."""
    if path is None:
        return compute()
    if (arrays := read(path, names)) is None:
        arrays = compute()
        try:
            write(path, arrays)
        except OSError as error:
            _warn_once(path.parent, error.strerror)
    return arrays


def size_limit() -> float:
    """In bytes."""
    given = os.environ.get(SIZE_VARIABLE) or _DEFAULT_GB
    with suppress(ValueError):
        given = float(given)
    return 1e9 * checks.number(SIZE_VARIABLE, given, above=0)


@cache
def _warn_once(folder: Path, reason: str | None) -> None:
    _log.warning(UNWRITABLE, f"{folder}: {reason}")
