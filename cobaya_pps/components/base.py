"""What the theory and likelihood components share."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cobaya.likelihood import Likelihood
from cobaya.log import LoggedError
from cobaya.model import Model
from cobaya.theory import Theory

from cobaya_pps import __version__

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
    """A component that notices when its options are not those that a chain was run with.

    Cobaya keeps what `get_version` returns in a run's ``updated.yaml`` and hands it back as
    ``version`` on resuming, minimising or post-processing, so that is where the options go.
    Cobaya's own comparison misses an edited ``updated.yaml``, and ``post`` quietly resets every
    option of a theory that its ``add`` block names.
    """

    _unrecorded: tuple[str, ...] = ()

    def initialize(self) -> None:
        with logged(self):
            self._options = self._read_options()
            self._compare_options()
            self.set_up()

    def set_up(self) -> None:
        """Check the options and build what needs nothing else. Raise ValueError for bad input."""

    def set_cache_size(self, n: int) -> None:
        # These components take microseconds, less than a search through earlier states.
        super().set_cache_size(1)

    def get_version(self) -> dict[str, str]:
        return {"cobaya_pps": __version__, "options": json.dumps(self._options)}

    @classmethod
    def compare_versions(cls, version_a: Any, version_b: Any, equal: bool = True) -> bool:
        return equal

    def _read_options(self) -> dict[str, Any]:
        skipped = {"params", *Likelihood.get_defaults(), *self._unrecorded}
        options = {name: getattr(self, name) for name in self.get_defaults() if name not in skipped}
        text = json.dumps(options, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x))
        # Cobaya stores an empty block as null.
        return {name: None if value == {} else value for name, value in json.loads(text).items()}

    def _compare_options(self) -> None:
        if not isinstance(self.version, dict):
            return
        changes = [
            f"`{name}` was {json.dumps(old)} and is now {json.dumps(self._options[name])}"
            for name, old in json.loads(self.version["options"]).items()
            if self._options.get(name, old) != old
        ]
        if changes:
            raise ValueError(
                f"The options differ from those of the chain: {'; '.join(changes)}. In `post`, "
                "naming a theory under `add` resets its options: leave it out, or repeat them all, "
                "or also `remove` it to change them on purpose. For a new run, edit the input file "
                "and not `updated.yaml`."
            )
