"""Running one function on all the ranks of an MPI run."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from cobaya import mpi

from cobaya_pps import parallel
from cobaya_pps.team import Team

Result = TypeVar("Result")


def on_all_ranks(function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
    """Call `function` once, with its runs of CAMB and its mocks spread over the ranks.

    Every rank must make this call, and each gets the result. Without MPI it is a plain call.
    """
    if not mpi.more_than_one_process():
        return function(*args, **kwargs)
    team = parallel.team = Team(mpi.get_mpi_comm().Dup())
    mpi.set_mpi_disabled()  # The other ranks would not answer Cobaya's own messages.
    try:
        return team.run(partial(function, *args, **kwargs))
    finally:
        parallel.team = None
        mpi.set_mpi_disabled(False)
        mpi.size(), mpi.rank()  # Cobaya reads its communicator in places that do not set it.
