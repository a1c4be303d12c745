"""Writing files without losing what is there."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part{path.suffix}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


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
