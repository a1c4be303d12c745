"""Every use of what Cobaya does not make public.

Cobaya tells a component nothing of the run that builds it, so that is read from the callers.
"""

import inspect
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
from cobaya.model import Model
from cobaya.output import OutputReadOnly

from cobaya_pps.arrays import Array

_CALLERS = {("cobaya.run", "run"), ("cobaya.post", "post")}
_OWN_MODEL = ("cobaya_pps.models.inputs", "build_model")


@dataclass(frozen=True)
class Run:
    """A call of Cobaya's ``run`` or ``post``, by its local `variables`."""

    variables: Mapping[str, Any]
    is_post: bool

    @property
    def info(self) -> Mapping[str, Any]:
        """The input, as it was given."""
        return self.variables["info"]

    @property
    def output(self) -> Any:
        """Where it writes; false if nowhere, or if it has not yet come so far."""
        return self.variables.get("output_out" if self.is_post else "out")

    @property
    def prefix(self) -> str:
        return f"{Path(self.output.folder)}/{self.output.prefix}"

    @property
    def is_minimising(self) -> bool:
        return self.variables.get("infix") == "minimize"

    @property
    def allows_changes(self) -> bool:
        return bool(self.variables.get("allow_changes"))

    def stored(self) -> dict[str, Any]:
        """The ``updated.yaml`` at `output`, of the chain if it is minimising; empty if none."""
        return (self.output and OutputReadOnly(self.prefix).get_updated_info()) or {}

    def compared(self) -> dict[str, Any]:
        """The ``updated.yaml`` against which Cobaya will compare its input; empty if none."""
        return (not self.is_post and self.output and self.output.get_updated_info()) or {}

    def samples(self, names: list[str]) -> Array:
        """Those columns of the chain that ``post`` reads."""
        parts = self.variables["in_collections"]
        return np.concatenate([part.data[names].to_numpy(float) for part in parts])

    def record(self, kind: str, name: str, version: Any) -> None:
        """Have ``post`` store a component's `version`, as ``run`` does by itself."""
        if (block := self.variables["out_combined"][kind].get(name)) is not None:
            block["version"] = version


def current_run() -> Run | None:
    """The run that is building or sampling the caller's model, if there is one."""
    frame = inspect.currentframe()
    while frame:
        if (place := (frame.f_globals.get("__name__"), frame.f_code.co_name)) == _OWN_MODEL:
            break
        if place in _CALLERS:
            return Run(frame.f_locals, place[1] == "post")
        frame = frame.f_back
    return None


def upstream(model: Model, component: Any) -> list[Any]:
    """`component` and all that it depends on, in the order of their evaluation."""
    members = {component, *model._dependencies[component]}
    return [one for one in model._component_order if one in members]


def store_functions_whole(model: Model) -> None:
    """Make the functions that Cobaya pickles with a chain hold the global names that they use.

    It would store those of a script by reference, and no other program could call them.
    """

    def copy_in(block: dict[str, Any]) -> None:
        for key, value in block.items():
            if isinstance(value, dict):
                copy_in(value)
            elif isinstance(value, FunctionType) and value.__module__ == "__main__":
                with suppress(pickle.PicklingError, TypeError):  # Such as for an open file.
                    block[key] = pickle.loads(cloudpickle.dumps(value))

    copy_in(model._updated_info)
