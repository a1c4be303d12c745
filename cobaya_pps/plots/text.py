"""Users' text, made safe to set in figures and LaTeX."""

import re
from functools import cache

from matplotlib.mathtext import MathTextParser

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
_LATEX |= {character: "\\" + character for character in "&%$#_{}"}
_MATH = {"\\": r"{\backslash}", "~": r"{\sim}", "^": r"{\wedge}", "&": "and"}  # No \& in figures.
_MATH |= {character: "\\" + character for character in " %$_{}"} | {"#": r"{\#}"}
_NOT_IN_LATEX = r"""\\[\^~'`".]|[\^_]\s*[\^_']|\^.'"""  # Matplotlib lets these pass.


def for_figure(text: str) -> str:
    """`text` with no part of it taken as mathematics, or hidden for a leading underscore."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def for_latex(text: str) -> str:
    """`text` for LaTeX's text mode."""
    return text.translate(str.maketrans(_LATEX))


def math_label(name: str, latex: str | None) -> str:
    """A parameter's label for math mode: its `latex` if that is sound, or else that as text."""
    label = " ".join(str(latex or "").split())
    if inner := re.fullmatch(r"\$([^$]+)\$", label):
        label = inner[1]
    escaped = re.sub(r"(?<!\\)([$%&#])", r"\\\1", label)
    is_word = re.fullmatch(r"[^\\{]*_[A-Za-z]{3}[^\\{]*", label)  # As in my_label.
    # Parsing is slow, and hundreds of labels differ only in a number.
    if label and not is_word and _is_sound(re.sub(r"_\{\d+\}", "_{1}", escaped)):
        return escaped
    return r"\mathrm{" + (label or name).translate(str.maketrans(_MATH)) + "}"


@cache
def _is_sound(latex: str) -> bool:
    try:
        MathTextParser("path").parse(f"${latex}$")
    except ValueError:
        return False
    return not re.search(_NOT_IN_LATEX, latex)
