"""The one reader of numeric text tables."""

import csv
import gzip
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_pps.arrays import Array

MAX_BYTES = 200 * 2**20
MULTIPOLE = "(l|ell)(eff|mid|cent(er|re))?|multipole"
NUMBERED = r"[a-z]*(\d+)"
"""Names of columns for `read_table`. The second is for a series such as band1, band2."""

_PLAIN = str.maketrans({"D": "E", "d": "e", "\u2212": "-"})  # Fortran writes 1.0D+3.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.ASCII | re.IGNORECASE)
_NO_DATA = re.compile(r"[\s,;|\"`]*(#(?!N/A|[A-Z/0]+[!?]).*)?")  # Not a spreadsheet's error.
_BARE_EXPONENT = re.compile(r"(\.\d+)([-+]\d{3})\b")  # Fortran's 0.1-100.
_DECIMAL_COMMA = re.compile(r"\b0,\d|\d{4},\d|\d,(\d{1,2}|\d{4,})(?!\d)")  # No thousands.
_FAILED = re.compile(r"n/?a|null|none|missing|[-?*]+|#\S+|[\d.\uff0e]+", re.IGNORECASE)
_UNITS = re.compile(r"\s*(\[.*?\]|\(.*?\))")


def read_table(path: Path, columns: int | Sequence[str | None]) -> Array:
    """Read a table of finite numbers.

    Values may be separated by spaces, tabs, commas or semicolons. Empty rows, ``#`` comments,
    columns of labels, and all above the first row of numbers are skipped. A ``.gz`` is unpacked.

    Parameters
    ----------
    columns
        How many there are. Or for each a pattern that its name matches, in lower case and without
        units or punctuation; None leaves it out. A header with all the names gives their places.
    """
    lines = _text(path).split("\n")
    names: list[str | None] = [""] * columns if isinstance(columns, int) else list(columns)
    numbered = [i for i, line in enumerate(lines) if not _NO_DATA.fullmatch(line)]
    starts = (at for at, i in enumerate(numbered) if _starts_table(lines[i], len(names)))
    if (start := next(starts, None)) is None:
        raise ValueError(f"{path} has no row of numbers. It must be a table in UTF-8 text.")
    numbered = numbered[start:]
    body = "\n".join([lines[i].partition("#")[0] for i in numbered]).translate(_PLAIN)
    separator = _separator(body.partition("\n")[0])
    if separator != "," and "," in body and "." not in body and _DECIMAL_COMMA.search(body):
        body = body.replace(",", ".")
    rows = body.split("\n")

    def fault(index: int, cause: str) -> ValueError:
        line = numbered[index]
        return ValueError(f"{path}, line {line + 1}, {cause}: {lines[line].strip()[:80]!r}")

    first = _cells(rows[0], separator)
    named = _named(path, lines[: numbered[0]], separator, len(first), names)
    own = _unlabelled(first, len(names)) if named is None else named
    if named is None and len(own) != len(names):
        raise fault(0, _wrong_width(first, len(names), lines[numbered[0]], separator))
    kept = own if named else [i for i, name in zip(own, names, strict=True) if name is not None]
    # A column that is passed over as labels must hold no number, or it is one of data with a gap.
    labels = set() if named else set(range(len(first))) - set(own)
    unread: Any = {
        i: _label if i in labels else _nothing for i in set(range(len(first))) - set(kept)
    }
    try:
        table = np.loadtxt(rows, delimiter=separator, converters=unread, quotechar='"', ndmin=2)
        if len(table) == len(rows) and np.isfinite(table).all():
            return table[:, kept]
    except ValueError:
        pass  # Go row by row, which is slower but forgives more, and can say what is wrong.
    table = np.empty((len(rows), len(kept)))
    for index, row in enumerate(rows):
        cells = _cells(row, separator)
        cells += [""] * (len(first) - len(cells)) * (not first[-1])
        if len(cells) < len(first) or any(cells[len(first) :]):
            raise fault(index, _wrong_width(cells, len(first), lines[numbered[index]], separator))
        if any(_NUMBER.fullmatch(cells[i]) for i in labels):
            raise fault(
                0, f"has text or a gap in a column where line {numbered[index] + 1} has a number"
            )
        for place, i in enumerate(kept):
            if not (_NUMBER.fullmatch(cells[i]) and np.isfinite(value := float(cells[i]))):
                raise fault(index, _wrong_cell(cells[i], i))
            table[index, place] = value
    return table


def _text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = "" if path.stat().st_size > MAX_BYTES else file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not gzipped: {error}") from error
    if max(path.stat().st_size, len(text)) > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    if "\0" in text[:1000]:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, or if gzipped name it *.gz.")
    return text


def _starts_table(line: str, width: int) -> bool:
    """Whether this is a row of data, sound or not, and so no title or header."""
    words = re.findall(r'[^\s,;|"]+', _BARE_EXPONENT.sub(r"\1e\2", line.translate(_PLAIN)))
    numeric = [bool(_NUMBER.fullmatch(word)) for word in words]
    if any(numeric):  # A first row with a value that failed must not pass for a title.
        numeric = [bool(_NUMBER.fullmatch(word) or _FAILED.fullmatch(word)) for word in words]
    return 2 * sum(numeric) + numeric[0] > len(words) or (numeric[0] and len(words) == width)


def _separator(row: str) -> str | None:
    """None for white space. A comma is no separator if that parts numbers too."""
    marks = ";|" if re.search(r"\d\s+[-+]?\d", row) else ";|,"
    return next((mark for mark in marks if mark in row), None)


def _cells(row: str, separator: str | None) -> list[str]:
    row = _BARE_EXPONENT.sub(r"\1e\2", row)
    cells = next(csv.reader([row], delimiter=separator), []) if separator else row.split()
    return [cell.strip().strip('"') for cell in cells]


def _named(
    path: Path, above: list[str], separator: str | None, width: int, names: list[str | None]
) -> list[int] | None:
    """The place of each of `names`, if a line `above` the table has them all."""
    wanted, doubt = [name for name in names if name], None
    for number, line in reversed(list(enumerate(above if wanted else [], start=1))):
        cells = _cells(_UNITS.sub("", line).lstrip("#% ")[:100_000], separator)
        if len(cells) != width:
            continue
        cells = [re.sub(r"[^a-z0-9+-]", "", cell.lower()) for cell in cells]
        found = {name: _places(name, cells) for name in set(wanted)}
        if all(len(places) == wanted.count(name) for name, places in found.items()):
            return [found[name].pop(0) for name in wanted]
        if width == len(names) and any(
            name != NUMBERED and places and names.index(name) not in places
            for name, places in found.items()
        ):
            doubt = f"line {number}, names its columns in another order than is expected, and not "
            doubt += f"all of the names are known: {line.strip()[:80]!r}"
    if doubt:
        raise ValueError(f"{path}, {doubt}")
    return None


def _places(name: str, cells: list[str]) -> list[int]:
    matches = {i: match for i, cell in enumerate(cells) if (match := re.fullmatch(name, cell))}
    if name != NUMBERED:
        return list(matches)
    series = sorted((int(match[1]), i) for i, match in matches.items())
    is_whole = all(number == series[0][0] + at for at, (number, _) in enumerate(series))
    return [i for _, i in series] if is_whole else []


def _unlabelled(cells: list[str], width: int) -> list[int]:
    """The places of the values in a row that may have labels, or empty cells at its ends."""
    filled = [i for i, cell in enumerate(cells) if cell]
    inner = range(filled[0], filled[-1] + 1) if filled else range(0)
    numbers = [i for i in inner if not cells[i] or _NUMBER.fullmatch(cells[i])]
    return numbers if len(numbers) == width else list(inner)


def _label(cell: str) -> float:
    if _NUMBER.fullmatch(cell.strip()):
        raise ValueError(cell)
    return 0.0


def _nothing(cell: str) -> float:
    return 0.0


def _wrong_width(cells: list[str], width: int, line: str, separator: str | None) -> str:
    if "#" in line and not _NO_DATA.fullmatch(line[line.index("#") :]):
        return "holds a spreadsheet's error"
    if (count := sum(map(bool, cells))) < width:
        return f"has {count} of {width} values; one is missing, or the file is cut short"
    hint = "; write numbers with a decimal point and no comma" * (
        separator == "," and "." not in line
    )
    return f"has {count} values, not {width}{hint}"


def _wrong_cell(cell: str, place: int) -> str:
    hint = "; write it with a decimal point and no comma" * ("," in cell)
    what = "something other than a finite number" if cell else "nothing"
    return f"holds {what} in column {place + 1}{hint}"
