"""Finding a table's columns by the names and units in its header."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cobaya_pps.arrays import Array
from cobaya_pps.io.tables import Table

_BRACKETS = r"\s*(?:\[[^\]]*\]|\([^)]*\))"
_PROSE = re.compile(r"\b(is|are|of|vs|versus|against|and|for|from|the|at|by|with)\b", re.I)
_SPELT_OUT = {"\u03c3": "sigma", "\u03b4": "delta", "\u03bc": "u", "\u03c0": "pi", "\u2212": "-"}
_LONGEST_HEADER = 100_000


@dataclass(frozen=True)
class Column:
    """A kind of column. Its patterns match text in lower case, of letters, digits and ``+-%``.

    Attributes
    ----------
    meaning
        What it holds, for messages. Without one it is known only so as not to pass for another.
    names, units
        Patterns for what a header may call it, and for each thing that may follow that.
    any_name
        Whether a name that is not known may stand for it.
    """

    meaning: str
    names: str
    units: str = "-|1|dimensionless|none"
    any_name: bool = True

    def is_named(self, cell: str) -> bool:
        return bool(re.fullmatch(f"({self.names})({self.units})*", _squashed(cell)))

    def allows(self, cell: str) -> bool:
        """Whether it may be what `cell` names, if that is no other known kind."""
        units = _squashed("".join(re.findall(_BRACKETS, cell)))
        return self.any_name and bool(re.fullmatch(f"({self.units})*", units))


MULTIPOLE = Column("l", "(l|ell)(eff|mid|cent(er|re))?|multipole(moment|l|ell)?")


def find_header(table: Table, is_header: Callable[[list[str]], bool]) -> list[str] | None:
    """The name of each column of `table`, from the last line above it that `is_header`."""
    for line in reversed(table.above):
        line = re.sub(r"\S*\+1\)\S*2\W?(pi|\u03c0)\)?", "D_l", line[:_LONGEST_HEADER].lstrip("#% "))
        line = re.sub(
            r"\b\d+:\s*", "", re.sub(r"\s+in\s+([^\s,;]+)", r" [\1]", line)
        )  # CLASS's 1:k
        words = re.findall(rf"(?:{_BRACKETS}|[^\s(\[])+", line)
        for cells in (re.split(r"[,;|]", line), words, re.split(r"\s*\t\s*|\s\s+", line.strip())):
            cells = [cell.strip(' \t"') for cell in cells]
            if len(cells) == len(table.numeric) < table.width:  # The labels have no name.
                named = dict(zip(table.numeric, cells, strict=True))
                cells = [named.get(place, "") for place in range(table.width)]
            if len(cells) == table.width and is_header(cells):
                return cells
    return None


def read_columns(
    table: Table,
    known: Mapping[str, Column],
    order: Sequence[str],
    suffice: Callable[[set[str]], bool] | None = None,
) -> dict[str, Array]:
    """The columns of `table`, under the keys of `known`.

    If the names in its header `suffice`, which by default takes all of `order`, they say which
    column is which. Otherwise `order` does, and no name or unit may contradict it. An entry of
    `order` that is not `known` skips a column. The first of `known` is the abscissa.
    """

    def kind_of(cell: str) -> str | None:
        return next((key for key, column in known.items() if column.is_named(cell)), None)

    def is_header(cells: list[str]) -> bool:
        bare = [re.sub(_BRACKETS, "", cells[i]) for i in table.numeric]
        kinds = [kind_of(cell) for cell in bare]
        is_prose = any(_PROSE.fullmatch(cell) or cell.isdigit() for cell in bare)
        is_telling = next(iter(known)) in kinds or all(kinds) or len(set(kinds) & set(order)) > 1
        return is_telling and not is_prose

    cells = find_header(table, is_header) or []
    kinds = [kind_of(cell) for cell in cells]
    places = {kind: i for i, kind in enumerate(kinds) if kind and kinds.count(kind) == 1}
    if not (suffice or (set(order) & set(known)).issubset)(set(places)):
        pairs = zip(order, table.in_order(len(order)), strict=True)
        places = {kind: place for kind, place in pairs if kind in known}
        for kind, i in places.items() if cells else ():
            if kinds[i] != kind and (kinds[i] or not known[kind].allows(cells[i])):
                raise ValueError(
                    f"{table.path}: its header calls column {i + 1} {cells[i][:40]!r}, where "
                    f"{known[kind].meaning} is expected. Convert the column, or correct the header."
                )
    wanted = {kind: i for kind, i in places.items() if known[kind].meaning}
    return dict(zip(wanted, table.take(list(wanted.values())).T, strict=True))


def _squashed(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).lower().translate(str.maketrans(_SPELT_OUT))
    return re.sub(r"\\(math[a-z]+|rm|text)|[^a-z0-9+%-]", "", text)
