"""The `HMC` component."""

import math
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.collection import SampleCollection
from cobaya.log import LoggedError
from cobaya.sampler import Sampler
from cobaya.samplers.mcmc import MCMC as CobayaMCMC
from cobaya.yaml import yaml_dump

from cobaya_pps import __version__, checks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge import internals
from cobaya_pps.bridge.bases.component import logged
from cobaya_pps.bridge.run.stored_rows import check_last_row, is_statistic, prepare_to_resume
from cobaya_pps.bridge.sampling import Sampling
from cobaya_pps.inference.hmc.layout import BLOCK, CHAINS
from cobaya_pps.inference.hmc.progress import Progress, assess
from cobaya_pps.inference.hmc.sampler import Tally
from cobaya_pps.inference.hmc.tuning import Tuning
from cobaya_pps.io import archives, files
from cobaya_pps.parallel import blas_threads

_TUNING = "tuning.npz"
_FIRST_CHECK = BLOCK * CHAINS
_SPARE, _LEAST_GROWTH = 1.1, 0.15  # A check costs as much as some tens of rows.
_MOST_IN_COVMAT = 200  # Beyond this many parameters, writing it at each check would be slow.


class HMC(Sampler):
    r"""
    Hamiltonian Monte Carlo \cite{Neal2011} with many chains as one batch, in coordinates whitened
    by the penalised best fit, stopped by rank-normalised diagnostics \cite{Vehtari2021}.
    """

    seed: Any
    min_ess: float
    max_rhat: float
    max_samples: float
    max_warm_up: int
    output_every: float

    _at_resume_prefer_new = internals.prefer_new(
        Sampler, "min_ess", "max_rhat", "max_samples", "max_warm_up", "output_every", "seed"
    )
    # These read no more of a sampler than its collection, its progress and its temperature.
    samples, products = CobayaMCMC.samples, CobayaMCMC.products

    @property
    def temperature(self) -> float:
        """Always 1. As a class attribute it would be an option."""
        return 1.0

    def _set_rng(self) -> None:
        if self.seed is not None and not checks.is_list(self.seed):
            with logged(self):
                self.seed = checks.integer("seed", self.seed, 0, 2**128)
        super()._set_rng()

    def initialize(self) -> None:
        self.converged = False
        self.progress: list[Progress] = []
        with logged(self):
            self.min_ess = checks.number("min_ess", self.min_ess, above=0)
            self.max_rhat = checks.number("max_rhat", self.max_rhat, above=1)
            self.output_every = checks.number("output_every", self.output_every, at_least=0)
            self.max_warm_up = checks.integer("max_warm_up", self.max_warm_up, 100, 10**6)
            if self.max_samples != math.inf:
                self.max_samples = checks.integer("max_samples", self.max_samples, 20, 10**9)
            if (before := getattr(self, "mpi_size", mpi.size())) != mpi.size():
                raise ValueError(
                    f"The run had {before} parallel chains, and now has {mpi.size()}. Resume it "
                    f"with `mpirun -n {before}`."
                )
            resuming = self.output.is_resuming()
            with blas_threads(self.model.prior.d()):
                self._sampling = Sampling(self.model, self._stored_tuning(), self.max_warm_up)
        if trajectories := self._sampling.pilot.trajectories:
            self.mpi_info("Warmed up in %d trajectories of each chain.", trajectories)
        prepare_to_resume(self.output)
        self.collection = SampleCollection(
            internals.with_plain_ranges(self.model),
            self.output,
            1000,
            str(1 + mpi.rank()),
            resuming=resuming,
            sample_type="mcmc",
        )
        with logged(self):
            check_last_row(self.model, self.collection)
        self._write_tuning()
        if not resuming:
            self._write_checkpoint(math.inf)

    def run(self) -> None:
        with mpi.ProcessState(self), blas_threads(self.model.prior.d()):
            if more := self._check(Tally()):
                # A stream of its own for each length of the chain, so a resumed run repeats none.
                seeds = [*internals.generator(self).integers(2**32, size=4), len(self.collection)]
                with logged(self):
                    stored = self._rows()[:, : self.model.prior.d()]
                    self._sampling.start(stored, np.random.default_rng(seeds))
            while more:
                try:
                    self._extend(more)
                finally:
                    self.collection.out_update()
                if more := self._check(self._sampling.chains.tally):
                    self._sampling.steady(self.progress[-1])
                    self._write_tuning()
        self._conclude()

    def get_version(self) -> str:
        return __version__

    @classmethod
    def output_files_regexps(cls, output: Any, info: Any = None, minimal: bool = False) -> Any:
        found = CobayaMCMC.output_files_regexps(output, info, minimal)
        tuning = re.compile(output.prefix_regexp_str + re.escape(_TUNING) + "$")
        return found if minimal else [*found, (tuning, None)]

    def _path(self, name: str) -> Path:
        checkpoint = Path(self.checkpoint_filename())
        return checkpoint.with_name(checkpoint.name.removesuffix("checkpoint") + name)

    def _stored_tuning(self) -> Tuning | None:
        """That of the chain being resumed, unless its model may have changed."""
        run, found = internals.current_run(), None
        if self.output.is_resuming() and mpi.is_main_process() and not (run and run.allows_changes):
            with suppress(FileNotFoundError, archives.Damaged):  # It then warms up again.
                found = Tuning.load(self._path(_TUNING))
        return mpi.share(found)

    def _write_tuning(self) -> None:
        if self.output and mpi.is_main_process():
            self._sampling.tuning.save(self._path(_TUNING))

    def _extend(self, count: int) -> None:
        written, start = time.monotonic(), self._sampling.chains.state.x.copy()
        end = len(self.collection) + count
        while (first := len(self.collection)) < end:
            for x, found in self._sampling.rows(first, end - first):
                self.collection.add(x, logpost=found)
            if time.monotonic() - written >= self.output_every:
                self.collection.out_update()
                written = time.monotonic()
                mpi.check_errors()
        if np.array_equal(self._sampling.chains.state.x, start) and count >= _FIRST_CHECK:
            raise LoggedError(
                self.log, "No chain has moved in %d samples. Use `cobaya_pps.MCMC`.", count
            )

    def _names(self) -> list[str]:
        derived = [name for name in self.collection.derived_params if not is_statistic(name)]
        return [*self.collection.sampled_params, *derived]

    def _rows(self) -> Array:
        return self.collection.data[self._names()].to_numpy(dtype=float)

    def _check(self, tally: Tally) -> int:
        """Report on all the chains, and say how many more samples each should take."""
        chains, tallies = zip(*mpi.allgather((self._rows(), tally)), strict=True)
        length = min(map(len, chains))
        # Rows are at best independent, so fewer could not be enough.
        least = min(
            max(_FIRST_CHECK, min(_SPARE * self.min_ess / mpi.size(), 5 * _FIRST_CHECK)),
            self.max_samples,
        )
        if length < least:
            return int(min(BLOCK * math.ceil(least / BLOCK), self.max_samples)) - length
        now = assess(self._names(), self.model.prior.d(), chains, tallies)
        self.progress.append(now)
        self.converged = now.ess >= self.min_ess and now.rhat < self.max_rhat
        self.mpi_info("%s", now.describe(self.min_ess))
        if self.output and mpi.is_main_process():
            now.append_to(Path(self.progress_filename()))
        self._write_checkpoint(now.rhat)
        growth = np.clip(_SPARE * self.min_ess / max(now.ess, 1) - 1, _LEAST_GROWTH, 2)
        more = min(BLOCK * math.ceil(growth * length / BLOCK), max(self.max_samples - length, 0))
        return 0 if self.converged else int(more)

    def _write_checkpoint(self, rhat: float) -> None:
        """With the entries of Cobaya's ``mcmc`` that ``cobaya-grid`` reads, and its covariance."""
        if not (self.output and mpi.is_main_process()):
            return
        state = {
            "converged": bool(self.converged),
            "Rminus1_last": rhat - 1,
            "mpi_size": mpi.size(),
        }
        files.write_text(self._path("checkpoint"), yaml_dump({"sampler": {self.get_name(): state}}))
        if (count := self.model.prior.d()) <= _MOST_IN_COVMAT and len(self.collection) > count:
            with files.replacing(self._path("covmat")) as scratch:
                covariance = np.atleast_2d(np.cov(self._rows()[:, :count].T))
                np.savetxt(scratch, covariance, header=" ".join(self.model.prior.params))

    def _conclude(self) -> None:
        last = self.progress[-1]
        for warning in last.warnings():
            self.mpi_warning("%s", warning)
        if self.converged:
            self.mpi_info("Converged after %d samples.", last.samples)
        else:
            self.mpi_warning("Stopped at `max_samples` before it converged. Raise it, and resume.")
