"""The top-level blocks of an input, of which Cobaya ignores any that it does not know."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from cobaya.typing import InputDict

_KNOWN = sorted({*InputDict.__annotations__, "cv", "deconvolve", "simulate"})


def check_blocks(info: Mapping[str, Any]) -> None:
    """Raise ValueError for a block that nothing would read.

    Let pass are a name that starts with an underscore, a line of text that is no misspelling, and
    a block that is repeated in the others, as the target of a YAML anchor is.
    """
    used = list(_values({name: info[name] for name in info if name in _KNOWN}))
    for name, block in info.items():
        if name in _KNOWN or str(name).startswith("_"):
            continue
        close = difflib.get_close_matches(str(name).lower(), _KNOWN, n=1, cutoff=0.65)
        is_note = isinstance(block, str) and not close
        if not (is_note or any(_repeats(value, block) for value in used)):
            hint = f"Did you mean `{close[0]}`?" if close else "Check its name and its indentation."
            raise ValueError(
                f"The input has a top-level `{name}`, which nothing would read. {hint} To keep it "
                f"as a note, call it `_{name}`."
            )


def _values(block: Mapping[str, Any]) -> Iterator[Any]:
    for value in block.values():
        yield value
        if isinstance(value, Mapping):
            yield from _values(value)


def _repeats(value: Any, block: Any) -> bool:
    """Whether `value` is `block`, or has merged it in."""
    if isinstance(block, Mapping) and isinstance(value, Mapping) and block:
        return set(block) <= set(value) and any(repr(value[k]) == repr(block[k]) for k in block)
    return isinstance(block, float | list) and repr(value) == repr(block)
