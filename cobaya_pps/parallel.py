"""Independent jobs on every core, or on every rank of an MPI run, with a progress bar."""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import ProcessPoolExecutor
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cobaya_pps.team import Team

Result = TypeVar("Result")

team: Team | None = None
"""While it is set, jobs go to its ranks."""

# It replaces a worker whose memory has grown, as CAMB's does, and no job is lost.
warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)


def count_workers() -> int:
    """The cores that this process may use, capped by ``OMP_NUM_THREADS`` as CAMB's are."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdigit() and int(limit) else cpu_count()


def blas_threads(n_params: int) -> threadpool_limits:
    """One thread for a problem so small that NumPy's and SciPy's would only spin and fight."""
    return threadpool_limits(1 if n_params < 1500 else None, user_api="blas")


def run_all(job: Callable[[Any], Result], inputs: Sequence[Any], title: str) -> list[Result]:
    """Return ``job(x)`` for each of `inputs`, in order, from single-threaded worker processes."""
    workers = max(1, min(count_workers(), len(inputs)))
    options = {"idle_worker_timeout": 20, "initializer": _follow, "initargs": (os.getpid(),)}
    if not team:
        job = partial(_as_the_caller, Path.cwd(), list(sys.path), job)
    with parallel_config(backend="loky", inner_max_num_threads=1, **options):
        results = _spread(Parallel(workers, return_as="generator"), job, inputs)
        return list(tqdm(results, desc=title, total=len(inputs), mininterval=1.0))


def run_here(job: Callable[[Any], Result], inputs: Sequence[Any], title: str) -> list[Result]:
    """As `run_all`, in this process."""
    return [job(x) for x in tqdm(inputs, desc=title, mininterval=1.0)]


def in_threads(job: Callable[[Any], Result], inputs: Sequence[Any]) -> Iterator[Result]:
    """Yield ``job(x)`` for each of `inputs`, in order, for jobs that spend their time in NumPy."""
    with threadpool_limits(1, user_api="blas"):
        pool = Parallel(count_workers(), backend="threading", return_as="generator")
        yield from _spread(pool, job, inputs)


def run_apart(job: Callable[..., Result], *args: Any) -> Result:
    """``job(*args)`` in one long-lived process, whose libraries nothing else disturbs."""
    return _own_process().submit(job, *args).result()


def _spread(
    pool: Parallel, job: Callable[[Any], Result], inputs: Sequence[Any]
) -> Iterator[Result]:
    if team and not team.is_busy:
        return team.map(job, inputs)
    return pool(delayed(job)(x) for x in inputs)


def _as_the_caller(folder: Path, paths: list[str], job: Callable[[Any], Result], x: Any) -> Result:
    """A worker outlives its job, and would find files and modules where an earlier caller did."""
    os.chdir(folder)
    sys.path[:] = paths
    return job(x)


@cache
def _own_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(
        max_workers=1, timeout=600, initializer=_follow, initargs=(os.getpid(),)
    )


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the `parent`, which ends its workers; and end if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
