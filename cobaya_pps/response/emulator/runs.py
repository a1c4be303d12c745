"""The CAMB runs behind a table: their design, their computation and their cache on disk."""

import hashlib
import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from scipy.stats import qmc

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann.library import CosmologyError, with_this_camb
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.io import archives
from cobaya_pps.io.files import clear_scratch
from cobaya_pps.parallel import run_all
from cobaya_pps.response import cache
from cobaya_pps.response.emulator.domain import Domain
from cobaya_pps.response.exact import ExactResponse
from cobaya_pps.response.kernel import Kernel, MultipoleGrid

HELD_OUT = 20
"""The first runs only test a table."""

_log = logging.getLogger("emulator")


@dataclass(frozen=True)
class Runs:
    """Kernels at a list of cosmologies. Those that CAMB rejected are NaN.

    Attributes
    ----------
    matrices
        Each run's `Kernel.matrix`.
    derived, extras
        Each run's values of `derived_names`, and its `Kernel.extras`.
    """

    cosmologies: Array
    matrices: Array
    derived: Array
    extras: Array

    def __len__(self) -> int:
        return len(self.cosmologies)

    def __getitem__(self, index: slice | Array) -> "Runs":
        return Runs(*(array[index] for array in vars(self).values()))

    def kernels(self, grid: MultipoleGrid) -> list[Kernel]:
        """Each run as a kernel on `grid`."""
        return [
            Kernel(grid, matrix, dict(zip(derived_names(), derived.tolist(), strict=True)), extras)
            for matrix, derived, extras in zip(
                self.matrices, self.derived, self.extras, strict=True
            )
        ]

    @property
    def succeeded(self) -> Array:
        return np.isfinite(self.matrices[:, 0, 0])


class RunStore:
    """A fixed sequence of runs over `domain`, computed as far as it is asked for and kept.

    A file's name is a digest of all that its runs depend on. What no digest can see, such as a
    recompiled CAMB or an edited data table, is caught by repeating one run whenever a file is read.
    """

    def __init__(self, exact: ExactResponse, domain: Domain, folder: Path | None) -> None:
        self._exact, self._domain = exact, domain
        self._path = None if folder is None else folder / f"{_stem(exact)}{_name(domain)}.npz"
        self._runs = self._allocate(0)
        self._is_writable, self.computed = True, 0
        self._seen: tuple[int, ...] = ()

    def first(self, count: int) -> Runs:
        """The held-out runs, then `count` runs to train on."""
        total = HELD_OUT + count
        if len(self._runs) < total and self._path:
            self._load(self._path)  # It needs no lock, so a read-only cache serves.
        if len(self._runs) < total and self._path and self._is_writable:
            try:
                self._extend_file(self._path, total)
            except OSError as error:
                _log.warning(cache.UNWRITABLE, error)
                self._is_writable = False
        self._extend(total)
        return self._runs[:total]

    def _extend_file(self, path: Path, total: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Whoever comes second waits here, and then finds the runs done.
        with FileLock(path.with_suffix(".lock")):
            self._load(path)
            clear_scratch([path])
            if self._extend(total):
                box = [self._domain.low, self._domain.high]
                archives.write(path, {"box": box, **vars(self._runs)})

    def _design(self, total: int) -> Array:
        """Sobol points: uniform to test on; to train on, drawn part way towards the faces."""
        dimensions = len(self._domain.low)
        test, train = (2 * qmc.Sobol(dimensions, rng=seed).random_base2(11) - 1 for seed in (1, 2))
        train = (train + np.sin(np.pi / 2 * train)) / 2
        return self._domain.cosmologies(np.vstack([test[:HELD_OUT], train])[:total])

    def _allocate(self, total: int) -> Runs:
        grid, size = self._exact.grid, self._exact.basis.size
        extras = self._exact.products.n_extras(size, len(grid.ell))
        shapes = [(grid.shape[0] * len(grid.ell), size), (len(derived_names()),), (extras,)]
        return Runs(self._design(total), *(np.full((total, *one), np.nan) for one in shapes))

    def _extend(self, total: int) -> bool:
        done = len(self._runs)
        if done >= total:
            return False
        runs = self._allocate(total)
        for name, array in vars(self._runs).items() if done else ():
            getattr(runs, name)[:done] = array
        title = f"CAMB runs {done + 1} to {total}"
        results = run_all(
            with_this_camb(partial(_run, self._exact)), list(runs.cosmologies[done:]), title
        )
        for index, result in enumerate(results, start=done):
            if result is not None:
                runs.matrices[index], runs.derived[index], runs.extras[index] = result
        self._runs, self.computed = runs, self.computed + total - done
        return True

    def _load(self, path: Path) -> None:
        try:
            status = path.stat()
        except OSError:
            return
        if self._seen == (state := (status.st_ino, status.st_size, status.st_mtime_ns)):
            return
        self._seen, stored = state, cache.read(path, set(vars(self._runs)))
        runs = Runs(**stored) if stored else self._runs
        if len(runs) > len(self._runs):
            if self._is_current(runs):
                self._runs = runs
            else:
                _log.warning("%s disagrees with this CAMB, and will be computed again.", path)

    def _is_current(self, runs: Runs) -> bool:
        design = self._design(len(runs))
        if design.shape != runs.cosmologies.shape or not np.allclose(design, runs.cosmologies):
            return False
        index = int(np.argmax(runs.succeeded))
        repeated, stored = _run(self._exact, design[index]), runs.matrices[index]
        if repeated is None:
            return not runs.succeeded.any()
        return repeated[0].shape == stored.shape and np.allclose(
            repeated[0], stored, rtol=0, atol=1e-5 * np.abs(stored).max()
        )


def cached_domains(exact: ExactResponse, like: Domain, folder: Path | None) -> list[Domain]:
    """The domains, in the coordinates of `like`, over which `folder` holds runs of `exact`."""
    paths = sorted(folder.glob(f"{_stem(exact)}*.npz")) if folder else []
    found = (cache.read(path, {"box"}) for path in paths)
    return [Domain(like.coordinates, *stored["box"]) for stored in found if stored]


def _stem(exact: ExactResponse) -> str:
    return (
        cache.digest([exact.args, exact.names, exact.products], exact.basis, exact.grid.ell) + "-"
    )


def _name(domain: Domain) -> str:
    return hashlib.sha256(np.array([domain.low, domain.high], "f4").tobytes()).hexdigest()[:16]


def _run(exact: ExactResponse, cosmology: Array) -> tuple[Array, list[float], Array] | None:
    # The table runs smoothly through the limits on H0; the emulator applies them afterwards.
    args = {**exact.camb_args(cosmology), "theta_H0_range": (5, 500)}
    try:
        kernel = exact.compute(args)
    except CosmologyError:
        return None
    return kernel.matrix, list(kernel.derived.values()), kernel.extras
