"""Every use of what Cobaya does not make public.

Cobaya tells a component nothing of the run that builds it, so that is read from the callers.
"""

import copy
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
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
    def warms_up(self) -> bool:
        """Whether its sampler is `HMC`, under any name."""
        samplers = self.variables["updated_info"].get("sampler") or {}
        return any("max_warm_up" in (options or {}) for options in samplers.values())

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
    place, variables = _builder()
    return Run(variables, place[1] == "post") if place in _CALLERS else None


def is_own_model() -> bool:
    """Whether a command of this package is building the caller's model."""
    return _builder()[0] == _OWN_MODEL


def _builder() -> tuple[tuple[Any, ...], Mapping[str, Any]]:
    frame = inspect.currentframe()
    while frame:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == _OWN_MODEL or place in _CALLERS:
            return place, frame.f_locals
        frame = frame.f_back
    return (), {}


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


def input_functions(model: Model, names: Sequence[str]) -> Callable[[dict[str, Any]], list[Any]]:
    """From the sampled parameters to the inputs `names` that lambdas make of them.

    Unlike Cobaya's own, it keeps no state, and takes arrays if the lambdas do.
    """
    functions, needed = model.parameterization._wrapped_input_funcs, set(names)
    steps: list[tuple[str, Any, dict[str, Any], list[str]]] = []
    for name, (function, arguments, varying) in reversed(functions.items()):
        if name in needed:
            needed.update(varying)
            steps.insert(0, (name, function, dict(arguments), list(varying)))

    def evaluate(values: dict[str, Any]) -> list[Any]:
        for name, function, fixed, varying in steps:
            values[name] = function(**fixed | {key: values[key] for key in varying})
        return [values[name] for name in names]

    return evaluate


def low_ee_table(likelihood: Any) -> tuple[Array, float, int]:
    """Of Planck's low-l EE: chi-squared by D_l and by l, the step in D_l, and the first l."""
    return -2 * likelihood.probEE, likelihood._stepEE, likelihood._lmin


def prefer_new(base: type[Any], *options: str) -> tuple[str, ...]:
    """The options that may change when a component like `base` resumes."""
    return (*base._at_resume_prefer_new, *options)


def generator(sampler: Any) -> np.random.Generator:
    """The random numbers that Cobaya has seeded for this rank."""
    return sampler._rng


def record_option(sampler: Any, name: str, value: Any) -> None:
    """Change an option of `sampler`, in its ``updated.yaml`` too."""
    setattr(sampler, name, value)
    sampler._updated_info[name] = value


def reads_extra_inputs(component: Any) -> bool:
    """Whether it requires input parameters that another component owns."""
    return bool(component._input_params_extra)


def with_plain_ranges(model: Model) -> Model:
    """`model`, for a ``SampleCollection`` to read its ranges from.

    That builds two SciPy distributions for each prior, which for hundreds of bins takes a second.
    """
    other, infos = copy.copy(model), dict(model.parameterization._infos)
    for name, pdf, (low, high) in zip(
        model.prior.params, model.prior.pdf, model.prior.bounds().tolist(), strict=True
    ):
        if pdf.dist.name == "uniform":
            infos[name] = {**infos[name], "derived": True, "min": low, "max": high}
            del infos[name]["prior"]
    other.parameterization = copy.copy(model.parameterization)
    other.parameterization._infos = infos
    return other
