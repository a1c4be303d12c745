"""What the theory and likelihood components share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cobaya.likelihood import Likelihood
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.theory import Theory

from cobaya_pps import checks
from cobaya_pps.bridge import internals
from cobaya_pps.bridge.internals import current_run
from cobaya_pps.bridge.run import record
from cobaya_pps.io import provenance

Kind = TypeVar("Kind")


@contextmanager
def logged(component: Any) -> Iterator[None]:
    """Turn bad input into the error that stops Cobaya; it takes others for a zero likelihood."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise LoggedError(component.log, "%s", error) from error


def find_all(model: Model, kind: type[Kind]) -> list[Kind]:
    """The components of `model` that are of this kind."""
    return [component for component in model.components if isinstance(component, kind)]


class Component(Theory):
    """A component that refuses options, files and functions other than its chain's."""

    _unrecorded: tuple[str, ...] = ()
    _inputs: Any = None

    def __init_subclass__(cls) -> None:
        cls._at_resume_prefer_new = internals.prefer_new(Theory, *cls._unrecorded)

    def initialize(self) -> None:
        skipped = {"params", *Likelihood.get_defaults(), *self._unrecorded}
        names = [name for name in self.get_defaults() if name not in skipped]
        for name in set(names) - {"data", "windows", "covariance", "table"}:  # Those are files.
            setattr(self, name, checks.with_numbers(getattr(self, name)))
        with logged(self):
            self._record = record.make_record({name: getattr(self, name) for name in names})
            self._stored = record.stored_record(self.version, self.get_kind(), self.get_name())
            record.compare_records(self._stored, self._record)
            with provenance.tracking(record.inputs_of(self._stored)) as read:
                self.set_up()
        if read.files or read.functions:
            self._record["inputs"] = json.dumps(read.record())
        if (run := current_run()) and run.is_post:
            run.record(self.get_kind(), self.get_name(), self._record)

    def validate_info(self, name: str, value: Any, annotations: dict[str, Any]) -> None:
        """Left to `set_up`. Cobaya's own check ends in a traceback."""

    def set_up(self) -> None:
        """Check the options and build what needs nothing else. Raise ValueError for bad input."""

    def check_cache_and_compute(
        self,
        params_values_dict: dict[str, float],
        dependency_params: list[float] | None = None,
        want_derived: bool = False,
        cached: bool = True,
    ) -> bool:
        """As Cobaya's, but remembering one state, and letting an error stop the run.

        These components take microseconds, about as long as Cobaya's search of earlier states.
        They mark a bad point by returning False, so an exception is never a zero likelihood.
        """
        if self.timer or internals.reads_extra_inputs(self):
            self._inputs = None
            compute = super().check_cache_and_compute
            return bool(compute(params_values_dict, dependency_params, want_derived, cached))
        inputs = params_values_dict, dependency_params
        if not (cached and inputs == self._inputs):
            state = {"params": params_values_dict, "derived": {}}
            if self.calculate(state, True, **params_values_dict) is False:
                return False
            self._inputs, self._current_state = inputs, state
        return True

    def initialize_with_provider(self, provider: Any) -> None:
        super().initialize_with_provider(provider)
        self._inputs = None

    def set_cache_size(self, n: int) -> None:
        super().set_cache_size(n)
        self._inputs = None

    def get_version(self) -> dict[str, str]:
        return self._record

    @classmethod
    def compare_versions(cls, version_a: Any, version_b: Any, equal: bool = True) -> bool:
        """Records have no order: `initialize` compares them option by option."""
        return equal
