"""The options that a chain was run with, and whether a component still has them.

Cobaya keeps what ``get_version`` returns in a run's ``updated.yaml``, and hands it back as the
option ``version`` on resuming and in ``post``. So that is where the options are recorded. Cobaya's
own comparison misses three cases: an edited ``updated.yaml``; ``post``, which resets every option
of a theory that its ``add`` block names; and ``--minimize`` on an edited input file.
"""

import inspect
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cobaya.output import OutputReadOnly

from cobaya_pps import __version__


def make_record(options: Mapping[str, Any]) -> dict[str, str]:
    """What to store as a component's version."""
    text = json.dumps(options, default=_plain)
    # Cobaya stores an empty block as null.
    plain = {name: None if value == {} else value for name, value in json.loads(text).items()}
    return {"cobaya_pps": __version__, "options": json.dumps(plain)}


def _plain(value: Any) -> Any:
    """A function's own text holds its address, which differs from run to run."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__qualname__", type(value).__name__) if callable(value) else str(value)


def compare_records(old: Any, new: Mapping[str, str]) -> None:
    """Raise ValueError if an option differs. One that only one record knows is let pass."""
    if not isinstance(old, Mapping):
        return
    now = json.loads(new["options"])
    changes = [
        f"`{name}` was {json.dumps(before)} and is now {json.dumps(now[name])}"
        for name, before in json.loads(old["options"]).items()
        if now.get(name, before) != before
    ]
    if changes:
        raise ValueError(
            f"The options differ from those of the chain: {'; '.join(changes)}. For a new run, "
            "edit the input file, not `updated.yaml`, and give it another `output`. In `post`, "
            "naming a theory under `add` resets its options: leave it out, or repeat them all, "
            "or also `remove` it to change them on purpose."
        )


def record_beside_minimum(kind: str, name: str) -> Any:
    """While ``--minimize`` is setting up, the record of this component in the chain beside it.

    Cobaya tells a component nothing of the output, so this reads it from the caller.
    """
    frame = inspect.currentframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (
        "cobaya.run",
        "run",
    ):
        frame = frame.f_back
    caller = frame.f_locals if frame else {}
    output = caller.get("out")
    if not output or caller.get("infix") != "minimize" or caller.get("allow_changes"):
        return None
    info = OutputReadOnly(f"{Path(output.folder)}/{output.prefix}").get_updated_info() or {}
    return ((info.get(kind) or {}).get(name) or {}).get("version")
