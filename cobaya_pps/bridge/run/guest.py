"""What every public function does for the program that calls it."""

import functools
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from cobaya_pps.io import provenance

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TURN = threading.RLock()


@contextmanager
def logging_as_found() -> Iterator[None]:
    """Undo what the block does to the root logger and to ``sys.excepthook``."""
    root, hook = logging.getLogger(), sys.excepthook
    level, handlers = root.level, {handler: handler.level for handler in root.handlers}
    try:
        yield
    finally:
        for handler in root.handlers[:]:
            handler.setLevel(handlers.get(handler, handler.level))
            if handler not in handlers:
                root.removeHandler(handler)
                handler.close()
        root.setLevel(level)
        sys.excepthook = hook


def public(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make calls from threads take turns, undo Cobaya's set-up of logging, and track the inputs.

    CAMB, Cobaya's logging, matplotlib's settings and the number of BLAS threads are all global to
    the process. A call uses every core by itself, so taking turns costs little.
    """

    @functools.wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _TURN, logging_as_found(), provenance.tracking():
            return function(*args, **kwargs)

    return guarded
