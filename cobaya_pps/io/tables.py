"""Numeric text tables, as people save them."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobaya_pps.arrays import Array
from cobaya_pps.io import provenance

MAX_BYTES = 200 * 2**20
_PLAIN = str.maketrans({"D": "E", "d": "e", "\u2212": "-"})  # Fortran writes 1.0D+3.
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([ed]?[-+]?\d+)?|nan|inf)", re.ASCII | re.IGNORECASE)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # Not a spreadsheet's error.
_BARE_EXPONENT = re.compile(r"(?<=\d)(?=[-+]\d{3}\b)")  # Fortran's 0.1-100.
_DECIMAL_COMMA = re.compile(r"\b0,\d|\d{4},\d|\d,(\d{1,2}|\d{4,})(?!\d)")  # No thousands.
_FAILED = re.compile(r"n/?a|null|none|missing|[-?*]+|#\S+|[\d.\uff0e]+", re.IGNORECASE)


class Table:
    """The file `path`, with values separated by spaces, tabs, commas, semicolons or bars.

    Empty rows and ``#`` comments are skipped, and a ``.gz`` is unpacked.

    Attributes
    ----------
    above
        The lines above the first row of numbers: titles, comments and any header.
    width, numeric
        How many columns there are, and the places of those that are not text labels or margins.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, _text(path).split("\n")
        rows = [_COMMENT.sub("", line) for line in self._lines]
        filled = [i for i, row in enumerate(rows) if row.strip(' \t\xa0,;|"`')]
        if (start := next((at for at, i in enumerate(filled) if _is_data(rows[i])), None)) is None:
            raise ValueError(f"{path} has no row of numbers. It must be a table in UTF-8 text.")
        self.above, self._numbers = self._lines[: filled[start]], filled[start:]
        self._parse("\n".join([rows[i] for i in self._numbers]))

    def in_order(self, count: int) -> list[int]:
        """The places of the columns of numbers, of which there must be `count`."""
        if len(self.numeric) != count:
            raise self._wrong_width(0, len(self.numeric), count)
        return self.numeric

    def take(self, places: Sequence[int]) -> Array:
        """These columns, which must hold finite numbers alone."""
        values = self._values[:, places]
        if (wrong := np.argwhere(~np.isfinite(values))).size:
            row, place = wrong[0, 0], places[wrong[0, 1]]
            cell = self._cells.iat[row, place]
            what = "nothing" if pd.isna(cell) else "something other than a finite number"
            hint = "; write it with a decimal point and no comma" * ("," in str(cell))
            raise self._fault(row, f"holds {what} in column {place + 1}{hint}")
        return values

    def _parse(self, body: str) -> None:
        first = body.partition("\n")[0]
        # A comma is no separator if white space parts numbers too.
        marks = ";|" if re.search(r"\d\s+[-+]?\d", first) else ";|,"
        self._separator = mark = next((mark for mark in marks if mark in first), None)
        if mark != "," and "," in body and "." not in body and _DECIMAL_COMMA.search(body):
            body = body.replace(",", ".")
        body = _BARE_EXPONENT.sub("e", body.translate(_PLAIN).replace("\xa0", " "))
        counts = np.array([len(row.split(mark)) for row in body.split("\n")])
        try:
            self._cells = cells = pd.read_csv(
                io.StringIO(body),
                sep=mark or r"\s+",
                names=range(counts.max()),
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            raise ValueError(f"{self.path} cannot be read as a table. {error}") from error
        is_filled, is_text = (
            cells.notna().to_numpy(),
            [kind.kind not in "fi" for kind in cells.dtypes],
        )
        self._values = np.column_stack(
            [
                pd.to_numeric(cells[i].astype(str), errors="coerce") if text else cells[i]
                for i, text in enumerate(is_text)
            ]
        ).astype(float)
        # Without a separator, a gap would move each later value to another column.
        self.width = int(counts[0] if mark else is_filled[0].sum())
        wrong = is_filled[:, self.width :].any(axis=1) | ~(
            is_filled[:, self.width - 1] | bool(mark)
        )
        for row in np.flatnonzero(wrong)[:1]:
            raise self._wrong_width(row, is_filled[row].sum(), is_filled[0].sum())
        used = np.flatnonzero(~np.isnan(self._values).all(axis=0))
        between = range(used[0], used[-1] + 1) if used.size else ()
        self.numeric = [i for i in between if i in used or not is_text[i]]

    def _wrong_width(self, row: int, count: int, wanted: int) -> ValueError:
        if count < wanted:
            cause = f"has {count} of {wanted} values; one is missing, or the file is cut short"
        else:
            cause = f"has {count} values, not {wanted}"
            if self._separator == "," and "." not in self._lines[self._numbers[row]]:
                cause += "; write numbers with a decimal point and no comma"
        return self._fault(row, cause)

    def _fault(self, row: int, cause: str) -> ValueError:
        line = self._lines[number := self._numbers[row]]
        if "#" in _COMMENT.sub("", line):
            cause = "holds a spreadsheet's error"
        return ValueError(f"{self.path}, line {number + 1}, {cause}: {line.strip()[:80]!r}")


def read_table(path: Path, width: int) -> Array:
    """A table with `width` columns of finite numbers, whatever its header says."""
    table = Table(path)
    return table.take(table.in_order(width))


def _text(path: Path) -> str:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    too_large = ValueError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
    if path.stat().st_size > MAX_BYTES:
        raise too_large
    provenance.note_file(path)
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not gzipped: {error}") from error
    if len(text) > MAX_BYTES:
        raise too_large
    if "\0" in text[:1000]:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, or if gzipped name it *.gz.")
    return text


def _is_data(row: str) -> bool:
    """Whether most of `row` is values, sound or failed, so that it is no title or header."""
    words = re.findall(r'[^\s,;|"]+', row.replace("\u2212", "-"))
    values = [bool(_NUMBER.fullmatch(word) or _FAILED.fullmatch(word)) for word in words]
    leads = values[0] and not re.fullmatch(r"(19|20)\d\d|\W+", words[0])  # A title may, by a year.
    return any(map(_NUMBER.fullmatch, words)) and 2 * sum(values) + leads > len(words)
