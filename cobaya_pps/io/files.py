"""Writing files without losing what is there."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{8}\.part(\.[^.]*)?")

_held_back: dict[Path, Path | None] = {}
"""The paths whose files `writing` will replace at its end, and any new file for each."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part{path.suffix}")
    try:
        yield scratch
        if path in _held_back:
            _held_back[path] = scratch
        else:
            scratch.replace(path)
    except BaseException as error:
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(scratch)):
            error.filename = str(path)
        if scratch.exists():
            scratch.unlink()
        raise


@contextmanager
def writing(paths: Sequence[Path], force: bool) -> Iterator[None]:
    """Claim all the `paths` that one result may have, for a block that computes and writes it.

    A second run with the same output, or a folder that cannot be written, is refused before the
    work. With `force` an earlier result stays whole until the block completes, and then all of it
    goes, since a file left over would pass for part of the new one.
    """
    if not paths:
        yield
        return
    with _locked(paths[0]):
        refuse_overwrite(paths, force)
        clear_scratch(paths)
        held = paths if any(path.exists() for path in paths) else []
        _held_back.update(dict.fromkeys(held))
        try:
            yield
            for path in held:
                if (scratch := _held_back[path]) is None:
                    path.unlink(missing_ok=True)
                else:
                    scratch.replace(path)
        finally:
            for path in held:
                if scratch := _held_back.pop(path, None):
                    scratch.unlink(missing_ok=True)


def newest(path: Path) -> Path:
    """Where the file last written to `path` is now."""
    return _held_back.get(path) or path


def clear_scratch(paths: Sequence[Path]) -> None:
    """Remove what a killed run left of `paths`. Call it only under a lock on them."""
    wanted = set(paths)
    for folder in {path.parent for path in paths}:
        for found in folder.glob(".*.part*"):
            if (match := _SCRATCH.fullmatch(found.name)) and folder / match[1] in wanted:
                found.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, summary: dict[str, Any]) -> None:
    """Write a result's `summary` to `path` whole or not at all."""
    write_text(path, json.dumps(summary, indent=2) + "\n")


def refuse_overwrite(paths: Iterable[Path], force: bool) -> None:
    """Raise FileExistsError if any of `paths` exists, unless `force`."""
    existing = [path for path in paths if path.exists()]
    if existing and not force:
        others = f" (and {len(existing) - 1} more)" if len(existing) > 1 else ""
        raise FileExistsError(
            f"{existing[0]}{others} exists already. "
            "Overwrite with --force (force=True in Python), or write somewhere else."
        )


def output_path(prefix: str | Path, name: str) -> Path:
    """The file `name` under a Cobaya output prefix, where a final slash means a folder."""
    text = str(prefix)
    return Path(text + name if text.endswith(("/", "\\")) else f"{text}.{name}")


def output_paths(prefix: str | Path | None, *names: str) -> list[Path]:
    """`output_path` for each of `names`; none without a prefix."""
    return [] if prefix is None else [output_path(prefix, name) for name in names]


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout  # `cobaya-pps --help` need not wait for it.

    marker = path.with_name(f".{path.name}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(marker, timeout=0).acquire()
    except Timeout:
        raise FileExistsError(
            f"Another run is writing {path}. Wait for it, or write somewhere else."
        ) from None
    except OSError as error:
        raise OSError(
            f"{path} cannot be written: {error.strerror or error}. Give another `output`."
        ) from error
    with held:
        try:
            yield
        finally:
            marker.unlink(missing_ok=True)
