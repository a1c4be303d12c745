"""What a chain was run with, and whether a component still has it.

Cobaya keeps what ``get_version`` returns in a run's ``updated.yaml``, and hands it back as the
option ``version`` on resuming and in ``post``. So that is where a component records its options,
the files and functions that it read, and CAMB's version. Cobaya's own comparison knows only of the
options, and misses three cases: an edited ``updated.yaml``; ``post``, which resets every option of
a theory that its ``add`` block names; and ``--minimize`` on an edited input file.
"""

import json
from collections.abc import Mapping
from typing import Any

from cobaya_pps import __version__
from cobaya_pps.bridge.internals import current_run


def make_record(options: Mapping[str, Any]) -> dict[str, str]:
    """The start of what to store as a component's version."""
    text = json.dumps(options, default=_plain)
    # Cobaya stores an empty block as null.
    plain = {name: None if value == {} else value for name, value in json.loads(text).items()}
    return {"cobaya_pps": __version__, "options": json.dumps(plain)}


def _plain(value: Any) -> Any:
    """A function's own text holds its address, which differs from run to run."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__qualname__", type(value).__name__) if callable(value) else str(value)


def stored_record(version: Any, kind: str, name: str) -> Mapping[str, str]:
    """A component's record in the chain that it serves, given its option `version`; or nothing."""
    run = None if isinstance(version, Mapping) else current_run()
    if run and run.is_minimising and not run.allows_changes:
        version = ((run.stored().get(kind) or {}).get(name) or {}).get("version")
    return version if isinstance(version, Mapping) else {}


def inputs_of(record: Any) -> dict[str, Any]:
    """The files and functions in a record, for `provenance.tracking`. Release 0.1.0 kept none."""
    return json.loads(record.get("inputs", "{}")) if isinstance(record, Mapping) else {}


def compare_records(old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """Raise ValueError if an option differs. One that only one record knows is let pass."""
    now = json.loads(new["options"])
    changes = [
        f"`{name}` was {json.dumps(before)} and is now {json.dumps(now[name])}"
        for name, before in json.loads(old.get("options", "{}")).items()
        if now.get(name, before) != before
    ]
    if changes:
        raise ValueError(
            f"The options differ from those of the chain: {'; '.join(changes)}. For a new run, "
            "edit the input file, not `updated.yaml`, and give it another `output`. In `post`, "
            "naming a theory under `add` resets its options: leave it out, or repeat them all, "
            "or also `remove` it to change them on purpose."
        )


def compare_camb(old: str | None, new: str) -> None:
    """Raise ValueError if a chain was run with another version of CAMB."""
    if old and old != new:
        raise ValueError(
            f"The chain was run with CAMB {old}, and this is CAMB {new}. Install that version, or "
            "run a new chain. To mix them on purpose, resume with `--allow-changes`, or in `post` "
            "name the theory under both `remove` and `add`."
        )


def is_first_release(record: Any) -> bool:
    """Whether this record of `FastCl` is of a chain that release 0.1.0 began."""
    return isinstance(record, Mapping) and "options" in record and "camb" not in record


def unchecked(record: Any) -> dict[str, str] | None:
    """In place of a record of `FastCl`, one that allows other options and another CAMB."""
    return {"options": "{}"} if is_first_release(record) else None
