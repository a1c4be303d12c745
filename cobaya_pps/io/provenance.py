"""The record of the files and functions that a result was made from.

Readers report what they read to every `tracking` block that is open. A block that is given the
record of a stored chain finds that chain's files, and refuses any that has changed.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps import __version__
from cobaya_pps.arrays import Array

_ROUNDING = 1e-10  # Of a function's checksums, from one machine to another.
_REMEDY = "Restore it, or run a new chain."
_open: ContextVar[tuple["Inputs", ...]] = ContextVar("inputs", default=())


class Inputs:
    """What has been read, to be compared with a `stored` result of `record`.

    Attributes
    ----------
    files
        For each file's name, its path as it was given and its SHA-256.
    functions
        For each option that holds a function, checksums of its values.
    origin, folder
        Where the chain was run; and where relative paths start, which is the current folder unless
        only that one holds the stored files.
    """

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self._stored = stored
        self.camb: str | None = None
        self.files: dict[str, dict[str, str]] = {}
        self.functions: dict[str, list[float]] = {}
        self.origin = Path(stored.get("folder") or Path.cwd())
        self.folder = (
            self.origin if not self._holds(Path()) and self._holds(self.origin) else Path()
        )

    def record(self) -> dict[str, Any]:
        """All that was read, in types that JSON takes."""
        is_local = self.functions or any(
            not Path(x["path"]).is_absolute() for x in self.files.values()
        )
        found = {"files": self.files, "functions": self.functions}
        folder = self.origin if self.functions else self.folder.resolve()
        return found | ({"folder": str(folder)} if is_local else {})

    def add_file(self, path: Path, sha256: str) -> None:
        if self.folder != Path() and path.is_relative_to(self.folder):
            path = path.relative_to(self.folder)
        name, entry = path.name, {"path": str(path), "sha256": sha256}
        while self.files.get(name, entry)["path"] != entry["path"]:  # Another of the same name.
            name += "'"
        self.files[name] = entry
        if self._stored.get("files", {}).get(name, entry)["sha256"] != sha256:
            raise ValueError(
                f"{path} has changed: it is not the file that the chain was run with. {_REMEDY}"
            )

    def add_function(self, option: str, checksums: list[float]) -> None:
        self.functions[option] = checksums
        before = self._stored.get("functions", {}).get(option, checksums)
        if len(before) != len(checksums) or not np.allclose(before, checksums, _ROUNDING, 0):
            raise ValueError(
                f"`{option}` has changed: it does not give the values that it gave when the chain "
                f"was run, so its code or a file that it reads was edited. {_REMEDY}"
            )

    def _holds(self, folder: Path) -> bool:
        files = [(Path(x["path"]), x["sha256"]) for x in self._stored.get("files", {}).values()]
        return all(
            (folder / path).is_file() and _sha256(folder / path) == sha256
            for path, sha256 in files
            if not path.is_absolute()
        )


@contextmanager
def tracking(stored: Mapping[str, Any] | None = None) -> Iterator[Inputs]:
    """Collect what the block reads. Anything that differs from `stored` raises ValueError."""
    token = _open.set((*_open.get(), inputs := Inputs(stored or {})))
    try:
        yield inputs
    finally:
        _open.reset(token)


def locate(name: Any) -> Path:
    """The file or folder that a user's option names."""
    return (_open.get()[-1].folder if _open.get() else Path()) / Path(str(name)).expanduser()


def origin() -> Path:
    """The folder in which the chain that is being read was run; by default the current one."""
    return _open.get()[-1].origin if _open.get() else Path.cwd()


def note_file(path: Path) -> None:
    """Record a file that is about to be read."""
    if blocks := _open.get():
        sha256 = _sha256(path)
        for inputs in blocks:
            inputs.add_file(path, sha256)


def note_function(option: str, values: Array) -> None:
    """Record a function by its `values`, with a row for each set of its parameters.

    Its text would miss the helpers and the files that it uses, and would change with a comment.
    """
    weights = 1 + np.modf(np.arange(values.shape[-1]) ** 2 * 2**-0.5)[0]
    checksums = (np.nan_to_num(np.abs(values), posinf=0) ** 0.25 @ weights).tolist()
    for inputs in _open.get():
        inputs.add_function(option, checksums)


def note_camb(version: str) -> None:
    """Record the version of CAMB in use."""
    for inputs in _open.get():
        inputs.camb = version


def summary() -> dict[str, Any]:
    """The versions, and all that the outermost block has read."""
    inputs = _open.get()[0] if _open.get() else Inputs({})
    files = {entry["path"]: entry["sha256"] for entry in inputs.files.values()}
    versions = {"cobaya_pps": __version__, "camb": inputs.camb}
    return {**versions, "files": files, "functions": dict(inputs.functions)}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
