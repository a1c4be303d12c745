"""Independent jobs on every core, with a progress bar."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed, parallel_config
from tqdm import tqdm

Result = TypeVar("Result")


def count_workers() -> int:
    """The cores that this process may use, capped by ``OMP_NUM_THREADS`` as CAMB's are."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cpu_count(), int(limit)) if limit.isdigit() and int(limit) else cpu_count()


def run_all(job: Callable[[Any], Result], inputs: Sequence[Any], title: str) -> list[Result]:
    """Return ``job(x)`` for each of `inputs`, in order, from single-threaded worker processes."""
    workers = max(1, min(count_workers(), len(inputs)))
    with parallel_config(backend="loky", inner_max_num_threads=1, idle_worker_timeout=20):
        results = Parallel(workers, return_as="generator")(delayed(job)(x) for x in inputs)
        return list(tqdm(results, desc=title, total=len(inputs), mininterval=1.0))
