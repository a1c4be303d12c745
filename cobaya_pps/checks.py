"""Checks of users' options. Each returns the clean value or raises a ValueError that names it."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eEdD][-+]?\d+", re.ASCII)


def with_numbers(value: Any) -> Any:
    """`value` with text such as ``1e-5`` as numbers, at any depth. PyYAML reads that as text."""
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        return float(value.lower().replace("d", "e"))
    if isinstance(value, dict):
        return {key: with_numbers(entry) for key, entry in value.items()}
    return [with_numbers(entry) for entry in value] if isinstance(value, list) else value


def number(
    name: str, value: Any, *, above: float | None = None, at_least: float | None = None
) -> float:
    """A finite real number."""
    value = with_numbers(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number, not {value!r}.")
    result = float(value)
    if above is not None and result <= above:
        raise ValueError(f"`{name}` must be above {above:g}, not {result:g}.")
    if at_least is not None and result < at_least:
        raise ValueError(f"`{name}` must be at least {at_least:g}, not {result:g}.")
    return result


def integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """A whole number from `low` to `high`."""
    result = number(name, value)
    if not result.is_integer() or not low <= result <= high:
        limits = f"from {low} to {high}" if math.isfinite(high) else f"of at least {low}"
        raise ValueError(f"`{name}` must be a whole number {limits}, not {value!r}.")
    return int(value) if isinstance(value, Integral) else int(result)


def flag(name: str, value: Any) -> bool:
    """True or false."""
    if not isinstance(value, bool):
        raise ValueError(f"`{name}` must be true or false, not {value!r}.")
    return value


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    """One of the words in `allowed`."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"`{name}` must be one of {', '.join(allowed)}; not {value!r}.")
    return value


def is_list(value: Any) -> bool:
    """Whether `value` is a list, a tuple or an array."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def sequence(name: str, value: Any) -> list[Any]:
    """A list with at least one entry."""
    if not is_list(value) or len(value) == 0:
        raise ValueError(f"`{name}` must be a list with at least one entry, not {value!r}.")
    return list(value)


def words(name: str, value: Any) -> list[str]:
    """One word or a list of them, in lower case."""
    listed = [value] if isinstance(value, str) else sequence(name, value)
    return [str(word).lower() for word in listed]


def interval(name: str, value: Any, *, above: float | None = None) -> tuple[float, float]:
    """A pair ``[low, high]`` with low < high."""
    if not is_list(value) or len(value) != 2:
        raise ValueError(f"`{name}` must be a pair [low, high], not {value!r}.")
    low, high = (number(name, end, above=above) for end in value)
    if low >= high:
        raise ValueError(f"`{name}` must be [low, high] with low below high, not {value!r}.")
    return low, high


def mapping(name: str, value: Any, allowed: Collection[str] | None = None) -> dict[Any, Any]:
    """A block of ``key: value`` entries, perhaps empty, with no key outside `allowed`."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ValueError(f"`{name}` must be a block of `key: value` entries, not {value!r}.")
    for key in value:
        if allowed is not None and key not in allowed:
            close = difflib.get_close_matches(str(key), allowed, n=1)
            hint = f"Did you mean `{close[0]}`?" if close else f"It takes {', '.join(allowed)}."
            raise ValueError(f"`{name}` has no entry `{key}`. {hint}")
    return dict(value)


def settings(name: str, defaults: Mapping[str, Any], *blocks: Any) -> dict[str, Any]:
    """`defaults`, updated by each of `blocks` in turn. An empty entry changes nothing."""
    result = dict(defaults)
    for block in blocks:
        result |= {k: v for k, v in mapping(name, block, defaults).items() if v is not None}
    return result
