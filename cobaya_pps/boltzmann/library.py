"""The CAMB of this process.

Python can hold only one, so none is imported until a model has said which it wants.
"""

import hashlib
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

LOCK = threading.RLock()
"""To hold while CAMB runs, since its Fortran keeps global state."""


class CosmologyError(ValueError):
    """CAMB has no answer for these cosmological parameters."""


def module() -> Any:
    """The ``camb`` that is loaded, or else the one on Python's path."""
    return import_module("camb")


def folder() -> Path:
    """Where its library and its data are."""
    return Path(module().__file__).resolve().parent


def release() -> tuple[int, ...]:
    """The first two numbers of its version."""
    return tuple(map(int, module().__version__.split(".")[:2]))


@cache
def build() -> str:
    """A digest of its library, code and data, which change if it is edited or recompiled."""
    paths = sorted(path for path in folder().iterdir() if path.is_file())
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def with_this_camb(job: Callable[..., Result]) -> Callable[..., Result]:
    """`job`, such that a worker or another rank that receives it loads the same CAMB."""
    return partial(_call, _Location(), job)


class _Location:
    def __reduce__(self) -> tuple[Any, ...]:
        return _load, (str(folder().parent),)


def _load(parent: str) -> None:
    sys.path.insert(0, parent)
    try:
        module()
    finally:
        sys.path.remove(parent)


def _call(location: object, job: Callable[..., Result], *args: Any) -> Result:
    return job(*args)
