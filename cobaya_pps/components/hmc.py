"""The `HMC` component."""

import math
import time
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
from cobaya_pps.bridge.bases.component import logged
from cobaya_pps.bridge.run.stored_rows import check_last_row, is_statistic, prepare_to_resume
from cobaya_pps.bridge.trajectories import Landscape
from cobaya_pps.inference.hmc.progress import Progress, assess
from cobaya_pps.inference.hmc.sampler import Nuts, Tally
from cobaya_pps.inference.hmc.warm_up import warm_up
from cobaya_pps.io import files
from cobaya_pps.parallel import blas_threads

_FIRST_CHECK = 100
_MOST_IN_COVMAT = 200  # Beyond this many parameters, writing it at each check would be slow.


class HMC(Sampler):
    r"""
    The No-U-Turn sampler \cite{Hoffman2014} of mici \cite{Mici}, in coordinates whitened by
    the penalised best fit, stopped by rank-normalised diagnostics \cite{Vehtari2021}.
    """

    seed: Any
    min_ess: float
    max_rhat: float
    max_samples: float
    max_warm_up: int
    output_every: float
    _rng: np.random.Generator

    _at_resume_prefer_new = (
        *Sampler._at_resume_prefer_new,
        *("min_ess", "max_rhat", "max_samples", "max_warm_up", "output_every", "seed"),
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
            self._landscape = Landscape(self.model)
        name, resuming = str(1 + mpi.rank()), self.output.is_resuming()
        prepare_to_resume(self.output)
        self.collection = SampleCollection(
            self.model, self.output, 1000, name, resuming=resuming, sample_type="mcmc"
        )
        # A stream of its own for each length of the stored chain, so a resumed run repeats none.
        self._rng = np.random.default_rng(
            [*self._rng.integers(2**32, size=4), len(self.collection)]
        )
        with logged(self):
            check_last_row(self.model, self.collection)
        if not resuming:
            self._write_checkpoint(math.inf)

    def run(self) -> None:
        with mpi.ProcessState(self), blas_threads(self.model.prior.d()):
            chain, more = None, self._check(Tally())
            while more:
                chain = chain or self._start()
                try:
                    self._extend(chain, more)
                finally:
                    self.collection.out_update()
                more = self._check(chain.tally)
                chain.steady()
        self._conclude()

    def get_version(self) -> str:
        return __version__

    @classmethod
    def output_files_regexps(cls, output: Any, info: Any = None, minimal: bool = False) -> Any:
        return CobayaMCMC.output_files_regexps(output, info, minimal)

    def _start(self) -> Nuts:
        last = self._rows()[-1, : self.model.prior.d()] if len(self.collection) else None
        with logged(self):
            chain = self._landscape.chain(self._rng, last)
        self.mpi_info("Warming up.")
        self.log.info("Warmed up in %d trajectories.", warm_up(chain, self.max_warm_up))
        return chain

    def _extend(self, chain: Nuts, count: int) -> None:
        written, start = time.monotonic(), chain.x
        for _ in range(count):
            chain.step()
            self.collection.add(chain.x, logpost=chain.found)
            if time.monotonic() - written >= self.output_every:
                self.collection.out_update()
                written = time.monotonic()
                mpi.check_errors()
        if chain.x is start and count >= _FIRST_CHECK:
            raise LoggedError(
                self.log,
                "The chain has not moved in %d trajectories. Use `cobaya_pps.MCMC`.",
                count,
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
        if length < min(_FIRST_CHECK, self.max_samples):
            return int(min(_FIRST_CHECK, self.max_samples))
        now = assess(self._names(), self.model.prior.d(), chains, tallies)
        self.progress.append(now)
        self.converged = now.ess >= self.min_ess and now.rhat < self.max_rhat
        self.mpi_info("%s", now.describe(self.min_ess))
        if self.output and mpi.is_main_process():
            now.append_to(Path(self.progress_filename()))
        self._write_checkpoint(now.rhat)
        growth = np.clip(self.min_ess / max(now.ess, 1) - 1, 0.08, 2)
        left = max(self.max_samples - length, 0)
        return 0 if self.converged else int(min(math.ceil(growth * length), left))

    def _write_checkpoint(self, rhat: float) -> None:
        """With the entries of Cobaya's ``mcmc`` that ``cobaya-grid`` reads, and its covariance."""
        if not (self.output and mpi.is_main_process()):
            return
        state = {
            "converged": bool(self.converged),
            "Rminus1_last": rhat - 1,
            "mpi_size": mpi.size(),
        }
        path = Path(self.checkpoint_filename())
        files.write_text(path, yaml_dump({"sampler": {self.get_name(): state}}))
        if (count := self.model.prior.d()) <= _MOST_IN_COVMAT and len(self.collection) > count:
            with files.replacing(
                path.with_name(f"{path.name.removesuffix('checkpoint')}covmat")
            ) as scratch:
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
