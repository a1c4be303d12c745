"""The one reader of numeric text tables."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array

MAX_BYTES = 200 * 2**20

# Separators and quotes become spaces, and Fortran's 1.0D+3 becomes 1.0E+3.
_PLAIN = str.maketrans({",": " ", ";": " ", "|": " ", '"': " ", "D": "E", "d": "e", "\u2212": "-"})
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def read_table(path: Path, columns: int) -> Array:
    """Read a table of finite numbers with the given number of `columns`.

    Values may be separated by spaces, tabs, commas or semicolons. Empty rows, ``#`` comments, and
    any title or header above the first row of numbers are skipped. A ``.gz`` file is unpacked.
    """
    opener: Any = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = "" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not gzipped: {error}") from error
    if max(path.stat().st_size, len(text)) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    lines = text.translate(_PLAIN).split("\n")
    first = next((i for i, line in enumerate(lines) if _starts_table(_cells(line))), None)
    if first is None:
        raise ValueError(f"{path} has no row of numbers. It must be a table in UTF-8 text.")
    try:
        table = np.loadtxt(lines[first:], ndmin=2)
        if table.shape[1] == columns and np.isfinite(table).all():
            return table
    except ValueError:
        pass  # NumPy does not count skipped lines, so find the line here.
    for index in range(first, len(lines)):
        cells = _cells(lines[index])
        if cells and not (len(cells) == columns and _all_numbers(cells)):
            raise ValueError(_describe(path, index, text.split("\n")[index], cells, columns))
    raise ValueError(f"{path} holds a value that cannot be read as a finite number.")


def _cells(line: str) -> list[str]:
    return line.partition("#")[0].split()


def _all_numbers(cells: list[str]) -> bool:
    return bool(cells) and all(_NUMBER.fullmatch(cell) for cell in cells)


def _starts_table(cells: list[str]) -> bool:
    """Whether this is a row of data, sound or not, and so no title or header."""
    numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    return bool(cells) and numeric[0] and 2 * sum(numeric) > len(cells)


def _describe(path: Path, index: int, line: str, cells: list[str], columns: int) -> str:
    if not _all_numbers(cells):
        cause = "holds something other than a number"
    elif len(cells) < columns:
        cause = f"has {len(cells)} of {columns} values; the file may be cut short"
    else:
        cause = f"has {len(cells)} values, not {columns}"
        if "," in line:
            cause += "; write numbers with a decimal point and no comma"
    return f"{path}, line {index + 1}, {cause}: {line.strip()[:80]!r}"
