"""The CAMB runs behind an emulator: their design, their computation and their cache on disk."""

import logging
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock
from scipy.stats import qmc

from cobaya_pps.arrays import Array
from cobaya_pps.boltzmann import cache
from cobaya_pps.boltzmann.library import CosmologyError, with_this_camb
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.io.files import clear_scratch
from cobaya_pps.parallel import run_all
from cobaya_pps.response.emulator.domain import Domain
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.response.multipoles import MultipoleGrid
from cobaya_pps.response.projection import fingerprint

HELD_OUT = 20
"""The first runs only test an emulator."""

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

    def joined(self, other: "Runs") -> "Runs":
        """These runs, and then the `other` ones."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Runs(*map(np.concatenate, pairs))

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

    def __init__(self, exact: ExactKernels, domain: Domain, folder: Path | None) -> None:
        self._exact, self._domain = exact, domain
        self._path = _path(folder, exact, domain.low, domain.high)
        self._runs = compute_runs(exact, self._design(0))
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
                cache.write(path, vars(self._runs))

    def _design(self, total: int) -> Array:
        """Sobol points: uniform to test on; to train on, drawn part way towards the faces."""
        dimensions = len(self._domain.low)
        test, train = (2 * qmc.Sobol(dimensions, rng=seed).random_base2(11) - 1 for seed in (1, 2))
        train = (train + np.sin(np.pi / 2 * train)) / 2
        return self._domain.cosmologies(np.vstack([test[:HELD_OUT], train])[:total])

    def _extend(self, total: int) -> bool:
        done = len(self._runs)
        if done >= total:
            return False
        title = f"CAMB runs {done + 1} to {total}"
        self._runs = self._runs.joined(compute_runs(self._exact, self._design(total)[done:], title))
        self.computed += total - done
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


def kept_runs(exact: ExactKernels, folder: Path | None, cosmologies: Array) -> Runs:
    """As `compute_runs`, through the cache in `folder`."""
    names = {field.name for field in fields(Runs)}
    path = _path(folder, exact, cosmologies)
    return Runs(
        **cache.kept(path, names, lambda: vars(compute_runs(exact, cosmologies, "CAMB checks")))
    )


def _path(folder: Path | None, exact: ExactKernels, *where: Array) -> Path | None:
    settings = [exact.args, exact.names, exact.products]
    return (
        folder
        and folder
        / f"{cache.digest(settings, fingerprint(exact.basis), exact.grid.ell, *where)}.npz"
    )


def compute_runs(exact: ExactKernels, cosmologies: Array, title: str = "") -> Runs:
    """At `cosmologies`, on every core."""
    grid, size = exact.grid, exact.basis.size
    extras = exact.products.n_extras(size, len(grid.ell))
    shapes = [(grid.shape[0] * len(grid.ell), size), (len(derived_names()),), (extras,)]
    runs = Runs(cosmologies, *(np.full((len(cosmologies), *one), np.nan) for one in shapes))
    job, inputs = with_this_camb(partial(_run, exact)), list(cosmologies)
    for index, result in enumerate(run_all(job, inputs, title) if inputs else []):
        if result is not None:
            runs.matrices[index], runs.derived[index], runs.extras[index] = result
    return runs


def _run(exact: ExactKernels, cosmology: Array) -> tuple[Array, list[float], Array] | None:
    # The fit runs smoothly through the limits on H0, which are applied afterwards.
    args = {**exact.camb_args(cosmology), "theta_H0_range": (5, 500)}
    try:
        kernel = exact.compute(args)
    except CosmologyError:
        return None
    return kernel.matrix, list(kernel.derived.values()), kernel.extras
