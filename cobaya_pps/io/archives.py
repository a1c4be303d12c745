"""NumPy archives, for the cache and for results. They hold no pickle, and damage never passes."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array
from cobaya_pps.io.files import replacing


class Damaged(ValueError):
    """A file is not the archive that was written."""


def write(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write `arrays` to `path`, whole or not at all."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


@contextmanager
def reading(path: Path) -> Iterator[Callable[[str], Array]]:
    """Yield a function that reads one array by name. Any error in the block becomes `Damaged`."""

    def read(name: str) -> Array:
        with archive.open(f"{name}.npy") as member:
            array = np.lib.format.read_array(member, allow_pickle=False)
            # The checksum is tested only at the end, which a damaged shape would stop short of.
            if member.read(1):
                raise ValueError(f"`{name}` is longer than it says")
        return array

    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield read
        except Exception as error:  # One changed byte can raise any of a dozen kinds.
            raise Damaged(str(error)) from error
